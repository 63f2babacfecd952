//! One log that is being followed.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use sandwatch_core::model::{CallId, Input, LogNews, ProcessId, SessionId, Time};
use sandwatch_harness::{
    Decoder, Problem, json, native, paths,
    record::{Clock, Context, Dating, Reading},
};
use sandwatch_linux::files::{Reader, Root, Stat, is_lost};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    LogOpen,
    guard::Place,
    tail::{Each, Line, Tail},
};

/// How much of a log's beginning is searched for a record that tells its format.
const SNIFF: usize = 256 << 10;

pub struct Log {
    root: Root,
    path: PathBuf,
    inode: u64,
    /// None while the log is closed.
    file: Option<Reader>,
    /// It could not be read, which has been reported.
    is_lost: bool,
    pub tail: Tail,
    pub context: Context,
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
        let (path, cwd) = (paths::path(&self.path), paths::path(&self.cwd));
        let mut log = Log::new(&path, self.inode, 0, &cwd, root);
        (log.context.session, log.context.harness) = (self.session, self.harness);
        (log.context.open, log.context.aliases) = (self.open.into(), self.aliases.into());
        Log { tail: self.tail, format: self.format.as_deref().and_then(known), active: 1, ..log }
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
        (!self.is_lost).then(|| SavedLog {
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

    pub fn set_root(&mut self, root: Root) {
        (self.context.files, self.root) = (Arc::new(root.clone()), root);
    }

    pub fn with_file(mut self, file: Reader) -> Self {
        self.tail.mark(&file);
        self.file = Some(file);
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

    pub fn close(&mut self) {
        self.file = None;
    }

    /// Takes note of a harness's open, and gets hold of the file before it can be rotated away.
    pub fn opened(&mut self, open: &LogOpen, harnesses: &[Box<dyn Decoder>]) {
        let first = self.context.harness.replace(open.process).is_none();
        self.path.clone_from(&open.path);
        if open.size < self.tail.start() {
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
    pub fn read(
        &mut self,
        harnesses: &[Box<dyn Decoder>],
        clock: Clock,
        budget: usize,
        out: &mut Vec<Input>,
    ) -> usize {
        let ready = if self.is_open() || self.is_lost { Ok(()) } else { self.reopen() };
        let spent = ready.and_then(|()| {
            self.decode(harnesses, clock, out, |tail, file, each| {
                file.map_or(Ok(0), |file| tail.read(file, budget, each))
            })
        });
        spent.unwrap_or_else(|error| {
            // A file system that is only late is asked again by a later read.
            if !is_lost(&error) {
                (self.file, self.is_lost) = (None, true);
                out.push(unreadable(clock.now, &self.path, &error));
            }
            0
        })
    }

    /// Reads a last line that has no newline, or says that the end was not reached.
    pub fn flush(&mut self, harnesses: &[Box<dyn Decoder>], clock: Clock, out: &mut Vec<Input>) {
        if self.file.as_ref().is_some_and(|file| self.tail.has_unread(file)) {
            let problem = "too much was left to read; the rest is skipped";
            out.push(news(clock.now, &self.path, None, problem));
        } else {
            self.decode(harnesses, clock, out, |tail, _, each| tail.flush(each));
        }
    }

    /// Decodes the lines that `source` gives, and notes where each input came from.
    fn decode<T>(
        &mut self,
        harnesses: &[Box<dyn Decoder>],
        clock: Clock,
        out: &mut Vec<Input>,
        source: impl FnOnce(&mut Tail, Option<&Reader>, Each) -> T,
    ) -> T {
        let Self { path, inode, places, file, tail, context, format, .. } = self;
        let mut first = out.len();
        let mut read = |bytes: &[u8], out: &mut Vec<Input>| {
            read_record(bytes, format, harnesses, &mut Reading { context, clock, out })
        };
        source(tail, file.as_ref(), &mut |line| match line {
            // Only what it says of the session counts: its calls and its faults belong to the past.
            Line::Header(bytes) => _ = read(bytes, &mut Vec::new()),
            Line::New(number, bytes) => {
                let problem = bytes.and_then(|bytes| read(bytes, out)).err();
                out.extend(problem.map(|it| news(clock.now, path, Some(number), it)));
            }
            Line::End(end) if out.len() > first => {
                places.push(Place {
                    inputs: first..out.len(),
                    path: path.clone(),
                    inode: *inode,
                    end,
                });
                first = out.len();
            }
            Line::End(_) => {}
        })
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

fn author<'a>(record: &Value, harnesses: &'a [Box<dyn Decoder>]) -> Option<&'a dyn Decoder> {
    harnesses.iter().map(AsRef::as_ref).find(|harness| harness.wrote(record))
}

fn sniff(file: &Reader, harnesses: &[Box<dyn Decoder>]) -> Option<&'static str> {
    let head = file.read_at(0, SNIFF).ok()?;
    let lines = head.split(|byte| *byte == b'\n').take(64);
    let mut records = lines.filter_map(|line| json::parse(json::trimmed(line)));
    records.find_map(|record| author(&record, harnesses).map(Decoder::name))
}

fn read_record(
    bytes: &[u8],
    format: &mut Option<&'static str>,
    harnesses: &[Box<dyn Decoder>],
    log: &mut Reading,
) -> Result<(), Problem> {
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
}

pub fn news(time: Time, path: &Path, line: Option<u64>, problem: &str) -> Input {
    Input::Log(LogNews { time, file: paths::text(path), line, problem: problem.to_owned() })
}

pub fn unreadable(time: Time, path: &Path, error: &io::Error) -> Input {
    news(time, path, None, &format!("can't be read: {error}"))
}
