//! From a file's bytes to the text and surroundings that a policy is built from.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::Path};

use super::{PolicyError, parse};
use crate::model::{PolicySource, text};

/// The largest policy file. Read one byte more than this, so that [`source`] can detect a larger one.
pub const MAX_BYTES: usize = 4 << 20;

/// Decodes a policy file. `cwd` and `env` are the sandbox's, and say what `.`, `~` and variables stand for.
pub fn source(
    file: &str,
    bytes: &[u8],
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> Result<PolicySource, PolicyError> {
    let text = parse::FORMAT.decode(file, bytes)?.replace("\r\n", "\n");
    let value = |wanted: &str| {
        let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
        Some(text::from_bytes(value.as_bytes()))
    };
    let names = if text.contains('$') { parse::variables(&text) } else { Vec::new() };
    Ok(PolicySource {
        file: file.to_owned(),
        text,
        cwd: text::path::spell(cwd),
        home: value("HOME").unwrap_or_default(),
        vars: names.into_iter().filter_map(|name| value(&name).map(|it| (name, it))).collect(),
    })
}
