//! What a person is told about a held call, besides the call itself.

use std::{
    collections::{BTreeSet, VecDeque},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use sandwatch_core::{
    model::{
        Call, Command, Detail, Event, Input, Intent, Origin, SessionId, Time, Verdict,
        text::printable,
    },
    redact::Redactor,
};
use sandwatch_history::store::{Archive, Filter};

use super::holds::Question;

pub const UNREAD: &str = "the history could not be read in time";
const MOST_SESSIONS: usize = 16;
/// Of each kind of thing touched.
const MOST_KEPT: usize = 256;
const MOST_NAMED: usize = 5;
const MOST_EARLIER_CALLS: usize = 50;
const MOST_SUBJECT: usize = 4096;

/// What some calls have done.
#[derive(Default)]
struct Tally {
    calls: u64,
    programs: BTreeSet<String>,
    changed: BTreeSet<String>,
    read: BTreeSet<String>,
    reached: BTreeSet<String>,
    refused: BTreeSet<String>,
}

/// Libraries and the like, which every program reads.
fn is_system(path: &str) -> bool {
    ["/usr/", "/lib", "/proc/", "/sys/", "/dev/", "/etc/ld.so"]
        .iter()
        .any(|it| path.starts_with(it))
}

impl Tally {
    fn add(&mut self, event: &Event) {
        let is_denied = event.detail.verdict() == Some(Verdict::Denied);
        let (kept, name) = match &event.detail {
            Detail::Call { .. } => return self.calls += 1,
            _ if event.plumbing => return,
            Detail::Exec(_) => (&mut self.programs, event.exe.as_deref().unwrap_or("").to_owned()),
            Detail::File(file) if is_denied => (&mut self.refused, file.path.clone()),
            Detail::File(file) if file.is_change() => (&mut self.changed, file.path.clone()),
            Detail::File(file) if file.kind.is_none() && !is_system(&file.path) => {
                (&mut self.read, file.path.clone())
            }
            Detail::Connect(it) if is_denied => (&mut self.refused, it.peer()),
            Detail::Connect(it) if it.port.is_some() && it.local.is_none() && !it.inbound => {
                (&mut self.reached, it.peer())
            }
            Detail::Dns(it) if is_denied && !it.incidental => {
                (&mut self.refused, it.domain.clone())
            }
            _ => return,
        };
        if kept.len() < MOST_KEPT {
            kept.insert(printable(&name, 120));
        }
    }

    fn describe(&self) -> String {
        let mut parts =
            vec![format!("{} call{}", self.calls, if self.calls == 1 { "" } else { "s" })];
        for (verb, names) in [
            ("reached", &self.reached),
            ("was refused", &self.refused),
            ("changed", &self.changed),
            ("read", &self.read),
            ("ran", &self.programs),
        ] {
            let named: Vec<_> = names.iter().take(MOST_NAMED).map(String::as_str).collect();
            let more = match names.len() - named.len() {
                0 => String::new(),
                more if names.len() == MOST_KEPT => format!(" and at least {more} more"),
                more => format!(" and {more} more"),
            };
            parts.extend((!named.is_empty()).then(|| format!("{verb} {}{more}", named.join(", "))));
        }
        parts.join("; ")
    }
}

/// What the calls of a sandbox's latest sessions have done.
#[derive(Default)]
pub struct Touched(VecDeque<(SessionId, Tally)>);

impl Touched {
    pub fn note(&mut self, event: &Event) {
        let (Some(session), Some(Origin::Call)) = (&event.session, event.origin) else { return };
        let at = self.0.iter().position(|(it, _)| it == session).unwrap_or_else(|| {
            self.0.push_front((session.clone(), Tally::default()));
            self.0.truncate(MOST_SESSIONS);
            0
        });
        self.0[at].1.add(event);
    }

    pub fn of(&self, session: &SessionId) -> String {
        let found = self.0.iter().find(|(it, _)| it == session);
        found.map_or_else(|| "nothing is known".into(), |(_, tally)| tally.describe())
    }
}

/// A search of the history, in a thread of its own.
pub struct Lookup {
    pub found: Receiver<String>,
    pub due: Time,
}

impl Lookup {
    pub fn start(store: Option<PathBuf>, sandbox: &str, call: &Call, due: Time) -> Self {
        let (sender, found) = mpsc::channel();
        let (sandbox, tool, program) = (sandbox.to_owned(), call.tool.clone(), program(call));
        // If it can't start, the channel closes.
        let _ = thread::Builder::new().name("facts".into()).spawn(move || {
            let found = store.map_or_else(
                || Ok("no history is kept".into()),
                |dir| earlier(&dir, &sandbox, &tool, program.as_deref()),
            );
            let _ = sender.send(found.unwrap_or_else(|_| "the history can't be read".into()));
        });
        Self { found, due }
    }
}

/// All that a shell has ever run says little, so commands are compared by their first word.
fn program(call: &Call) -> Option<String> {
    matches!(call.intent, Intent::Run(_)).then(|| first_word(&call.input)).flatten()
}

fn first_word(input: &serde_json::Value) -> Option<String> {
    let command = input.get("command").or_else(|| input.get("cmd"))?;
    let text = command.as_str().or_else(|| command[0].as_str())?;
    text.split_whitespace().next().map(str::to_owned)
}

fn earlier(dir: &Path, sandbox: &str, tool: &str, program: Option<&str>) -> Result<String> {
    let deadline = Instant::now() + Duration::from_secs(2);
    let archive = Archive::open(dir)?;
    let (mut tally, mut left) = (Tally::default(), MOST_EARLIER_CALLS);
    let only_calls = Filter { only_calls: true, ..Filter::default() };
    let is_late = || Instant::now() >= deadline;
    for session in archive.sessions()?.iter().rev().filter(|it| it.sandbox.id != sandbox) {
        if left == 0 || is_late() {
            break;
        }
        let is_alike = |event: &Event| {
            matches!(&event.detail, Detail::Call { input }
                if program.is_none() || first_word(input).as_deref() == program)
        };
        let calls = archive.events(session, &only_calls)?.take_while(|_| !is_late()).flatten();
        let calls = calls.filter(is_alike).filter_map(|it| it.call).filter(|it| *it.tool == *tool);
        for call in calls.take(left).collect::<Vec<_>>() {
            left -= 1;
            let filter = Filter { call: Some(call.id), ..Filter::default() };
            for event in archive.events(session, &filter)?.take_while(|_| !is_late()) {
                tally.add(&event?);
            }
        }
    }
    let which = if program.is_some() { "with the same first word" } else { "of this tool" };
    Ok(match (tally.calls, is_late()) {
        (0, true) => UNREAD.into(),
        (0, false) => format!("no call {which} is on record"),
        (_, false) => format!("{which}, {}", tally.describe()),
        (_, true) => format!("{which}, as far as could be read in time, {}", tally.describe()),
    })
}

/// The call as records may show it, and whether that leaves anything out.
pub fn subject(question: &Question, redactor: &Redactor) -> (String, bool) {
    let text = |call: &Call| match &call.intent {
        Intent::Run(Command::Shell(command) | Command::Cut { cut: command }) => command.clone(),
        _ => call.input.to_string(),
    };
    let whole = Call { input: question.whole.clone(), ..question.call.clone() };
    let exact = text(&whole);
    let mut input = Input::Call(whole);
    redactor.input(&mut input);
    let mut shown = if let Input::Call(call) = &input { text(call) } else { String::new() };
    shown.truncate(shown.floor_char_boundary(MOST_SUBJECT));
    let partial = shown != exact;
    (shown, partial)
}

/// Not on a terminal that is in raw mode, which the command is drawing on. In a thread, since one whose output is
/// stopped would stop the monitor.
pub fn tell_stderr(id: &str, tool: &str) {
    // SAFETY: a termios of zeroes is valid, and `tcgetattr` writes only to it.
    let is_drawn_on = unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        libc::tcgetattr(libc::STDERR_FILENO, &raw mut modes) == 0
            && modes.c_lflag & libc::ICANON == 0
    };
    if is_drawn_on {
        return;
    }
    let tool = printable(tool, 80);
    let line = format!(
        "sandwatch: a call of {tool} waits for approval as {id}; see it with `sudo sandwatch approve`\n"
    );
    let _ = thread::Builder::new().spawn(move || io::stderr().write_all(line.as_bytes()));
}
