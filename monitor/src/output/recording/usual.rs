//! Reads a recording's commonest line, a plain file event as sandwatch spells it, several times as fast as serde.

use crate::model::{
    Detail, FileAccess, FileOp, Input, Observation, ProcessId, Seen, Time, Verdict,
};

/// None for any other line, which may be a good one.
pub fn read(line: &str) -> Option<Input> {
    let mut rest = line;
    let time = Time::parse(text(&mut rest, r#"{"kernel":{"time":""#)?)?;
    let process = process_id(text(&mut rest, r#","process":""#)?)?;
    rest = rest.strip_prefix(r#","pid":"#)?;
    let (pid, mut rest) = rest.split_at(rest.bytes().position(|it| !it.is_ascii_digit())?);
    let pid = pid.parse().ok().filter(|_| !pid.starts_with('0'))?;
    let [parent, lineage] = [r#","parent":""#, r#","lineage":""#]
        .map(|start| text(&mut rest, start).map_or(Some(None), |id| process_id(id).map(Some)));
    let op = text(&mut rest, r#","seen":{"act":{"detail":{"kind":"file","op":""#)?;
    let path = text(&mut rest, r#","path":""#)?;
    if rest != r#","verdict":"allowed"}}}}}"# {
        return None;
    }
    let detail = Detail::File(FileAccess {
        op: FileOp::from_name(op)?,
        path: path.into(),
        from: None,
        verdict: Verdict::Allowed,
        kind: None,
        created: false,
        unresolved: false,
        guarded: None,
        secret: None,
    });
    let (parent, lineage, seen) = (parent?, lineage?, Seen::Act { detail, state_of: None });
    let (count, truncated) = (None, false);
    Some(Input::Kernel(Observation { time, process, pid, parent, lineage, count, truncated, seen }))
}

/// Takes `start`, a string with no escape, and its closing quote; or else nothing.
#[inline]
fn text<'a>(rest: &mut &'a str, start: &str) -> Option<&'a str> {
    let body = rest.strip_prefix(start)?;
    let (text, after) =
        body.split_at(body.bytes().position(|it| matches!(it, ..b' ' | b'"' | b'\\'))?);
    *rest = after.strip_prefix('"')?;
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
            assert_eq!(serde_json::to_string(&read(line).unwrap()).unwrap(), line);
        }
    }

    #[test]
    fn whatever_it_reads_of_a_changed_line_serde_reads_alike() {
        for at in 0..LINE.len() {
            for new in ["", "0", "+", "g", "\"", "\\", "\\n", "\t", " ", "é", "99999999999999999"]
            {
                for after in [&LINE[at..], &LINE[at + 1..]] {
                    let line = [&LINE[..at], new, after].concat();
                    if let Some(input) = read(&line) {
                        assert_eq!(serde_json::from_str(&line).ok(), Some(input), "{line}");
                    }
                }
            }
        }
    }
}
