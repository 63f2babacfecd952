//! Installs what a task needs and the machine lacks.

pub mod apt;
pub mod arm64;
pub mod browser;
mod conda;
pub mod detection;
pub mod engines;
pub mod harnesses;
pub mod kernel;
pub mod kubernetes;
pub mod node;
pub mod python;
pub mod releases;
pub mod servers;
pub mod toolchain;
