//! How much history the store keeps.

use std::time::Duration;

use crate::policy::document::{Node, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_hours(30 * 24), bytes: 1 << 30 }
    }
}

/// The `[retention]` table.
pub fn parse(node: &Node) -> Result<Retention> {
    let mut retention = Retention::default();
    for field in node.fields()? {
        match field.key {
            "days" => retention.age = Duration::from_hours(24 * field.number("days", 1..=36_500)?),
            "megabytes" => retention.bytes = field.number("megabytes", 1..=16_000_000)? << 20,
            _ => return Err(field.unknown(&["days", "megabytes"])),
        }
    }
    Ok(retention)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse::FORMAT;

    fn read(text: &str) -> Result<Retention> {
        parse(&FORMAT.open("c.toml", text)?.root())
    }

    #[test]
    fn takes_days_and_megabytes_and_nothing_that_would_keep_nothing() {
        let expected = Retention { age: Duration::from_hours(48), bytes: 5 << 20 };
        assert_eq!(read("days = 2\nmegabytes = 5").unwrap(), expected);
        for bad in ["days = 0", "days = -1", "megabytes = \"1G\"", "day = 3"] {
            assert_eq!(read(bad).unwrap_err().line, Some(1), "{bad}");
        }
    }
}
