//! A busy machine.

use std::{
    hint,
    sync::Arc,
    thread::{self, available_parallelism},
};

/// A thread spins for each core until this is dropped.
pub struct Load(#[allow(dead_code, reason = "the threads watch its count")] Arc<()>);

impl Load {
    pub fn start() -> Self {
        let alive = Arc::new(());
        for _ in 0..available_parallelism().map_or(1, usize::from) {
            let alive = Arc::downgrade(&alive);
            thread::spawn(move || {
                while alive.strong_count() > 0 {
                    hint::spin_loop();
                }
            });
        }
        Self(alive)
    }
}
