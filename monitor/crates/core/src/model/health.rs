//! How the monitor's own parts are doing.

use super::event::named;

named! {
    /// Where in the kernel file events are seen. The best comes first.
    FileSensor { Lsm = "lsm", Fentry = "fentry", Tracepoints = "tracepoints" }
}

impl FileSensor {
    /// Reads a user's choice. With none, sandwatch takes the best that the kernel allows.
    pub fn chosen(text: &str) -> Result<Option<Self>, &'static str> {
        match Self::from_name(text) {
            None if text != "auto" => Err("expected auto, lsm, fentry or tracepoints"),
            chosen => Ok(chosen),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreHealth {
    /// What it takes on disk.
    pub bytes: u64,
    /// Records that could not be kept, since it was opened.
    pub dropped: u64,
    /// Why it can't be written just now.
    pub error: Option<String>,
}
