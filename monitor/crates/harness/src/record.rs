//! Making calls and results out of a log's records, the same way for every harness.

use std::{
    borrow::Cow,
    collections::VecDeque,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    time::Duration,
};

use sandwatch_core::model::{
    Call, CallId, CallResult, Command, Input, Intent, KeyPlace, ProcessId, SessionId, Status,
    Steps, Time, Turn, Via, file_view::FileView, text,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    decoder::{Format, Problem},
    json::{self, CUT, MAX_COMMAND, VALUE_COST},
    paths,
};

const MAX_NAME: usize = 1024;
const MAX_PATH: usize = 4096;
/// How many of one call's paths are kept, and how many bytes of them.
const MAX_PATHS: usize = 1024;
const MAX_PATH_BYTES: usize = 256 << 10;
/// How many of one call's paths are looked up on disk.
const MAX_RESOLVED: usize = 256;
/// How many of one log's open calls are remembered.
const MAX_OPEN_CALLS: usize = 256;

/// Turns a log's wall-clock times into the monitor's steady time.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Time,
    pub steps: Steps,
}

impl Clock {
    /// For records that have no time, or one that is steady already.
    pub fn at(now: Time) -> Self {
        Self { now, steps: Steps::default() }
    }

    /// A record's time, or else now.
    pub fn read(self, time: &Value) -> Time {
        self.steady(span(time).map(|(earliest, _)| earliest))
    }

    fn steady(self, wall: Option<Time>) -> Time {
        wall.map_or(self.now, |wall| self.steps.steady(wall, self.now).min(self.now))
    }
}

/// The earliest and latest moment that RFC 3339 text, Unix seconds or Unix milliseconds can stand for.
fn span(time: &Value) -> Option<(Time, Time)> {
    let text = match time {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    let (whole, rest) = text.split_once('.').unwrap_or((&text, ""));
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    // The time's precision in microseconds, if its unit is 10^`places` microseconds.
    let step = |places: usize| (digits..places).fold(1, |step, _| step * 10);
    let (earliest, step) = if let Some(time) = Time::parse(&text) {
        (time, step(6))
    } else {
        let whole = whole.parse::<u64>().ok().filter(|_| digits == rest.len())?;
        // As seconds the second range starts in the year 5138, and as milliseconds it starts in 1973.
        let (unit, places) = match whole {
            0..100_000_000_000 => (1_000_000, 6),
            100_000_000_000..100_000_000_000_000 => (1000, 3),
            _ => return None,
        };
        let fraction = rest[..digits.min(places)].parse::<u64>().unwrap_or(0) * step(places);
        (Time(0) + Duration::from_micros(whole * unit + fraction), step(places))
    };
    Some((earliest, earliest + Duration::from_micros(step)))
}

/// Whether a record's time is absent or can be read.
pub(crate) fn is_time(time: &Value) -> bool {
    time.is_null() || span(time).is_some()
}

/// Where the times of a log's records come from. A later variant is never given up for an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dating {
    #[default]
    Unknown,
    Stated,
    ByReading,
}

impl Dating {
    pub fn note(&mut self, time: &Value) {
        *self = (*self).max(if span(time).is_some() { Self::Stated } else { Self::ByReading });
    }
}

