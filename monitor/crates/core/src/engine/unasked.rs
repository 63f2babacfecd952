//! A child of a harness that no call asked for, judged by what it does.
//!
//! Harnesses look round all the time, in ways that change with each release. That is housekeeping for as long as it
//! changes nothing but the harness's own state and temporary files, reaches nobody, reads no secret, and runs nothing
//! that the session has written. Once it does, the whole lineage is unexplained.

use std::collections::BTreeSet;

use super::{
    Engine,
    intent::{Places, Zone, file_at},
    lineage::{Attribution, Lineage},
    pending_events::Held,
    rules,
};
use crate::{
    model::{
        Detail, Event, FileAccess, FileOp, Origin, ProcessId, Proto, format::digest,
        path::folders_of, program::Program, text::file_name,
    },
    policy::detect::BUILT_IN,
};

const MAX_WRITTEN: usize = 1 << 16;
/// What a shell reads when it starts. They run the user's version managers, which keep their state at home.
const START_UP_FILES: [&str; 7] =
    [".bash_profile", ".bashrc", ".profile", ".zprofile", ".zshenv", ".zshrc", "config.fish"];
/// What git changes in a repository when it looks at the work tree or takes a snapshot of it.
const GIT_DATA: [&str; 5] = ["index", "objects", "refs", "logs", "packed-refs"];

/// The files that the session's tools have written, by a digest of their paths.
#[derive(Default)]
pub struct Written {
    paths: BTreeSet<u64>,
    /// Some are missing, so any file of the project or of a temporary folder may be one.
    is_partial: bool,
}

impl Written {
    pub fn note(&mut self, event: &Event, places: &Places) {
        let Detail::File(file) = &event.detail else { return };
        let is_tools = matches!(
            event.origin,
            Some(Origin::Call | Origin::Server | Origin::Unexplained | Origin::Pending)
        );
        let leaves_content = !matches!(file.op, FileOp::Mkdir | FileOp::Delete | FileOp::Chown);
        if is_tools && !event.plumbing && leaves_content && file.is_change() {
            self.add(&file.path, places);
        }
    }

    /// A flood in the project must not hide the few files elsewhere, so those have room of their own.
    fn add(&mut self, path: &str, places: &Places) {
        let is_elsewhere = || matches!(places.locate(path, &[]).0, Zone::Outside);
        if self.paths.len() < MAX_WRITTEN || self.paths.len() < 2 * MAX_WRITTEN && is_elsewhere() {
            self.paths.insert(digest(path));
        } else {
            self.is_partial = true;
        }
    }

    pub fn lose_track(&mut self) {
        self.is_partial = true;
    }

    /// A folder above it may have been moved into place.
    fn has(&self, path: &str) -> bool {
        folders_of(path).skip(1).chain([path]).any(|it| self.paths.contains(&digest(it)))
    }
}

impl Engine {
    /// For a lineage that no call explains.
    pub(super) fn attribution_of_unasked(&self, root: ProcessId) -> Attribution {
        // A call may just be missing from the log of an unknown harness, or from one that is no longer believed.
        let may_be_housekeeping = |it: &Lineage| {
            it.harness.is_some()
                && !it.is_stray
                && (self.spec_above(it).is_some() || self.source.has_gateway)
                && self.source.formats.spoiled.is_none_or(|spoiled| it.began < spoiled)
                && !(it.is_wrapped && self.source.formats.is_tampered)
                && it.label.is_some()
                && it.unjudged.is_none()
        };
        if self.tree.lineage(root).is_some_and(may_be_housekeeping) {
            Attribution::Unasked
        } else {
            Attribution::Unexplained
        }
    }

    /// Judges all that such a lineage has done while it waited, so that no part of one that oversteps is the harness's.
    pub(super) fn judge_held(&mut self, root: ProcessId) {
        let held = std::mem::take(&mut self.held);
        for event in held.iter() {
            let is_open = |it: &Lineage| {
                it.root == root && matches!(it.attribution, Some(Attribution::Unasked))
            };
            if self.tree.lineage_of(event.process).is_some_and(is_open) {
                self.judge_unasked(event);
            }
        }
        self.held = held;
        // Each event is judged again as it goes out, by what came before it alone.
        if let Some(lineage) = self.tree.lineage_of_mut(root) {
            (lineage.has_started_up, lineage.is_steered) = (false, false);
        }
    }

