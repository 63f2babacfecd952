//! One log that is being followed.

use std::{
    io,
    path::{Path, PathBuf},
};

use sandwatch_core::model::{Input, LogNews, Time, Via, file_view::FileStatus, text};
use sandwatch_harness::{
    Decoder, Problem,
    drift::{Drift, Notes},
    json, native, paths,
    record::{Clock, Context, Dating, Reading},
};
use sandwatch_linux::files::{Reader, Root, is_lost};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    LogOpen,
    guard::Place,
    tail::{Each, Line, Tail},
};

/// How much of a log's beginning is searched for a record that tells its format.
const SNIFF: usize = 256 << 10;

/// One pass over the logs: what reads their records, and where that goes.
pub struct Pass<'a> {
    pub harnesses: &'a [Decoder],
    pub clock: Clock,
    pub out: &'a mut Vec<Input>,
    /// Where the inputs came from.
    pub places: &'a mut Vec<Place>,
    pub drift: &'a mut Drift,
}

pub struct Log {
    pub root: Root,
    pub path: PathBuf,
    pub inode: u64,
    /// None while the log is closed.
    pub file: Option<Reader>,
    /// It could not be read, which has been reported.
    is_lost: bool,
    pub tail: Tail,
    pub context: Context,
    /// The harness whose records it holds.
    pub format: Option<&'static str>,
    /// The round of polling in which it was last opened or had something new.
    pub active: u64,
}

#[derive(Serialize, Deserialize)]
pub struct SavedLog {
    #[serde(with = "text::path")]
    path: PathBuf,
    inode: u64,
    pub namespace: Option<u64>,
    tail: Tail,
    format: Option<String>,
    #[serde(flatten)]
    context: Context,
}

impl SavedLog {
    /// The first read opens it, or reports why it can't.
    pub fn restore(self, root: Root, known: impl Fn(&str) -> Option<&'static str>) -> Log {
        let log = Log::new(&self.path, self.inode, 0, &self.context.cwd, root);
        let format = self.format.as_deref().and_then(known);
        Log { tail: self.tail, context: self.context, format, active: 1, ..log }
    }
}

impl Log {
    /// A log whose first `size` bytes are old.
    pub fn new(path: &Path, inode: u64, size: u64, cwd: &Path, root: Root) -> Self {
        let stem = Path::new(path.file_stem().unwrap_or_default());
        let session = paths::text(stem).as_str().into();
        Self {
            path: path.to_owned(),
            inode,
            file: None,
            is_lost: false,
            tail: Tail::from(size),
            context: Context::new(session, cwd),
            root,
            format: None,
            active: 0,
        }
    }

    /// None for a log that has been reported as unreadable.
    pub fn save(&self) -> Option<SavedLog> {
        (!self.is_lost).then(|| SavedLog {
            path: self.path.clone(),
            inode: self.inode,
            namespace: self.root.namespace().map(|namespace| namespace.id),
            tail: self.tail.saved(),
            format: self.format.map(Into::into),
            context: self.context.clone(),
        })
    }

    /// Whether this log is the file with that path and inode.
    pub fn is(&self, path: &Path, inode: u64) -> bool {
        is_same((&self.path, self.inode), (path, inode))
    }

    pub fn stat(&self) -> io::Result<FileStatus> {
        match &self.file {
            Some(file) => file.stat(),
            None => Ok(self.root.open_inode(&self.path, self.inode)?.0.found()),
        }
    }

