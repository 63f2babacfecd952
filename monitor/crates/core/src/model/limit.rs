//! What a policy's `[limits]` can cap.

use super::event::named;

named! {
    /// Each is named as its key in `[limits]`.
    Resource {
        /// Counted with their threads.
        Processes = "processes",
        /// Counted in bytes.
        Memory = "memory",
    }
}

impl Resource {
    /// An amount with its unit, as in "4096 processes" or "8.0 GiB of memory".
    pub fn amount(self, amount: u64) -> String {
        match self {
            Self::Processes => format!("{amount} processes and threads"),
            Self::Memory => format!("{} of memory", bytesize::ByteSize(amount).display().iec()),
        }
    }
}