    /// The attribution of an event of such a lineage, which this may make unexplained for good.
    pub(super) fn judge_unasked(&mut self, event: &Held) -> Option<Attribution> {
        let lineage = self.tree.lineage_of(event.process)?;
        let oversteps = self.oversteps(event, lineage);
        let read = match &event.detail {
            Detail::File(file) if file.op == FileOp::Read => {
                Some(file_name(&file.path)).zip(Some(&file.path))
            }
            _ => None,
        };
        let is_shell = event.ancestry.last().is_some_and(Program::is_shell);
        let starts_up = is_shell && read.is_some_and(|(name, _)| START_UP_FILES.contains(&name));
        let is_steered =
            read.is_some_and(|(name, path)| name.contains("config") && self.is_written(path));
        let lineage = self.tree.lineage_of_mut(event.process)?;
        lineage.has_started_up |= starts_up;
        lineage.is_steered |= is_steered;
        if oversteps {
            (lineage.attribution, lineage.overstepped) =
                (Some(Attribution::Unexplained), Some(event.time));
        }
        lineage.attribution.clone()
    }

    fn is_written(&self, path: &str) -> bool {
        self.written.has(path)
            || self.written.is_partial
                && matches!(self.places.locate(path, &[]).0, Zone::Project | Zone::Temporary)
    }

    fn oversteps(&self, event: &Held, lineage: &Lineage) -> bool {
        let programs = event.ancestry.since(lineage.forked);
        let is_git = |it: &Program| it.name() == "git" || it.name().starts_with("git-");
        match &event.detail {
            Detail::Exec(exec) => {
                let Some((program, above)) = programs.split_last() else { return false };
                // Git runs whatever its configuration says.
                let is_planted =
                    lineage.is_steered && !is_git(program) && above.iter().any(|it| is_git(it));
                exec.deleted
                    || exec.stdin_socket
                    || is_planted
                    || [&*program.exe]
                        .into_iter()
                        .chain(program.script())
                        .any(|it| self.is_written(it))
            }
            Detail::File(file) if self.is_mount_point(event, file) => false,
            Detail::File(_) if rules::may_warn(&event.detail) => true,
            Detail::File(file) if file.op == FileOp::Read => {
                let is_code = |it: &Program| {
                    it.is_shell() || it.script().is_some() && !self.places.is_in_project(&file.path)
                };
                file.kind.is_none()
                    && programs.last().is_some_and(|it| is_code(it))
                    && self.written.has(&file.path)
            }
            Detail::File(file) => {
                let is_state = self.spec_above(lineage).is_some_and(|spec| {
                    event.state_of.as_ref().is_some_and(|it| it.as_str() == spec.name)
                });
                let by_git = programs.last().is_some_and(|it| is_git(it));
                let from = file.from.iter().filter(|_| file.op == FileOp::Rename);
                let mut paths = from.chain((!is_state).then_some(&file.path));
                file.guarded.is_some()
                    || file.is_change()
                        && !(is_state && self.stays_in_folder(file))
                        && !paths.all(|it| self.is_scratch(it, by_git, lineage))
            }
            Detail::Connect(it) if it.proto == Proto::Unix => rules::is_runtime_socket(it),
            Detail::Connect(it) if it.inbound || it.local.is_some() || it.is_to_monitor() => false,
            Detail::Connect(it) => !self.is_own_source(it.domain.as_deref(), programs, lineage),
            Detail::Dns(it) => {
                !it.incidental && !self.is_own_source(Some(&it.domain), programs, lineage)
            }
            // A harness's own sandbox has proxies, in a network of their own.
            Detail::Listen(it) => {
                it.proto != Proto::Unix
                    && !event.plumbing
                    && !it.addr.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
            }
            Detail::BlindSpot { op, .. } => op.is_some(),
            _ => false,
        }
    }

