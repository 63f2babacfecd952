//! A change as `git diff` would write it.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use anyhow::Result;
use flate2::{Compression, write::ZlibEncoder};
use sandwatch_core::{
    model::text,
    snapshot::{Change, Content, Entry},
};
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::repository::blob_ids;

const CONTEXT_LINES: usize = 3;
/// After this, a patch is longer than it need be, and still right.
const MAX_COMPARISON: Duration = Duration::from_millis(300);
const MAX_TEXT_BYTES: usize = 4 << 20;
const LINK: u32 = 0o120_000;

/// A file or link, with git's mode for it.
type Side<'a> = Option<(u32, &'a [u8])>;

fn mode(entry: &Entry) -> Option<u32> {
    match entry.content {
        Content::Link(_) => Some(LINK),
        Content::File(_) if entry.mode & 0o100 != 0 => Some(0o100_755),
        Content::File(_) => Some(0o100_644),
        _ => None,
    }
}

pub fn is_text(contents: [&[u8]; 2]) -> bool {
    contents.iter().all(|it| it.len() <= MAX_TEXT_BYTES && !it.contains(&0))
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|it| *it == b'\n').collect()
}

fn compare(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + MAX_COMPARISON))
}

/// How many lines were added and removed. None if it is no text.
pub fn count_lines(contents: [&[u8]; 2]) -> Option<[usize; 2]> {
    let [old, new] = is_text(contents).then(|| contents.map(lines))?;
    let kept: usize = compare(&old, &new)
        .iter()
        .filter(|it| it.tag() == DiffTag::Equal)
        .map(|it| it.old_range().len())
        .sum();
    Some([new.len() - kept, old.len() - kept])
}

fn hunks(out: &mut impl Write, contents: [&[u8]; 2]) -> Result<()> {
    let ([old, new], mut starts) = (contents.map(lines), [0; 2]);
    for hunk in group_diff_ops(compare(&old, &new), CONTEXT_LINES) {
        let counts = [DiffOp::old_range, DiffOp::new_range]
            .map(|range| hunk.iter().map(|it| range(it).len()).sum::<usize>());
        // Only a step that has lines on a side is sure to know its place there.
        for (start, range) in starts.iter_mut().zip([DiffOp::old_range, DiffOp::new_range]) {
            *start = hunk.iter().map(range).find(|it| !it.is_empty()).map_or(0, |it| it.start + 1);
        }
        writeln!(out, "@@ -{},{} +{},{} @@", starts[0], counts[0], starts[1], counts[1])?;
        for step in &hunk {
            let (before, after) = (&old[step.old_range()], &new[step.new_range()]);
            let signed = if step.tag() == DiffTag::Equal {
                [(b" ", before), (b" ", &[])]
            } else {
                [(b"-", before), (b"+", after)]
            };
            for (sign, line) in
                signed.into_iter().flat_map(|(sign, all)| all.iter().map(move |it| (sign, *it)))
            {
                let end: &[u8] =
                    if line.ends_with(b"\n") { b"" } else { b"\n\\ No newline at end of file\n" };
                [sign, line, end].into_iter().try_for_each(|it| out.write_all(it))?;
            }
        }
    }
    Ok(())
}

/// Both sides must have been saved. Without `has_binaries`, the patch only names a file that is no text.
pub fn write(
    out: &mut impl Write,
    change: &Change,
    contents: [&[u8]; 2],
    has_binaries: bool,
) -> Result<()> {
    let old = change.before.as_ref().and_then(mode).map(|it| (it, contents[0]));
    let new = change.after.as_ref().and_then(mode).map(|it| (it, contents[1]));
    match old.zip(new) {
        _ if old == new => Ok(()),
        Some(((one, _), (other, _))) if (one == LINK) != (other == LINK) => {
            section(out, &change.path, [old, None], has_binaries)?;
            section(out, &change.path, [None, new], has_binaries)
        }
        _ => section(out, &change.path, [old, new], has_binaries),
    }
}

/// A path with git's prefix, in C's quotes unless it is plain.
fn quoted(prefix: &str, path: &str) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let bytes = text::to_bytes(path);
    if bytes.iter().all(is_plain) {
        return format!("{prefix}/{path}");
    }
    let escaped = bytes.iter().map(|it| {
        if is_plain(it) || *it == b' ' {
            char::from(*it).to_string()
        } else {
            format!("\\{it:03o}")
        }
    });
    format!("\"{prefix}/{}\"", escaped.collect::<String>())
}

fn section(out: &mut impl Write, path: &str, sides: [Side; 2], has_binaries: bool) -> Result<()> {
    let (a, b) = (quoted("a", path), quoted("b", path));
    writeln!(out, "diff --git {a} {b}")?;
    match sides.map(|it| it.map(|(mode, _)| mode)) {
        [None, Some(mode)] => writeln!(out, "new file mode {mode:o}")?,
        [Some(mode), None] => writeln!(out, "deleted file mode {mode:o}")?,
        [Some(old), Some(new)] if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?;
        }
        _ => {}
    }
    let contents @ [old, new] = sides.map(|it| it.map_or(&[][..], |(_, content)| content));
    let [a, b] = [(a, sides[0]), (b, sides[1])]
        .map(|(name, side)| side.map_or("/dev/null".into(), |_| name));
    if old == new {
        Ok(())
    } else if is_text(contents) {
        writeln!(out, "--- {a}\n+++ {b}")?;
        hunks(out, contents)
    } else if has_binaries {
        let [old_id, new_id] = sides
            .map(|it| it.map_or("0".repeat(40), |(_, content)| hex::encode(&blob_ids(content)[0])));
        writeln!(out, "index {old_id}..{new_id}\nGIT binary patch")?;
        [new, old].into_iter().try_for_each(|it| literal(out, it))
    } else {
        Ok(writeln!(out, "Binary files {a} and {b} differ")?)
    }
}

/// Content that is deflated, in git's base 85. Each line begins with a letter for its length.
fn literal(out: &mut impl Write, content: &[u8]) -> Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content)?;
    writeln!(out, "literal {}", content.len())?;
    for piece in encoder.finish()?.chunks(52) {
        let mut line = vec![DIGITS[9 + piece.len()]];
        for group in piece.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            line.extend(
                (0..5).rev().map(|place| DIGITS[(number / 85_u32.pow(place) % 85) as usize]),
            );
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(writeln!(out)?)
}
