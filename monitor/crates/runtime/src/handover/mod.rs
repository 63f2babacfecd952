//! An upgrade with no outage: one daemon passes its work on to the next.
//!
//! The new daemon asks on the control socket. The old one saves its checkpoints, and sends the DNS proxy's sockets, in
//! which lookups and connections wait meanwhile. Connections that it has accepted can't be moved, so it serves those
//! to their end, and has the new daemon make every decision on them.

mod leaver;
mod messages;
mod predecessor;
mod sockets;

pub use leaver::Leaver;
pub(crate) use leaver::Remains;
pub(crate) use predecessor::Predecessor;