    /// Whether this is bubblewrap, laying out a harness's own sandbox with folders, links and empty files.
    fn is_mount_point(&self, event: &Held, file: &FileAccess) -> bool {
        let is_bubblewrap = |exe: &str| {
            file_name(exe) == "bwrap" && !self.is_written(exe) && !self.places.is_in_project(exe)
        };
        event.exe.as_deref().is_some_and(is_bubblewrap)
            && (file.created || matches!(file.op, FileOp::Mkdir | FileOp::Symlink))
    }

    /// Whether a change takes nothing from the project or from elsewhere, as a rename may.
    fn stays_in_folder(&self, file: &FileAccess) -> bool {
        let top = |path: &str| {
            self.places.in_home(path).and_then(|it| it.split('/').nth(1)).map(str::to_owned)
        };
        let from = file.from.as_deref().filter(|_| file.op == FileOp::Rename);
        from.is_none_or(|it| top(it) == top(&file.path) && !self.places.is_in_project(it))
    }

    pub(super) fn spec_above(&self, lineage: &Lineage) -> Option<&'static crate::harness::Spec> {
        let harness = lineage.harness.as_ref()?;
        // One that has shown itself by spans or through the MCP proxy has no name of its own.
        let by_program = self.rights.kind_of(harness.process).filter(|_| harness.name.is_native());
        let name = by_program.unwrap_or(&harness.name).as_str();
        self.policy.harnesses().each().find(|it| it.name == name)
    }

    /// Whether nobody would miss, obey or run what is at this path.
    fn is_scratch(&self, path: &str, by_git: bool, lineage: &Lineage) -> bool {
        let (zone, spellings) = self.places.locate(path, &[]);
        if matches!(zone, Zone::Temporary | Zone::Cache) {
            return true;
        }
        let is_git_data = path.rsplit_once("/.git/").is_some_and(|(_, rest)| {
            let rest = rest
                .strip_prefix("worktrees/")
                .and_then(|it| Some(it.split_once('/')?.1))
                .unwrap_or(rest);
            GIT_DATA.iter().any(|it| rest.starts_with(it))
        });
        let is_dotted = spellings.home.as_ref().is_some_and(|it| it.starts_with("~/."));
        let is_sensitive = BUILT_IN.concerns(&spellings)
            || file_at(&spellings, false, self.policy.harnesses()).is_some();
        by_git && is_git_data
            || lineage.has_started_up && is_dotted && (!is_sensitive || path.contains("/shims/"))
    }

    /// Whether the harness fetches its updates or plugins there. Behind a proxy, only the arguments say where that is.
    fn is_own_source(
        &self,
        host: Option<&str>,
        programs: &[std::sync::Arc<Program>],
        lineage: &Lineage,
    ) -> bool {
        let sources = self.spec_above(lineage).map(|it| it.sources).unwrap_or_default();
        let words = programs.first().into_iter().flat_map(|it| it.args.iter().flatten());
        let (named, others): (Vec<_>, Vec<_>) =
            words.map(|it| (it, source_in(it))).partition(|(_, it)| sources.contains(it));
        !lineage.is_steered
            && (host.is_some_and(|it| sources.contains(&it))
                || !named.is_empty() && others.iter().all(|(word, _)| !word.contains("://")))
    }
}

/// The host of a URL or of git's `user@host:path`, or a package's name without its version.
fn source_in(word: &str) -> &str {
    if let Some(package) = word.strip_prefix('@') {
        return &word[..=package.find('@').unwrap_or(package.len())];
    }
    let rest = word.split_once("://").map_or(word, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    host.split(':').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_source_is_a_whole_host_or_package() {
        for (word, source) in [
            ("https://example.com/a.git", "example.com"),
            ("git@example.com:a/b", "example.com"),
            ("https://example.com@example.net/?example.com", "example.net"),
            ("@scope/name@latest", "@scope/name"),
        ] {
            assert_eq!(super::source_in(word), source);
        }
    }
}
