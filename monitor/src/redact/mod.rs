//! The redact module.
