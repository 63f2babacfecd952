//! How the monitor's own parts are doing.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreHealth {
    /// What it takes on disk.
    pub bytes: u64,
    /// Records that could not be kept, since it was opened.
    pub dropped: u64,
    /// Why it can't be written just now.
    pub error: Option<String>,
}
