//! From a file's bytes to the text and surroundings that a policy is built from.

use std::{
    ffi::OsString,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{PolicyError, files::collapse_parents, parse, proxy};
use crate::model::{IncludedFile, PolicySource, text};

/// The largest policy file. Read one byte more than this, so that [`source`] can detect a larger one.
pub const MAX_BYTES: usize = 4 << 20;
const MAX_INCLUDED: usize = 32;

/// Decodes a policy file that includes no other.
pub fn source(
    file: &str,
    bytes: &[u8],
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> Result<PolicySource, PolicyError> {
    source_with_includes(file, bytes, cwd, env, &mut |_| Err(io::ErrorKind::Unsupported.into()))
}

/// Decodes a policy file, and those that it includes, which `read` gives. `cwd` and `env` are the sandbox's, and say
/// what `.`, `~` and variables stand for.
pub fn source_with_includes(
    file: &str,
    bytes: &[u8],
    cwd: &Path,
    env: &[(OsString, OsString)],
    read: &mut dyn FnMut(&Path) -> io::Result<Vec<u8>>,
) -> Result<PolicySource, PolicyError> {
    let value = |wanted: &str| {
        let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
        Some(text::from_bytes(value.as_bytes()))
    };
    let mut source = PolicySource {
        file: file.to_owned(),
        text: decode(file, bytes)?,
        cwd: text::path::spell(cwd),
        home: value("HOME").unwrap_or_default(),
        proxies: proxy::named_in(env),
        ..PolicySource::default()
    };
    let mut includes = Includes { read, home: &source.home, open: Vec::new(), done: Vec::new() };
    includes.follow(file, &source.text)?;
    source.included = includes.done;
    let texts = source
        .files()
        .map(|(_, text)| text)
        .filter(|text| text.contains('$') || text.contains("apis"));
    let names: Vec<_> = texts.flat_map(parse::variables).collect();
    source.vars = names.into_iter().filter_map(|name| value(&name).map(|it| (name, it))).collect();
    Ok(source)
}

fn decode(file: &str, bytes: &[u8]) -> Result<String, PolicyError> {
    Ok(parse::FORMAT.decode(file, bytes)?.replace("\r\n", "\n"))
}

struct Includes<'a> {
    read: &'a mut dyn FnMut(&Path) -> io::Result<Vec<u8>>,
    home: &'a str,
    /// The files that lead to the one that is being read.
    open: Vec<PathBuf>,
    done: Vec<IncludedFile>,
}

impl Includes<'_> {
    fn follow(&mut self, file: &str, text: &str) -> Result<(), PolicyError> {
        if !text.contains("include") {
            return Ok(());
        }
        let document = parse::FORMAT.open(file, text)?;
        let Some(field) = document.root().child("include") else { return Ok(()) };
        self.open.push(collapse_parents(file.as_ref()));
        for item in field.items()? {
            let path = item.parse(|written| self.path(file, written))?;
            let name = path.to_string_lossy().into_owned();
            if self
                .done
                .iter()
                .any(|it| collapse_parents(it.file.as_ref()) == collapse_parents(&path))
            {
                continue;
            }
            let bytes = (self.read)(&path);
            let text = decode(
                &name,
                &bytes.map_err(|it| item.error(format!("can't read {name}: {it}")))?,
            )?;
            self.follow(&name, &text)?;
            self.done.push(IncludedFile { file: name, text });
        }
        self.open.pop();
        Ok(())
    }

    /// A relative path starts from the folder of the file that has it.
    fn path(&self, file: &str, written: &str) -> Result<PathBuf, String> {
        let path = match written.strip_prefix("~/") {
            _ if written.is_empty() || written.contains(['*', '?', '$']) => {
                return Err("name one file, with no wildcard or variable".into());
            }
            Some(rest) if self.home.starts_with('/') => text::path::path_of(self.home).join(rest),
            Some(_) => return Err("`~` needs HOME to be an absolute path".into()),
            None => Path::new(file).with_file_name("").join(written),
        };
        if self.open.contains(&collapse_parents(&path)) {
            return Err("this file includes itself, directly or through another".into());
        }
        if self.open.len() + self.done.len() > MAX_INCLUDED {
            return Err(format!("a policy includes at most {MAX_INCLUDED} files"));
        }
        Ok(path)
    }
}
