//! Alerts that wait to be delivered.

pub const SCHEMA: &str = "";
