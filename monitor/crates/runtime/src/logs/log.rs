//! One log that is being followed.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use sandwatch_core::model::{CallId, Input, LogNews, ProcessId, SessionId, Time};
use sandwatch_harness::{
    Decoder, Problem,
    drift::Notes,
    json, native, paths,
    record::{Clock, Context, Dating, Reading},
};
use sandwatch_linux::files::{Reader, Root, Stat, is_lost};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    LogOpen,
    guard::Place,
    tail::{Line, Tail},
};

/// How much of a log's beginning is searched for a record that tells its format.
const SNIFF: usize = 256 << 10;

enum Handle {
    Open(Reader),
    Closed,
    /// It could not be read, which has been reported.
    Lost,
}

pub struct Log {
    root: Root,
    path: PathBuf,
    inode: u64,
    handle: Handle,
    tail: Tail,
    context: Context,
    /// The harness whose records it holds.
    pub format: Option<&'static str>,
    /// The round of polling in which it was last opened or had something new.
    pub active: u64,
    /// Where the inputs of the last read came from.
    pub places: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedLog {
    path: String,
    inode: u64,
    pub namespace: Option<u64>,
    tail: Tail,
    format: Option<String>,
    session: SessionId,
    cwd: String,
    harness: Option<ProcessId>,
    open: Vec<(CallId, bool)>,
    #[serde(default)]
    aliases: Vec<(String, CallId)>,
}

impl SavedLog {
    /// The first read opens it, or reports why it can't.
    pub fn restore(self, root: Root, known: impl Fn(&str) -> Option<&'static str>) -> Log {
        let Self { inode, tail, session, harness, .. } = self;
        let (cwd, open, aliases) = (paths::path(&self.cwd), self.open.into(), self.aliases.into());
        Log {
            path: paths::path(&self.path),
            inode,
            handle: Handle::Closed,
            tail,
            context: Context {
                harness,
                open,
                aliases,
                ..Context::new(session, &cwd, Arc::new(root.clone()))
            },
            root,
            format: self.format.as_deref().and_then(known),
            active: 1,
            places: Vec::new(),
        }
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
            handle: Handle::Closed,
            tail: Tail::from(size),
            context: Context::new(session, cwd, Arc::new(root.clone())),
            root,
            format: None,
            active: 0,
            places: Vec::new(),
        }
    }

    /// None for a log that has been reported as unreadable.
    pub fn save(&self) -> Option<SavedLog> {
        let Context { session, cwd, harness, open, aliases, .. } = &self.context;
        (!matches!(self.handle, Handle::Lost)).then(|| SavedLog {
            path: paths::text(&self.path),
            inode: self.inode,
            namespace: self.root.namespace().map(|namespace| namespace.id),
            tail: self.tail.saved(),
            format: self.format.map(Into::into),
            session: session.clone(),
            cwd: paths::text(cwd),
            harness: *harness,
            open: open.iter().cloned().collect(),
            aliases: aliases.iter().cloned().collect(),
        })
    }

    /// The harness that opened it last.
    pub fn writer(&self) -> Option<ProcessId> {
        self.context.harness
    }

    /// Whether this process has opened it before.
    pub fn is_written_by(&self, process: ProcessId) -> bool {
        self.is_open() && self.context.harness == Some(process)
    }

    pub fn set_root(&mut self, root: Root) {
        (self.context.files, self.root) = (Arc::new(root.clone()), root);
    }

    pub fn with_file(mut self, file: Reader) -> Self {
        self.tail.mark(&file);
        self.handle = Handle::Open(file);
        self
    }

    /// Whether this log is the file with that path and inode.
    pub fn is(&self, path: &Path, inode: u64) -> bool {
        is_same(self.identity(), (path, inode))
    }

    pub fn identity(&self) -> (&Path, u64) {
        (&self.path, self.inode)
    }

    pub fn stat(&self) -> io::Result<Stat> {
        match &self.handle {
            Handle::Open(file) => file.stat(),
            _ => Ok(self.root.open_inode(&self.path, self.inode)?.0.found()),
        }
    }

    /// Its file and inode, unless its records are known to state their times.
    pub fn untimed(&self) -> Option<(&Reader, u64)> {
        let Handle::Open(file) = &self.handle else { return None };
        let may_be_native = self.format.is_none_or(|it| it == native::NAME);
        (may_be_native && self.context.dating != Dating::Stated).then_some((file, self.inode))
    }

    pub fn is_open(&self) -> bool {
        matches!(self.handle, Handle::Open(_))
    }

    pub fn close(&mut self) {
        if self.is_open() {
            self.handle = Handle::Closed;
        }
    }

    /// Takes note of a harness's open, and gets hold of the file before it can be rotated away.
    pub fn opened(&mut self, open: &LogOpen, harnesses: &[Box<dyn Decoder>]) {
        let first = self.context.harness.replace(open.process).is_none();
        self.path.clone_from(&open.path);
        if open.size < self.tail.start() {
            // The monitor found the file, and may have read on in it, before it heard of this open.
            let file = if let Handle::Open(file) = &self.handle { Some(file) } else { None };
            self.tail.rewind(open.size, file);
        }
        if !self.is_open() {
            // The next read tries again, and reports a failure.
            self.handle = Handle::Closed;
            if let (Ok(()), Handle::Open(file), true) = (self.reopen(), &self.handle, first) {
                self.tail.mark(file);
            }
        }
        if let (Handle::Open(file), None, true) = (&self.handle, self.format, first) {
            self.format = sniff(file, harnesses);
        }
    }

