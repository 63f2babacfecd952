//! The daemon's configuration. No I/O.

pub mod retention;
pub mod sink;

pub use retention::Retention;
