//! The cgroup hooks. A refusal in `connect` fails at once, so that is where verdicts are made; the packet hooks
//! catch what never passes there, and flows that a reload has disallowed.

mod connect;
mod create;
pub mod dns;
pub mod inbound;
pub mod lease;
mod local;
mod named;
mod packet;
mod quic;
pub mod resolvers;
mod rules;
mod send;
mod stream;
mod tag;

const PASS: i32 = 1;
/// Fails the syscall, with EPERM unless another error was set, or drops the packet.
const REFUSE: i32 = 0;