    /// Its file and inode, unless its records are known to state their times.
    pub fn untimed(&self) -> Option<(&Reader, u64)> {
        let file = self.file.as_ref()?;
        let may_be_native = self.format.is_none_or(|it| it == native::NAME);
        (may_be_native && self.context.dating != Dating::Stated).then_some((file, self.inode))
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Takes note of a harness's open, and gets hold of the file before it can be rotated away.
    pub fn opened(&mut self, open: &LogOpen, harnesses: &[Decoder]) {
        let first = self.context.harness.replace(open.process).is_none();
        self.path.clone_from(&open.path);
        if open.size < self.tail.start {
            // The monitor found the file, and may have read on in it, before it heard of this open.
            self.tail.rewind(open.size, self.file.as_ref());
        }
        // After a failure, the next read tries again and reports it.
        self.is_lost = false;
        let is_reopened = !self.is_open() && self.reopen().is_ok();
        if let Some(file) = self.file.as_ref().filter(|_| first) {
            if is_reopened {
                self.tail.mark(file);
            }
            self.format = self.format.or_else(|| sniff(file, harnesses));
        }
    }

    fn reopen(&mut self) -> io::Result<()> {
        let (file, path) = self.root.open_inode(&self.path, self.inode)?;
        (self.file, self.path) = (Some(file), path);
        Ok(())
    }

    /// Reads what is new, and returns how much of `budget` that took.
    pub fn read(&mut self, pass: &mut Pass, budget: usize) -> usize {
        let ready = if self.is_open() || self.is_lost { Ok(()) } else { self.reopen() };
        let spent = ready.and_then(|()| {
            self.decode(pass, |tail, file, each| {
                file.map_or(Ok(0), |file| tail.read(file, budget, each))
            })
        });
        spent.unwrap_or_else(|error| {
            // A file system that is only late is asked again by a later read.
            if !is_lost(&error) {
                (self.file, self.is_lost) = (None, true);
                pass.out.push(unreadable(pass.clock.now, &self.path, &error));
            }
            0
        })
    }

    /// Reads a last line that has no newline, or says that the end was not reached.
    pub fn flush(&mut self, pass: &mut Pass) {
        if self.file.as_ref().is_some_and(|file| self.tail.has_unread(file)) {
            let problem = "too much was left to read; the rest is skipped";
            pass.out.push(news(pass.clock.now, &self.path, None, problem));
        } else {
            self.decode(pass, |tail, _, each| tail.flush(each));
        }
    }

    /// Decodes the lines that `source` gives, and notes where each input came from.
    fn decode<T>(
        &mut self,
        pass: &mut Pass,
        source: impl FnOnce(&mut Tail, Option<&Reader>, Each) -> T,
    ) -> T {
        let Self { root, path, inode, file, tail, context, format, .. } = self;
        let (harnesses, clock, mut notes) = (pass.harnesses, pass.clock, Notes::default());
        let mut read = |bytes: &[u8], out: &mut Vec<Input>| {
            let log = &mut Reading { context, files: &*root, via: Via::Log, clock, out };
            read_record(bytes, format, harnesses, &mut notes, log)
        };
        let outcome = source(tail, file.as_ref(), &mut |line| match line {
            // Only what it says of the session counts: its calls and its faults belong to the past.
            Line::Header(bytes) => _ = read(bytes, &mut Vec::new()),
            Line::New(number, bytes, end) => {
                let first = pass.out.len();
                let problem = bytes.and_then(|bytes| read(bytes, pass.out)).err();
                pass.out.extend(problem.map(|it| news(clock.now, path, Some(number), it)));
                let inputs = first..pass.out.len();
                if !inputs.is_empty() {
                    pass.places.push(Place { inputs, path: path.clone(), inode: *inode, end });
                }
            }
        });
        pass.drift.take(notes);
        outcome
    }
}

/// Whether two paths, each with its inode, are one log. It may have been renamed within its folder.
pub fn is_same(one: (&Path, u64), other: (&Path, u64)) -> bool {
    one.1 == other.1 && one.0.parent() == other.0.parent()
}

fn author<'a>(record: &Value, harnesses: &'a [Decoder]) -> Option<&'a Decoder> {
    harnesses.iter().find(|harness| harness.format.wrote(record))
}

fn sniff(file: &Reader, harnesses: &[Decoder]) -> Option<&'static str> {
    let head = file.read_at(0, SNIFF).ok()?;
    let lines = head.split(|byte| *byte == b'\n').take(64);
    let mut records = lines.filter_map(|line| json::parse(json::trimmed(line)));
    records.find_map(|record| author(&record, harnesses).map(|it| it.name))
}

pub fn read_record(
    bytes: &[u8],
    format: &mut Option<&'static str>,
    harnesses: &[Decoder],
    notes: &mut Notes,
    log: &mut Reading,
) -> Result<(), Problem> {
    let record = json::parse(bytes).ok_or_else(|| json::problem(bytes, "not valid JSON"))?;
    if !record.is_object() {
        return Err("not a JSON object");
    }
    let before = log.out.len();
    let outcome = author(&record, harnesses).map_or(Ok(()), |harness| {
        format.get_or_insert(harness.name);
        notes.version(harness.name, harness.format.version(&record));
        harness.format.read(&record, log)
    });
    notes.is_unknown = format.is_none();
    notes.record(&record, &log.out[before..]);
    outcome
}

pub fn news(time: Time, path: &Path, line: Option<u64>, problem: &str) -> Input {
    Input::Log(LogNews { time, file: paths::text(path), line, problem: problem.to_owned() })
}

pub fn unreadable(time: Time, path: &Path, error: &io::Error) -> Input {
    news(time, path, None, &format!("can't be read: {error}"))
}
