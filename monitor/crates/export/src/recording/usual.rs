//! Reads a recording's commonest line, a plain file event as sandwatch spells it, several times as fast as serde.

use std::time::Duration;

use sandwatch_core::model::{
    Detail, FileAccess, FileOp, Input, Observation, ProcessId, Seen, Time,
};

use crate::json_lines::is_plain;

/// Such lines come in runs of one process and one second, so those parts are read only when they change.
#[derive(Default)]
pub struct Usual {
    second: Latest<Time>,
    deed: Latest<Deed>,
}

/// What a line says between its time and its path.
#[derive(Clone, Copy)]
struct Deed {
    process: ProcessId,
    pid: u32,
    parent: Option<ProcessId>,
    lineage: Option<ProcessId>,
    op: FileOp,
}

/// A piece of text, and what it was read as.
struct Latest<T>(Option<(String, T)>);

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Copy> Latest<T> {
    /// What `read` takes from `rest` must not depend on what follows it.
    fn take(&mut self, rest: &mut &str, read: fn(&mut &str) -> Option<T>) -> Option<T> {
        if let Some((text, value)) = &self.0
            && let Some(after) = rest.strip_prefix(text.as_str())
        {
            *rest = after;
            return Some(*value);
        }
        let before = *rest;
        let value = read(rest)?;
        self.0 = Some((before[..before.len() - rest.len()].into(), value));
        Some(value)
    }
}

impl Usual {
    /// None for any other line, which may be a good one.
    pub fn read(&mut self, line: &str) -> Option<Input> {
        let mut rest = line.strip_suffix(r#"","verdict":"allowed"}}}}}"#)?;
        let second = self.second.take(&mut rest, second)?;
        let (fraction, mut path) = rest.split_at_checked(6)?;
        let micros = fraction.parse().ok().filter(|_| !fraction.starts_with('+'))?;
        let Deed { process, pid, parent, lineage, op } = self.deed.take(&mut path, deed)?;
        let detail = Detail::File(FileAccess::plain(op, is_plain(path).then(|| path.into())?));
        Some(Input::Kernel(Observation {
            time: second + Duration::from_micros(micros),
            process,
            pid,
            parent,
            lineage,
            count: None,
            truncated: false,
            seen: Seen::Act { detail, state_of: None },
        }))
    }
}

/// Takes the line up to the fraction of its time.
fn second(rest: &mut &str) -> Option<Time> {
    let (second, after) = rest.strip_prefix(r#"{"kernel":{"time":""#)?.split_once('.')?;
    *rest = after;
    let text = format!("{second}.000000Z");
    Time::parse(&text).filter(|time| time.spelled().is_some_and(|it| it == text.as_bytes()))
}

fn deed(rest: &mut &str) -> Option<Deed> {
    let process = process_id(text(rest, r#"Z","process":""#)?)?;
    let number = rest.strip_prefix(r#","pid":"#)?;
    let (pid, after) = number.split_at(number.bytes().position(|it| !it.is_ascii_digit())?);
    let pid = pid.parse().ok().filter(|_| !pid.starts_with('0'))?;
    *rest = after;
    let [parent, lineage] = [r#","parent":""#, r#","lineage":""#]
        .map(|start| text(rest, start).map_or(Some(None), |id| process_id(id).map(Some)));
    let op = FileOp::from_name(text(rest, r#","seen":{"act":{"detail":{"kind":"file","op":""#)?)?;
    *rest = rest.strip_prefix(r#","path":""#)?;
    Some(Deed { process, pid, parent: parent?, lineage: lineage?, op })
}

/// Takes `start`, a string with no escape, and its closing quote; or else nothing.
fn text<'a>(rest: &mut &'a str, start: &str) -> Option<&'a str> {
    let (text, after) = rest.strip_prefix(start)?.split_once('"').filter(|it| is_plain(it.0))?;
    *rest = after;
    Some(text)
}

fn process_id(text: &str) -> Option<ProcessId> {
    u64::from_str_radix(text, 16).ok().map(ProcessId)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = concat!(
        r#"{"kernel":{"time":"2026-01-05T10:00:00.123456Z","process":"1a","pid":42,"parent":"b","lineage":"c","#,
        r#""seen":{"act":{"detail":{"kind":"file","op":"read","path":"/a/b","verdict":"allowed"}}}}}"#
    );

    #[test]
    fn it_reads_what_a_recorder_writes() {
        for line in [LINE, &LINE.replace(r#""parent":"b","lineage":"c","#, "")] {
            assert_eq!(serde_json::to_string(&Usual::default().read(line).unwrap()).unwrap(), line);
        }
    }

    #[test]
    fn whatever_it_reads_of_a_changed_line_serde_reads_alike() {
        for at in 0..LINE.len() {
            for new in ["", "0", "+", "g", "\"", "\\", "\\n", "\t", " ", "é", "99999999999999999"]
            {
                for after in [&LINE[at..], &LINE[at + 1..]] {
                    let line = [&LINE[..at], new, after].concat();
                    let mut usual = Usual::default();
                    for line in [&line, LINE, &line] {
                        if let Some(input) = usual.read(line) {
                            assert_eq!(serde_json::from_str(line).ok(), Some(input), "{line}");
                        }
                    }
                }
            }
        }
    }
}
