//! When the proxy takes queries. During an upgrade its sockets pass from one daemon to the next, and queries wait in
//! them meanwhile.

use std::{
    thread,
    time::{Duration, Instant},
};

use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    /// The earlier daemon's sandboxes are not all known yet.
    Resuming,
    Serving,
    /// Only what has been received is still answered.
    Closing,
    Closed,
}

/// Each task that serves holds a receiver, which counts them.
pub struct Phases(watch::Sender<Phase>);

impl Phases {
    pub fn new(is_resuming: bool) -> Self {
        Self(watch::Sender::new(if is_resuming { Phase::Resuming } else { Phase::Serving }))
    }

    pub fn serve(&self) {
        self.0.send_replace(Phase::Serving);
    }

    /// Waits at most `patience` for the answers that are under way. A client whose query is dropped asks again.
    pub fn close(&self, patience: Duration) {
        self.0.send_replace(Phase::Closing);
        let deadline = Instant::now() + patience;
        while !self.0.is_closed() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        self.0.send_replace(Phase::Closed);
    }

    /// Runs a loop that takes new queries or connections, for as long as those are taken.
    pub fn listening<F: Future>(&self, task: F) -> impl Future<Output = ()> + use<F> {
        self.until(Phase::Closing, task)
    }

    /// Runs a task that answers queries, for as long as it may open addresses.
    pub fn answering<F: Future>(&self, task: F) -> impl Future<Output = ()> + use<F> {
        self.until(Phase::Closed, task)
    }

    fn until<F: Future>(&self, end: Phase, task: F) -> impl Future<Output = ()> + use<F> {
        let mut phase = self.0.subscribe();
        async move {
            drop(phase.wait_for(|it| *it != Phase::Resuming).await);
            tokio::select! {
                biased;
                _ = phase.wait_for(|it| *it >= end) => {}
                _ = task => {}
            }
        }
    }
}
