//! `[[detect]]` rules: the user's own, and the built-in lists, which are written in the same terms.

pub(super) mod parse;
mod paths;

use std::sync::{Arc, LazyLock};

pub use paths::{PathSet, Spellings};

use super::{Endpoint, Policy, except::reaches, parse::FORMAT, wildcard};
use crate::model::{
    Detail, EffectIntent, Event, FileOp, Rule, Severity,
    program::{Code, Program},
};

pub static BUILT_IN: LazyLock<Detections> = LazyLock::new(|| {
    let read = || {
        let document = FORMAT.open("built_in.toml", include_str!("built_in.toml"))?;
        parse::detections(&document.root().fields()?, true)
    };
    read().expect("the built-in rules are valid")
});

/// An event matches when it passes every list that is not empty.
#[derive(Clone, Debug)]
pub struct Detection {
    pub rule: Rule,
    pub severity: Severity,
    /// MITRE ATT&CK technique ids.
    pub attack: Vec<String>,
    /// Why the event matters. It completes "which".
    pub reason: String,
    pub line: usize,
    pub kind: &'static str,
    pub intents: Vec<EffectIntent>,
    ops: Vec<FileOp>,
    paths: PathSet,
    hosts: Vec<Endpoint>,
    programs: Programs,
    ancestors: Programs,
    args: Vec<String>,
    tools: Vec<String>,
}

/// Patterns of programs' names or paths. One that starts with `!` takes programs out.
#[derive(Clone, Debug, Default)]
struct Programs {
    names: Vec<String>,
    paths: PathSet,
}

/// An event, with what is known of its paths and its process.
pub struct Subject<'a> {
    pub event: &'a Event,
    /// The files that it acts on. The first is the event's `path`.
    pub paths: &'a [Spellings],
    /// The execs from its call's command down to its own process.
    pub programs: &'a [Arc<Program>],
    /// The tools of the calls that it may belong to.
    pub tools: &'a dyn Fn() -> Vec<Arc<str>>,
    pub spell: &'a dyn Fn(&str) -> Spellings,
}

#[derive(Clone, Debug, Default)]
pub struct Detections {
    pub all: Vec<Detection>,
    /// The paths of all of them, which rule out most file events in one match.
    paths: PathSet,
    has_reads: bool,
}

impl Programs {
    fn is_empty(&self) -> bool {
        self.names.is_empty() && self.paths.is_empty()
    }

    fn matches(&self, program: &Program, spell: &dyn Fn(&str) -> Spellings) -> bool {
        // A shell that is about to run a program is not that program.
        let name =
            if matches!(program.code, Code::Inline(_)) { program.binary() } else { program.name() };
        let names = [name, program.binary(), &program.called];
        let is_called = |pattern: &str| names.iter().any(|name| wildcard::matches(pattern, name));
        let files = [&*program.exe].into_iter().chain(program.script());
        let files: Vec<_> = files.filter(|_| !self.paths.is_empty()).map(spell).collect();
        let mut included = self.names.iter().filter(|it| !it.starts_with('!')).peekable();
        let takes_all = included.peek().is_none() && !self.paths.has_included();
        (takes_all
            || included.any(|it| is_called(it))
            || files.iter().any(|it| self.paths.contains(it)))
            && !self.names.iter().filter_map(|it| it.strip_prefix('!')).any(is_called)
            && !files.iter().any(|it| self.paths.excludes(it))
    }
}

/// Whether an operation can put a whole folder at its path.
fn brings_folder(detail: &Detail) -> bool {
    matches!(detail, Detail::File(file) if matches!(file.op, FileOp::Rename | FileOp::Symlink))
}

impl Subject<'_> {
    /// The first of its paths that is in the set.
    fn path_in(&self, set: &PathSet) -> Option<&Spellings> {
        let folder =
            self.paths.first().filter(|it| brings_folder(&self.event.detail) && set.lies_below(it));
        self.paths.iter().find(|it| set.contains(it)).or(folder)
    }
}

impl Detection {
    /// The path that made a file event match.
    pub fn path_of<'a>(&self, subject: &'a Subject) -> Option<&'a Spellings> {
        subject.path_in(&self.paths).or(subject.paths.first())
    }

    /// Leaves out `intents`, since an event's intent depends on the built-in rules that it matches.
    fn matches(&self, subject: &Subject) -> bool {
        let Subject { event, paths, programs, tools, spell } = *subject;
        let (own, ancestors) =
            programs.split_last().map_or((None, programs), |(it, rest)| (Some(it), rest));
        let has_word = |pattern: &str| match &event.detail {
            Detail::Exec(exec) => exec.argv.iter().skip(1).any(|it| wildcard::matches(pattern, it)),
            _ => own
                .iter()
                .flat_map(|it| it.args.iter().flatten())
                .any(|it| wildcard::matches(pattern, it)),
        };
        let has_args = || {
            let mut wanted = self.args.iter().filter(|it| !it.starts_with('!')).peekable();
            (wanted.peek().is_none() || wanted.any(|it| has_word(it)))
                && !self.args.iter().filter_map(|it| it.strip_prefix('!')).any(has_word)
        };
        let is_tool = |pattern: &String| tools().iter().any(|it| wildcard::matches(pattern, it));
        let has_path = || {
            if self.paths.has_included() {
                subject.path_in(&self.paths).is_some()
            } else {
                self.paths.is_empty() || paths.iter().any(|it| !self.paths.excludes(it))
            }
        };
        !matches!(&event.detail, Detail::File(file) if !self.ops.is_empty() && !self.ops.contains(&file.op))
            && has_path()
            && (self.hosts.is_empty() || self.hosts.iter().any(|it| reaches(it, &event.detail)))
            && (self.programs.is_empty() || own.is_some_and(|it| self.programs.matches(it, spell)))
            && (self.ancestors.is_empty()
                || ancestors.iter().any(|it| self.ancestors.matches(it, spell)))
            && has_args()
            && (self.tools.is_empty() || self.tools.iter().any(is_tool))
    }
}

impl Detections {
    fn new(all: Vec<Detection>) -> Self {
        let mut paths = PathSet::default();
        for detection in &all {
            paths.include(&detection.paths);
        }
        let takes_reads = |it: &Detection| {
            it.kind == "file" && (it.ops.is_empty() || it.ops.contains(&FileOp::Read))
        };
        Self { has_reads: all.iter().any(takes_reads), all, paths }
    }

    /// Whether a rule is about this path, or about one below it.
    pub fn concerns(&self, path: &Spellings) -> bool {
        self.all.iter().any(|it| it.paths.contains(path) || it.paths.lies_below(path))
    }

    pub fn has_reads(&self) -> bool {
        self.has_reads
    }

    pub fn matching<'a>(&'a self, subject: &Subject) -> Vec<&'a Detection> {
        let (kind, has_path) =
            (subject.event.detail.kind(), subject.path_in(&self.paths).is_some());
        let may_match = |it: &&Detection| it.kind == kind && (has_path || !it.paths.has_included());
        self.all.iter().filter(may_match).filter(|it| it.matches(subject)).collect()
    }
}

impl Policy {
    pub fn detections(&self) -> &Detections {
        &self.detections
    }
}