/// An id or a tool's name: text or a number, of a sane length.
pub fn name(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if (1..=MAX_NAME).contains(&text.len()) => Some(json::text(text)),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// The number after the last `label`. A command's own output comes before what the harness adds.
pub(crate) fn number_after(text: &str, label: &str) -> Option<u64> {
    text.rsplit_once(label)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

pub(crate) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

/// A shell string or an argv array.
pub fn command(value: &Value) -> Option<Command> {
    match value {
        Value::String(text) if text.len() > MAX_COMMAND => {
            Some(Command::Cut { cut: json::head(text, MAX_COMMAND) })
        }
        Value::String(text) => Some(Command::Shell(json::text(text))),
        Value::Array(words) if !words.is_empty() => {
            let words = words.iter().map(|word| match word {
                Value::Number(number) => Some(Cow::Owned(number.to_string())),
                word => word.as_str().map(Cow::Borrowed),
            });
            let words = words.collect::<Option<Vec<_>>>()?;
            let size: usize = words.iter().map(|word| word.len() + VALUE_COST).sum();
            Some(if size > MAX_COMMAND {
                cut_argv(&words)
            } else {
                Command::Argv(words.iter().map(|word| json::text(word)).collect())
            })
        }
        _ => None,
    }
}

/// The intent of a call that runs this [`command`].
pub(crate) fn run(value: &Value) -> Intent {
    command(value).map_or(Intent::Unknown, Intent::Run)
}

/// The first words, quoted, so that redaction still finds each one whole.
fn cut_argv(words: &[Cow<str>]) -> Command {
    let mut cut = String::new();
    for word in words.iter().take_while(|word| word.len() <= MAX_COMMAND) {
        let word = json::text(word);
        match shlex::try_quote(&word) {
            Ok(word) if cut.len() + word.len() < MAX_COMMAND => cut.extend([&word, " "]),
            _ => break,
        }
    }
    Command::Cut { cut: cut + CUT }
}

/// What a log has said so far that its later records rely on. A checkpoint holds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Context {
    /// The session of records that name none. It is the log's file name until a record sets it.
    pub session: SessionId,
    /// What relative paths start from.
    #[serde(with = "text::path")]
    pub cwd: PathBuf,
    pub harness: Option<ProcessId>,
    /// Each call that has no result yet, and whether it runs a command.
    pub open: VecDeque<(CallId, bool)>,
    /// Each script that outlasted its call's output, under the other names that the log has for it. Newest first.
    pub aliases: VecDeque<(String, CallId)>,
    #[serde(skip)]
    pub dating: Dating,
}

impl Context {
    pub fn new(session: SessionId, cwd: &Path) -> Self {
        let (open, aliases, dating) = Default::default();
        Self { session, cwd: cwd.to_owned(), harness: None, open, aliases, dating }
    }
}

/// A call as a decoder finds it in a record.
pub struct Asked<'a> {
    pub id: &'a Value,
    pub time: &'a Value,
    pub tool: &'a Value,
    pub input: &'a Value,
    /// The field of `input` that holds a command, which gets more room than the others.
    pub command_field: &'a str,
    pub intent: Intent,
    pub started: bool,
    pub background: bool,
}

impl<'a> Asked<'a> {
    /// A call in the foreground that has yet to start.
    pub fn new(
        id: &'a Value,
        time: &'a Value,
        tool: &'a Value,
        input: &'a Value,
        intent: Intent,
    ) -> Self {
        let (command_field, started, background) = ("command", false, false);
        Self { id, time, tool, input, command_field, intent, started, background }
    }
}

/// One log while a record of it is read.
pub struct Reading<'a> {
    pub context: &'a mut Context,
    pub files: &'a dyn FileView,
    pub via: Via,
    pub clock: Clock,
    pub out: &'a mut Vec<Input>,
}

