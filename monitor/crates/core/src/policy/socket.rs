//! The `unix:` entries of `[egress] allow`.

use std::{path::PathBuf, sync::LazyLock};

use regex::Regex;

use crate::model::{PolicySource, text};

pub const PREFIX: &str = "unix:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketEntry {
    pub target: Target,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Path(PathBuf),
    /// The entry allows nothing, since this variable is unset or empty. One policy can so serve machines
    /// with and without an ssh-agent.
    Unset(String),
}

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})").expect("a valid pattern")
});

/// The names of the variables in a path.
pub fn variables(path: &str) -> impl Iterator<Item = &str> {
    VARIABLE.captures_iter(path).map(|found| found.extract::<1>().1[0])
}

impl Target {
    /// `written` is what follows `unix:`.
    pub fn parse(written: &str, source: &PolicySource) -> Result<Self, String> {
        let literal = VARIABLE.replace_all(written, "");
        if written.starts_with('@') {
            return Err("an abstract socket has no path, so it is never hidden; remove it".into());
        }
        if literal.contains('$') {
            return Err("a variable is written $NAME or ${NAME}".into());
        }
        if literal.contains(['*', '?']) {
            return Err("a socket's path has no wildcards; name each socket".into());
        }
        let (base, rest) = match written.split_once('/') {
            Some(("~", _)) if source.home.is_empty() => return Ok(Self::Unset("HOME".into())),
            Some(("~", _)) => (source.home.clone(), &written[1..]),
            Some(("." | "..", _)) => (format!("{}/", source.cwd), written),
            _ if written.starts_with(['/', '$']) => (String::new(), written),
            _ => return Err("a socket's path starts with `/`, `./`, `~/` or a variable".into()),
        };
        let value = |name: &str| source.vars.get(name).filter(|value| !value.is_empty());
        if let Some(unset) = variables(rest).find(|name| value(name).is_none()) {
            return Ok(Self::Unset(unset.to_owned()));
        }
        let rest = VARIABLE.replace_all(rest, |found: &regex::Captures| {
            value(found.extract::<1>().1[0]).map_or("", String::as_str)
        });
        let path = text::path::path_of(&(base + &rest));
        if !path.is_absolute() {
            return Err("this does not expand to an absolute path; write the socket's path".into());
        }
        Ok(Self::Path(path.components().collect()))
    }
}