    fn reopen(&mut self) -> io::Result<()> {
        let (file, path) = self.root.open_inode(&self.path, self.inode)?;
        (self.handle, self.path) = (Handle::Open(file), path);
        Ok(())
    }

    /// Reads what is new, and returns how much of `budget` that took.
    pub fn read(
        &mut self,
        harnesses: &[Box<dyn Decoder>],
        clock: Clock,
        budget: usize,
        out: &mut Vec<Input>,
    ) -> usize {
        let ready = if matches!(self.handle, Handle::Closed) { self.reopen() } else { Ok(()) };
        let spent = ready.and_then(|()| {
            let Self {
                path, inode, places, handle: Handle::Open(file), tail, context, format, ..
            } = self
            else {
                return Ok(0);
            };
            let mut note = noting(places, path, *inode, out.len());
            let mut log = Reading { context, clock, out };
            tail.read(file, budget, &mut |line| {
                note(&line, log.out.len());
                take(&line, path, format, harnesses, &mut log);
            })
        });
        spent.unwrap_or_else(|error| {
            // A file system that is only late is asked again by a later read.
            if !is_lost(&error) {
                self.handle = Handle::Lost;
                out.push(unreadable(clock.now, &self.path, &error));
            }
            0
        })
    }

    /// Reads a last line that has no newline, or says that the end was not reached.
    pub fn flush(&mut self, harnesses: &[Box<dyn Decoder>], clock: Clock, out: &mut Vec<Input>) {
        let Self { path, inode, places, handle, tail, context, format, .. } = self;
        if matches!(handle, Handle::Open(file) if tail.has_unread(file)) {
            out.push(news(clock.now, path, None, "too much was left to read; the rest is skipped"));
        } else {
            let mut note = noting(places, path, *inode, out.len());
            let mut log = Reading { context, clock, out };
            tail.flush(&mut |line| {
                note(&line, log.out.len());
                take(&line, path, format, harnesses, &mut log);
            });
        }
    }

    pub fn notes(&mut self) -> &mut Notes {
        &mut self.context.notes
    }

    pub fn held(&self) -> usize {
        self.tail.held()
    }

    pub fn drop_line(&mut self, now: Time) -> Input {
        let line = Some(self.tail.drop_line());
        news(now, &self.path, line, "too many logs end in a long half line; this one is skipped")
    }

    pub fn abandon(self, now: Time) -> Input {
        news(now, &self.path, None, "there are too many logs; this idle one is no longer followed")
    }
}

/// Whether two paths, each with its inode, are one log. It may have been renamed within its folder.
pub fn is_same(one: (&Path, u64), other: (&Path, u64)) -> bool {
    one.1 == other.1 && one.0.parent() == other.0.parent()
}

/// Takes each line, with the number of inputs so far, and notes where those from `first` on came from.
fn noting<'a>(
    places: &'a mut Vec<Place>,
    path: &'a Path,
    inode: u64,
    mut first: usize,
) -> impl FnMut(&Line, usize) + 'a {
    move |line, count| {
        if let Line::End(end) = *line
            && count > first
        {
            places.push(Place { inputs: first..count, path: path.to_owned(), inode, end });
            first = count;
        }
    }
}

fn author<'a>(record: &Value, harnesses: &'a [Box<dyn Decoder>]) -> Option<&'a dyn Decoder> {
    harnesses.iter().map(AsRef::as_ref).find(|harness| harness.wrote(record))
}

fn sniff(file: &Reader, harnesses: &[Box<dyn Decoder>]) -> Option<&'static str> {
    let head = file.read_at(0, SNIFF).ok()?;
    let lines = head.split(|byte| *byte == b'\n').take(64);
    let mut records = lines.filter_map(|line| json::parse(json::trimmed(line)));
    records.find_map(|record| author(&record, harnesses).map(Decoder::name))
}

fn take(
    line: &Line,
    path: &Path,
    format: &mut Option<&'static str>,
    harnesses: &[Box<dyn Decoder>],
    log: &mut Reading,
) {
    let mut read = |bytes: &[u8], log: &mut Reading| -> Result<(), Problem> {
        let record = json::parse(bytes).ok_or_else(|| json::problem(bytes, "not valid JSON"))?;
        if !record.is_object() {
            return Err("not a JSON object");
        }
        let before = log.out.len();
        let outcome = author(&record, harnesses).map_or(Ok(()), |harness| {
            format.get_or_insert(harness.name());
            log.context.notes.version(harness.name(), harness.version(&record));
            harness.read(&record, log)
        });
        log.context.notes.record(&record, &log.out[before..]);
        outcome
    };
    let (number, outcome) = match *line {
        Line::Header(bytes) => {
            // Only what it says of the session counts: its calls and its faults belong to the past.
            let (context, clock) = (&mut *log.context, log.clock);
            let _ = read(bytes, &mut Reading { context, clock, out: &mut Vec::new() });
            return;
        }
        Line::New(number, bytes) => (number, read(bytes, log)),
        Line::End(_) => return,
        Line::TooLong(number) => (number, Err("longer than 16 MiB")),
    };
    if let Err(problem) = outcome {
        log.out.push(news(log.clock.now, path, Some(number), problem));
    }
}

pub fn news(time: Time, path: &Path, line: Option<u64>, problem: &str) -> Input {
    Input::Log(LogNews { time, file: paths::text(path), line, problem: problem.to_owned() })
}

pub fn unreadable(time: Time, path: &Path, error: &io::Error) -> Input {
    news(time, path, None, &format!("can't be read: {error}"))
}