impl Reading<'_> {
    /// Takes up the session and folder that a record names, if it does.
    pub fn enter(&mut self, session: &Value, cwd: &Value) {
        if let Some(session) = name(session) {
            self.context.session = session.as_str().into();
        }
        if let Some(cwd) = cwd.as_str().filter(|cwd| cwd.starts_with('/') && cwd.len() <= MAX_PATH)
        {
            self.context.cwd = path(cwd);
        }
    }

    pub fn session(&self) -> SessionId {
        self.context.session.clone()
    }

    /// Whether the call with this id runs a command, if it is open.
    pub(crate) fn open_call_runs(&self, id: &Value) -> Option<bool> {
        let id = name(id)?;
        self.context.open.iter().find(|(open, _)| open.as_str() == id).map(|(_, runs)| *runs)
    }

    pub fn alias(&mut self, alias: String, id: CallId) {
        self.context.aliases.push_front((alias, id));
        self.context.aliases.truncate(MAX_OPEN_CALLS);
    }

    /// The call that has this other name, which is then forgotten.
    pub(crate) fn take_alias(&mut self, alias: &str) -> Option<CallId> {
        let at = self.context.aliases.iter().position(|(other, _)| other == alias)?;
        self.context.aliases.remove(at).map(|(_, id)| id)
    }

    pub fn call(&mut self, session: SessionId, asked: Asked) -> Result<(), Problem> {
        let id = CallId::from(name(asked.id).ok_or("a call has no usable id")?.as_str());
        let tool = name(asked.tool).ok_or("a call names no tool")?;
        let open = &mut self.context.open;
        open.retain(|(other, _)| *other != id);
        open.push_front((id.clone(), matches!(asked.intent, Intent::Run(_))));
        open.truncate(MAX_OPEN_CALLS);
        let (time, via) = (self.clock.read(asked.time), self.via);
        let turn = Turn { time, session: Some(session.clone()), call: Some(id.clone()), via };
        self.out.push(Input::Call(Call {
            via,
            id,
            session,
            time,
            started: asked.started,
            tool,
            input: json::shown(asked.input, asked.command_field),
            intent: asked.intent,
            background: asked.background,
            harness: self.context.harness,
        }));
        self.out.extend(super::conversation::of_call(turn, KeyPlace::Call, asked.input));
        Ok(())
    }

    /// Reports in what order a command was started, if its output says so.
    pub(crate) fn started_as(&mut self, id: &Value, format: &dyn Format, output: &Value) {
        let number = self.open_call_runs(id).or((self.via == Via::Gateway).then_some(true));
        let number =
            number.filter(|runs| *runs).and_then(|_| format.start_number(&output.to_string()));
        if let Some((id, number)) = name(id).zip(number) {
            self.out.push(Input::StartNumber { id: id.as_str().into(), via: self.via, number });
        }
    }

    /// Reports the result of a call in the current session.
    pub(crate) fn end(
        &mut self,
        id: &Value,
        time: &Value,
        status: Status,
        background: bool,
    ) -> Result<(), Problem> {
        self.result(Some(self.session()), id, time, status, background)
    }

    pub fn result(
        &mut self,
        session: Option<SessionId>,
        id: &Value,
        time: &Value,
        status: Status,
        background: bool,
    ) -> Result<(), Problem> {
        let id = CallId::from(name(id).ok_or("a result has no usable id")?.as_str());
        self.context.open.retain(|(other, _)| *other != id);
        let (time, via) = (self.clock.steady(span(time).map(|(_, latest)| latest)), self.via);
        self.out.push(Input::Result(CallResult { id, session, time, status, background, via }));
        Ok(())
    }

    /// Each path made absolute, and again with symlinks resolved where that differs, as the kernel reports it.
    /// A mark that matches no file stands for those that find no room.
    pub fn paths(&self, given: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<String> {
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for (index, given) in given.into_iter().enumerate() {
            let absolute = self.context.cwd.join(given);
            let normal = paths::normalise(&absolute);
            bytes += normal.as_os_str().len();
            if index == MAX_PATHS || bytes > MAX_PATH_BYTES {
                paths.push(CUT.to_owned());
                break;
            }
            paths.push(paths::text(&normal));
            if index < MAX_RESOLVED && absolute.as_os_str().len() <= MAX_PATH {
                let resolved = paths::resolve(self.files, &absolute);
                paths.extend((resolved != normal).then(|| paths::text(&resolved)));
            }
        }
        paths
    }
}

/// The path in a parsed string.
pub fn path(string: &str) -> PathBuf {
    OsString::from_vec(json::bytes(string)).into()
}
