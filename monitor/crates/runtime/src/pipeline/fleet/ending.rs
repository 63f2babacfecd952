//! Sandboxes that are gone, and wait in the background for the history to say what they have inherited.

use std::{collections::VecDeque, time::Duration};

use crate::pipeline::sandbox::Sandbox;

/// Past this many, the loop waits for the oldest.
const MAX_ENDING: usize = 256;
/// How long the loop may block for one ending sandbox. It has others to serve.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Oldest first.
#[derive(Default)]
pub struct Ending(VecDeque<Box<Sandbox>>);

/// False if the sandbox still waits, which it does only with no `max_wait`.
fn close(sandbox: &mut Sandbox, max_wait: Option<Duration>) -> bool {
    if !sandbox.close(max_wait) {
        return false;
    }
    sandbox.enforcement.dismiss();
    if let Some(store) = &sandbox.history.store {
        store.checkpoint(&sandbox.info().id, None);
    }
    tracing::info!("no longer watching {:?}", sandbox.info().name);
    true
}

impl Ending {
    pub fn add(&mut self, mut sandbox: Box<Sandbox>) {
        // A cgroup that runs on may be selected again, and its key must be free by then.
        let max_wait = sandbox.enforcement.exists().then_some(MAX_WAIT);
        if !close(&mut sandbox, max_wait) {
            self.0.push_back(sandbox);
        }
        if self.0.len() > MAX_ENDING {
            self.tend();
            self.wait_until_only(MAX_ENDING);
        }
    }

    pub fn tend(&mut self) {
        self.0.retain_mut(|sandbox| !close(sandbox, None));
    }

    pub fn wait_until_only(&mut self, count: usize) {
        for mut sandbox in self.0.drain(..self.0.len().saturating_sub(count)) {
            close(&mut sandbox, Some(MAX_WAIT));
        }
    }
}
