//! A `[[sinks]]` table.
