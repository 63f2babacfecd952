//! Exceptions to a rule.

use std::fmt;

use super::{Endpoint, globs::Pattern};
use crate::model::{Detail, Event, FileOp, Origin, Proto};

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
        self.program.as_ref().filter(|it| it.is_literal).map(|it| it.base.as_str())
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

pub(super) fn reaches(Endpoint { host, ports }: &Endpoint, detail: &Detail) -> bool {
    match detail {
        Detail::Connect(connect) if connect.proto != Proto::Unix => {
            ports.contains(&connect.port.unwrap_or(0))
                && (connect.address().is_some_and(|addr| host.covers_address(addr))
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
