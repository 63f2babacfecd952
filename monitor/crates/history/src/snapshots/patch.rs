//! A change as `git diff` would write it.

use std::io::Write;

use anyhow::Result;
use diffy::{DiffOptions, Line, PatchFormatter};
use flate2::{Compression, write::ZlibEncoder};
use sandwatch_core::{
    model::text,
    snapshot::{Change, Content, Entry},
};

use super::repository::blob_ids;

/// Comparing longer texts line by line could take minutes.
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

/// How many lines were added and removed. None if it is no text.
pub fn count_lines(contents: [&[u8]; 2]) -> Option<[usize; 2]> {
    let patch = is_text(contents).then(|| diffy::create_patch_bytes(contents[0], contents[1]))?;
    let lines = || patch.hunks().iter().flat_map(diffy::Hunk::lines);
    Some([
        lines().filter(|it| matches!(it, Line::Insert(_))).count(),
        lines().filter(|it| matches!(it, Line::Delete(_))).count(),
    ])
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
        let mut hunks = Vec::new();
        let lines = DiffOptions::new().create_patch_bytes(old, new);
        PatchFormatter::new().suppress_blank_empty(false).write_patch_into(&lines, &mut hunks)?;
        // diffy's own two lines would name no file.
        let hunks = hunks.splitn(3, |it| *it == b'\n').nth(2).unwrap_or_default();
        writeln!(out, "--- {a}\n+++ {b}")?;
        Ok(out.write_all(hunks)?)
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
