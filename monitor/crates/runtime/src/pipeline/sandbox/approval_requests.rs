//! The work outside the core for a call that waits for approval: searching the history, and telling the user.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use sandwatch_core::{
    approvals::activity::{Activity, HISTORY_TOO_SLOW, first_word},
    model::{Detail, Event, text::printable},
    state::Step,
};
use sandwatch_history::store::{Archive, Filter};

const BELL: &str = "\x07";
const MAX_EARLIER_CALLS: usize = 50;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

/// The searches for earlier runs, each with the id of its request, and its thread, if that could start.
#[derive(Default)]
pub struct Searches(Vec<(String, Option<JoinHandle<String>>)>);

impl Searches {
    /// `history` is the store's folder. The sessions of `sandbox` itself are left out.
    pub fn start(
        &mut self,
        request: String,
        history: Option<PathBuf>,
        sandbox: String,
        tool: String,
        program: Option<String>,
    ) {
        let search = thread::Builder::new().name("earlier runs".into()).spawn(move || {
            let Some(dir) = history else { return "no history is kept".into() };
            let found = earlier(&dir, &sandbox, &tool, program.as_deref());
            found.unwrap_or_else(|_| "the history can't be read".into())
        });
        self.0.push((request, search.ok()));
    }

    pub fn finished(&mut self) -> Vec<Step> {
        let done = self.0.extract_if(.., |(_, it)| it.as_ref().is_none_or(JoinHandle::is_finished));
        let steps = done.map(|(request, search)| {
            let summary = search.and_then(|it| it.join().ok());
            Step::EarlierRuns { request, summary: summary.unwrap_or(HISTORY_TOO_SLOW.into()) }
        });
        steps.collect()
    }
}

fn earlier(dir: &Path, sandbox: &str, tool: &str, program: Option<&str>) -> Result<String> {
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let archive = Archive::open(dir)?;
    let (mut activity, mut left) = (Activity::default(), MAX_EARLIER_CALLS);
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
                activity.add(&event?);
            }
        }
    }
    let which = if program.is_some() { "with the same first word" } else { "of this tool" };
    Ok(match (activity.calls, is_late()) {
        (0, true) => HISTORY_TOO_SLOW.into(),
        (0, false) => format!("no call {which} is on record"),
        (_, false) => format!("{which}, {}", activity.describe()),
        (_, true) => format!("{which}, as far as could be read in time, {}", activity.describe()),
    })
}

/// Rings the terminal for a call that waits, and prints that unless the command is drawing there. That takes a thread,
/// since a terminal that is stopped would stop the monitor.
pub fn notify(id: &str, tool: &str) {
    // SAFETY: a termios of zeroes is valid, and `tcgetattr` writes only to it.
    let local_modes = unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        (libc::tcgetattr(libc::STDERR_FILENO, &raw mut modes) == 0).then_some(modes.c_lflag)
    };
    let tool = printable(tool, 80);
    let line = format!(
        "sandwatch: a call of {tool} waits for approval as {id}; see it with `sudo sandwatch approve`\n"
    );
    let text = match local_modes {
        None => line,
        Some(modes) if modes & libc::ICANON == 0 => BELL.into(),
        Some(_) => line + BELL,
    };
    let _ = thread::Builder::new().spawn(move || io::stderr().write_all(text.as_bytes()));
}
