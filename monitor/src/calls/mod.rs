//! The calls module.
