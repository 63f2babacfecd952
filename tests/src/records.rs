//! Parsed JSON Lines, and queries on them.

use std::{fmt, fs, ops::Deref, path::Path};

use serde_json::Value;

/// Events or alerts. Derefs to a slice of JSON values.
///
/// A pattern is a JSON object. A record matches if it has each of the pattern's fields with the same
/// value. Nested objects match in the same way, and `null` matches an absent field.
#[derive(Clone)]
pub struct Records(Result<Vec<Value>, String>);

impl Records {
    /// Reads the whole lines of a file that may still be growing. Fails if the file is missing.
    #[track_caller]
    pub fn read(path: &Path) -> Self {
        let records = Self::read_or_fail_on_use(path);
        records.values();
        records
    }

    /// For a file that a refused run never makes: if it is missing, each query fails instead.
    pub(crate) fn read_or_fail_on_use(path: &Path) -> Self {
        match fs::read(path) {
            Ok(bytes) => Self::parse(&bytes),
            Err(error) => Self(Err(format!("can't read {}: {error}", path.display()))),
        }
    }

    /// Parses each line that has its newline.
    pub fn parse(bytes: &[u8]) -> Self {
        let lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let parse = |line| {
            serde_json::from_slice(line)
                .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(line)))
        };
        lines.map(parse).collect()
    }

    #[track_caller]
    fn values(&self) -> &[Value] {
        match &self.0 {
            Ok(values) => values,
            Err(problem) => panic!("{problem}"),
        }
    }

    pub fn filter(&self, keep: impl Fn(&Value) -> bool) -> Self {
        self.iter().filter(|record| keep(record)).cloned().collect()
    }

    pub fn map(&self, change: impl Fn(Value) -> Value) -> Self {
        self.iter().cloned().map(change).collect()
    }

    pub fn matching(&self, pattern: Value) -> Self {
        self.filter(|record| matches(record, &pattern))
    }

    pub fn has(&self, pattern: Value) -> bool {
        self.iter().any(|record| matches(record, &pattern))
    }

    /// The records that match. Fails if there is none.
    #[track_caller]
    pub fn some(&self, pattern: Value) -> Self {
        let found = self.matching(pattern.clone());
        if found.is_empty() {
            let alike = self.filter(|record| record["kind"] == pattern["kind"]);
            let shown = if alike.is_empty() { self } else { &alike };
            panic!("nothing matches {pattern} among {shown:?}");
        }
        found
    }

    /// The record that matches. Fails unless there is exactly one.
    #[track_caller]
    pub fn one(&self, pattern: Value) -> Value {
        let found = self.some(pattern.clone());
        assert!(found.len() == 1, "more than one record matches {pattern}: {found:?}");
        found[0].clone()
    }

    /// Fails if any record matches.
    #[track_caller]
    pub fn none(&self, pattern: Value) {
        let found = self.matching(pattern.clone());
        assert!(found.is_empty(), "nothing should match {pattern}, but: {found:?}");
    }

    /// Fails unless there are records and every one matches.
    #[track_caller]
    pub fn all(&self, pattern: Value) {
        assert!(!self.is_empty(), "there is no record to match {pattern}");
        let others = self.filter(|record| !matches(record, &pattern));
        assert!(others.is_empty(), "everything should match {pattern}, but: {others:?}");
    }

    /// The `exec` events that have `word` as one whole argument.
    pub fn execs_with(&self, word: &str) -> Self {
        self.filter(|event| {
            event["argv"].as_array().is_some_and(|argv| argv.iter().any(|found| found == word))
        })
    }

    /// The alerts that are more severe than `info`.
    pub fn above_info(&self) -> Self {
        self.filter(|alert| alert["severity"] != "info")
    }

    /// The last state of each alert: one is written again when its count grows.
    pub fn latest(&self) -> Self {
        let is_last = |(index, alert): &(usize, &Value)| {
            self[index + 1..].iter().all(|later| later["id"] != alert["id"])
        };
        self.iter().enumerate().filter(is_last).map(|(_, alert)| alert.clone()).collect()
    }

    /// How many happenings these records stand for, folded repeats included.
    pub fn total(&self) -> u64 {
        self.iter().map(|record| record["count"].as_u64().unwrap_or(1)).sum()
    }
}

fn matches(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(name, field)| matches(&value[name], field)),
        _ => value == pattern,
    }
}

impl Deref for Records {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.values()
    }
}

impl FromIterator<Value> for Records {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Ok(values.into_iter().collect()))
    }
}

impl Default for Records {
    fn default() -> Self {
        Self(Ok(Vec::new()))
    }
}

impl PartialEq for Records {
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

/// Shows the last records, one on a line and cut short: a single argv can be 128 KiB.
impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        if let Err(problem) = &self.0 {
            return f.write_str(problem);
        }
        writeln!(f, "{} records", self.len())?;
        for record in &self[self.len().saturating_sub(SHOWN)..] {
            let mut brief = record.clone();
            shorten(&mut brief);
            writeln!(f, "  {brief}")?;
        }
        Ok(())
    }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > 300 => *text = format!("{text:.300}…"),
        Value::Array(items) => {
            items.truncate(12);
            items.iter_mut().for_each(shorten);
        }
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_matches_a_subset_of_nested_fields_and_null_matches_absence() {
        let records =
            Records::from_iter([json!({"kind": "exec", "call": {"id": "c1", "tool": "Bash"}})]);
        assert!(records.has(json!({"call": {"id": "c1"}, "count": null})));
        assert!(!records.has(json!({"call": {"id": "c2"}})));
        assert!(!records.has(json!({"call": null})));
        assert!(!records.has(json!({"origin": {"id": "c1"}})));
    }

    #[test]
    #[should_panic(expected = "can't read /no/such/events")]
    fn a_missing_file_is_not_read_as_empty() {
        Records::read(Path::new("/no/such/events"));
    }

    #[test]
    #[should_panic(expected = "can't read /no/such/events")]
    fn none_does_not_pass_on_a_file_that_was_never_made() {
        Records::read_or_fail_on_use(Path::new("/no/such/events")).none(json!({}));
    }
}
