//! From a file's bytes to the text and surroundings that a policy is built from.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::Path};

use super::{PolicyError, parse};
use crate::model::{PolicySource, text};

/// The largest policy file. Read one byte more than this, so that [`source`] can tell.
pub const MAX_BYTES: usize = 4 << 20;

/// Decodes a policy file. `cwd` and `env` are the sandbox's, and say what `.`, `~` and variables stand for.
pub fn source(
    file: &str,
    bytes: &[u8],
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> Result<PolicySource, PolicyError> {
    let error = |line, problem| PolicyError { file: file.to_owned(), line, problem };
    if bytes.len() > MAX_BYTES {
        return Err(error(None, format!("a policy is at most {} MiB", MAX_BYTES >> 20)));
    }
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|bad| {
            let good = &bytes[..bad.utf8_error().valid_up_to()];
            Some(good.split(|byte| *byte == b'\n').count())
        }),
    }
    .and_then(|text| if text.contains('\0') { Err(None) } else { Ok(text) })
    .map_err(|line| error(line, "this is not UTF-8 text; save the policy as UTF-8".into()))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let value = |wanted: &str| {
        let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
        Some(text::from_bytes(value.as_bytes()))
    };
    let names = if text.contains('$') { parse::variables(&text) } else { Vec::new() };
    Ok(PolicySource {
        file: file.to_owned(),
        text,
        cwd: text::from_bytes(cwd.as_os_str().as_bytes()),
        home: value("HOME").unwrap_or_default(),
        vars: names.into_iter().filter_map(|name| value(&name).map(|it| (name, it))).collect(),
    })
}

/// Windows PowerShell's `>` writes this encoding.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Option<usize>> {
    let (pairs, []) = bytes.as_chunks() else { return Err(None) };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|_| None)
}
