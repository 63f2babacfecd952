//! The sensor module.
