//! Exceptions to a rule, and the path patterns that they use.

use std::{fmt, sync::Arc};

use globset::GlobSet;

use super::Endpoint;
use crate::model::{Detail, Event, FileOp, Origin, PolicySource, Proto};

pub(super) const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// Matches an event when every field that it has does.
#[derive(Clone, Debug, Default)]
pub struct Exception {
    pub(super) program: Option<Pattern>,
    pub(super) path: Option<Pattern>,
    pub(super) host: Option<Endpoint>,
    /// Only the harness's own events match, and not those of a call, a hook or a server.
    pub(super) is_for_harness: bool,
    pub(super) reason: String,
}

impl Exception {
    /// The `program` pattern, if it has no wildcard.
    pub fn program_path(&self) -> Option<&str> {
        self.program.as_ref()?.literal.as_deref()
    }

    pub(super) fn matches(&self, event: &Event) -> bool {
        // Until it has opened its log, a harness is infrastructure.
        let is_harness = matches!(event.origin, Some(Origin::Harness | Origin::Infrastructure));
        let program = |it: &Pattern| event.exe.as_ref().is_some_and(|exe| it.matches(exe));
        self.program.as_ref().is_none_or(program)
            && (!self.is_for_harness || is_harness)
            && self.path.as_ref().is_none_or(|path| touches_only(path, &event.detail))
            && self.host.as_ref().is_none_or(|host| reaches(host, &event.detail))
    }
}

fn touches_only(pattern: &Pattern, detail: &Detail) -> bool {
    match detail {
        Detail::File(file) => {
            // A symlink's `from` is only its text; a rename or a link acts on that file too.
            let from = file.from.as_ref().filter(|_| file.op != FileOp::Symlink);
            pattern.matches(&file.path) && from.is_none_or(|from| pattern.matches(from))
        }
        Detail::Connect(connect) => connect.proto == Proto::Unix && pattern.matches(&connect.addr),
        _ => false,
    }
}

fn reaches(Endpoint { host, ports }: &Endpoint, detail: &Detail) -> bool {
    match detail {
        Detail::Connect(connect) if connect.proto != Proto::Unix => {
            ports.contains(&connect.port.unwrap_or(0))
                && (connect.addr.parse().is_ok_and(|addr| host.covers_address(addr))
                    || connect.domain.as_ref().is_some_and(|name| host.covers_name(name)))
        }
        // A lookup has no port, and comes before a connection to any.
        Detail::Dns(dns) => host.covers_name(&dns.domain),
        _ => false,
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = [
            self.program.as_ref().map(|program| format!("program {}", program.shown)),
            self.path.as_ref().map(|path| format!("path {}", path.shown)),
            self.host.as_ref().map(|host| format!("host {host}")),
            self.is_for_harness.then(|| "the harness".into()),
        ];
        let fields: Vec<_> = fields.into_iter().flatten().collect();
        write!(f, "{} ({})", fields.join(" and "), self.reason)
    }
}

/// A glob over absolute paths. One with no wildcard also covers everything below it.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    shown: String,
    /// The path itself, if there is no wildcard.
    literal: Option<String>,
    globs: Arc<GlobSet>,
}

impl Pattern {
    pub fn parse(text: &str, source: &PolicySource) -> Result<Self, String> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let (base, rest) = match first {
            "" if !text.is_empty() => ("/", rest),
            "**" => ("/", text),
            "." | ".." => (source.cwd.as_str(), text),
            "~" if source.home.starts_with('/') => (source.home.as_str(), rest),
            "~" => {
                return Err(
                    "`~` needs HOME to be an absolute path in the command's environment".into()
                );
            }
            _ => {
                return Err("a pattern starts with `/`, `./`, `~/`, or `**/` for any folder".into());
            }
        };
        // A folder may be named `[id]`, so the folder that `.` or `~` stands for is escaped.
        let base = base.split('/').filter(|part| !part.is_empty());
        let mut parts: Vec<_> = base.map(|part| (part, globset::escape(part))).collect();
        for part in rest.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push((part, part.to_owned())),
            }
        }
        let (plain, parts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let shown = format!("/{}", parts.join("/"));
        let below = format!("{}/**", shown.trim_end_matches('/'));
        let literal = !rest.contains(['*', '?', '[', '{']);
        let texts = [Some(shown.clone()), literal.then_some(below)];
        let globs = super::globs::compile(texts.into_iter().flatten().collect())?;
        Ok(Self { shown, literal: literal.then(|| format!("/{}", plain.join("/"))), globs })
    }

    pub fn literal(&self) -> Option<&str> {
        self.literal.as_deref()
    }

    pub fn matches(&self, path: &str) -> bool {
        // An unresolved path may climb out of the folder that it seems to be in.
        !path.split('/').any(|part| part == "..") && self.globs.is_match(path)
    }
}
