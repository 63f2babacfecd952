//! The `sandwatch` command line. No Rust item is a public interface: the commands, files and metrics described in
//! `docs/` are.

pub mod cli;
