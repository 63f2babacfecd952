//! The store, as a destination.

use std::io;

use super::Sink;
use crate::{
    model::{Output, SandboxInfo},
    store::Store,
};

/// It never fails: the store counts what it can't keep, and recovers by itself.
pub struct History(pub Store);

impl Sink for History {
    fn write(&mut self, sandbox: &SandboxInfo, output: &Output) -> io::Result<()> {
        self.0.write(sandbox, output);
        Ok(())
    }
}
