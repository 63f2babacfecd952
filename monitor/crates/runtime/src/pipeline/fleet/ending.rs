//! Sandboxes that are gone, and wait for the history's last word on what they read while the others are served.

use std::collections::VecDeque;

use crate::pipeline::{watch::Edges, watched::Watched};

/// Past this many, the loop waits for the oldest.
const MOST: usize = 256;

/// Oldest first.
#[derive(Default)]
pub struct Ending(VecDeque<Box<Watched>>);

fn close(edges: &mut Edges, sandbox: &mut Watched) {
    sandbox.announce_end(edges);
    edges.egress.dismiss(&mut sandbox.gate);
    if let Some(store) = &edges.out.store {
        store.checkpoint(&sandbox.info().id, None);
    }
    tracing::info!("no longer watching {:?}", sandbox.info().name);
}

impl Ending {
    pub fn add(&mut self, edges: &mut Edges, mut sandbox: Box<Watched>) {
        // A cgroup that runs on may be selected again, and its key must be free by then.
        let must_wait = sandbox.exists();
        if sandbox.end_shared(edges, must_wait) {
            return close(edges, &mut sandbox);
        }
        self.0.push_back(sandbox);
        if self.0.len() > MOST {
            self.tend(edges);
            self.wait_until_only(edges, MOST);
        }
    }

    pub fn tend(&mut self, edges: &mut Edges) {
        self.0.retain_mut(|sandbox| {
            let is_over = sandbox.end_shared(edges, false);
            if is_over {
                close(edges, sandbox);
            }
            !is_over
        });
    }

    pub fn wait_until_only(&mut self, edges: &mut Edges, count: usize) {
        while self.0.len() > count
            && let Some(mut sandbox) = self.0.pop_front()
        {
            sandbox.end_shared(edges, true);
            close(edges, &mut sandbox);
        }
    }
}
