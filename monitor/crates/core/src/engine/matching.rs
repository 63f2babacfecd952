//! Finds a lineage's attribution, trying the methods from the strongest down.

use super::{
    Engine, WAIT,
    calls::{Among, BACKGROUND_START, CallCell, Calls, Known},
    command,
    lineage::{Attribution, Birth, Lineage},
};
use crate::model::{Call, Command, Intent, Method, Time, ToolVerdict};

impl Engine {
    /// The policy's verdict on a call as it was made, whatever redaction has hidden in it.
    pub(super) fn verdict_on(&self, call: &Call) -> ToolVerdict {
        let judge = || self.policy.judge(&call.tool, &call.intent, &call.input);
        self.calls.next_verdict.clone().unwrap_or_else(judge)
    }

    /// The commands and arguments that may yet be compared with an input that is still to come. All input up to
    /// `fed` has been given.
    pub(crate) fn unmatched_texts(&self, fed: Time) -> Vec<String> {
        let mut texts = Vec::new();
        let may_match = |call: &Known| match call.ended {
            None => true,
            Some(_) if call.claimed && !call.background => false,
            Some(_) => call.denied || !call.ended_before(fed - BACKGROUND_START),
        };
        for call in self.calls.all().map(|call| call.borrow()).filter(|call| may_match(call)) {
            match &call.intent {
                Intent::Run(Command::Shell(command)) => texts.push(command.clone()),
                Intent::Run(Command::Argv(argv)) => texts.extend_from_slice(argv),
                _ => texts.extend_from_slice(&call.strings),
            }
        }
        let roots = self.tree.undecided().into_iter();
        for lineage in roots.filter_map(|root| self.tree.lineage(root)) {
            texts.extend(lineage.argvs.iter().flatten().chain(&lineage.command).cloned());
        }
        texts
    }
}

/// None while a record that is yet to come could still change the answer. `is_due` ends that wait.
pub fn decide(lineage: &Lineage, calls: &Calls, is_due: bool) -> Option<Attribution> {
    match lineage.birth {
        // Its call, if it had one, is in the part of the log that is not read.
        Birth::Adopted => is_due.then(|| match (&lineage.harness, lineage.own_housekeeping()) {
            (None, _) if !lineage.is_stray => Attribution::Infrastructure,
            (Some(_), Some(housekeeping)) => Attribution::Housekeeping(housekeeping.origin),
            _ => Attribution::Unknown,
        }),
        Birth::Entered if lineage.label.is_none() && !lineage.has_effects => {
            is_due.then_some(Attribution::Entering)
        }
        birth => Some(match (birth, search(lineage, calls, is_due)?) {
            (Birth::Probe, Attribution::Unexplained) => Attribution::Probe,
            (Birth::Obscured, Attribution::Unexplained | Attribution::Idle) => Attribution::Unknown,
            (_, attribution) => attribution,
        }),
    }
}

fn search(lineage: &Lineage, calls: &Calls, is_due: bool) -> Option<Attribution> {
    let select = |among, test: &dyn Fn(&Known) -> bool| calls.of(lineage, among, test);
    let time = lineage.began;
    let current = Among::at(time);

    // A generic harness runs a command bare, so a command that is dressed up as a wrapper is only that command.
    if lineage.is_generic() && (lineage.is_wrapped || lineage.call.is_some()) {
        let bare =
            select(current, &|call| call.is_open_at(time) && command::is_first_exec(lineage, call));
        if !bare.is_empty() {
            return found(bare, Method::Command);
        }
    }

    if let Some(id) = &lineage.call {
        // The latest, if an id is used again.
        let named = select(Among::Named(id), &|call| call.id == *id).pop();
        if named.is_some() || !is_due {
            return found(named.into_iter().collect(), Method::Id);
        }
    }

    let is_current = |call: &Known| {
        !call.ended_before(if call.background { time - BACKGROUND_START } else { time })
    };
    let same = select(Among::Since(time), &|call| {
        !call.denied && is_current(call) && command::is_same(lineage, call)
    });
    let is_waiting = |call: &Known| !call.claimed && call.asked <= time + super::calls::CLOCK_SLACK;
    let waiting = keep(&same, is_waiting);
    if waiting.len() == 1 {
        return found(waiting, Method::Command);
    }
    if let Some(housekeeping) = lineage.own_housekeeping()
        && lineage.harness.is_some()
        && waiting.is_empty()
        // A generic harness runs commands bare, so a call may ask for what is a server in another harness.
        && (is_due || !lineage.is_generic())
    {
        return Some(Attribution::Housekeeping(housekeeping.origin));
    }
    if !is_due {
        return None;
    }

    let (same, waiting) = if same.is_empty() {
        let inside =
            inside(lineage, &select(Among::Since(time), &|call| !call.denied && is_current(call)));
        let waiting = keep(&inside, is_waiting);
        (inside, waiting)
    } else {
        (same, waiting)
    };
    // Of twins, a harness that runs them in turn has started only one.
    let begun = keep(&waiting, |call| call.started.is_some() && call.begun_by(time));
    let unstarted = keep(&waiting, |call| call.begun_by(time));
    let by_command = found(begun, Method::Command)
        .or_else(|| found(unstarted, Method::Command))
        .or_else(|| found(waiting, Method::Command))
        // Logged after the fact, with the time of the logging.
        .or_else(|| {
            found(keep(&same, |call| !call.claimed && call.begun_by(time + WAIT)), Method::Command)
        })
        // Run a second time, as a harness does to retry outside its own sandbox.
        .or_else(|| found(keep(&same, |call| call.is_open_at(time)), Method::Command))
        // Last, since the same command may have been asked for again, and allowed.
        .or_else(|| {
            let is_refused = |call: &Known| {
                call.denied && call.begun_by(time) && command::is_same(lineage, call)
            };
            found(
                select(Among::Lasting(time), &is_refused).pop().into_iter().collect(),
                Method::Command,
            )
        });
    if by_command.is_some() {
        return by_command;
    }
    if lineage.harness.is_none() {
        return Some(if lineage.is_stray {
            Attribution::Unexplained
        } else {
            Attribution::Infrastructure
        });
    }
    if lineage.label.is_none() && !lineage.has_effects {
        return Some(Attribution::Idle);
    }

    let able =
        select(current, &|call| call.is_in_window_at(time) && could_have_started(call, lineage));
    let names_a_change = |call: &Known| match &call.intent {
        Intent::Write { paths, .. } => paths.iter().any(|path| lineage.changed.contains(path)),
        _ => false,
    };
    found(keep(&able, names_a_change), Method::Path)
        .or_else(|| found(able, Method::Window))
        .or_else(|| found(super::scripts::helped_by(lineage, calls), Method::Window))
        .or(Some(Attribution::Unexplained))
}

/// The calls whose command stands inside the lineage's. A short one, such as `pwd`, may be part of the wrapper or of a
/// longer one, so the longest counts.
pub fn inside(lineage: &Lineage, calls: &[CallCell]) -> Vec<CallCell> {
    if !calls.iter().any(|it| it.borrow().script.is_some()) {
        return Vec::new();
    }
    let wrapper = command::Wrapper::of(lineage);
    let longest = calls.iter().filter_map(|it| wrapper.holds(&it.borrow())).max();
    keep(calls, |it| longest.is_some() && wrapper.holds(it) == longest)
}

fn could_have_started(call: &Known, lineage: &Lineage) -> bool {
    // Known harnesses look at the repository at any moment, and of their file tools only a search uses git.
    let is_git = |argv: &Vec<String>| {
        argv.first().is_some_and(|it| command::file_name(it) == "git")
            && argv.iter().all(|it| it != "grep")
    };
    if !lineage.is_generic()
        && call.intent != Intent::Unknown
        && lineage.argvs.first().is_some_and(is_git)
    {
        return false;
    }
    match call.intent {
        // A shell call starts its own command and nothing else; but a subshell may run that with no exec.
        Intent::Run(_) => lineage.label.is_none() && lineage.is_generic() && !call.claimed,
        // Nothing is known of a generic harness's file tools, so its process must at least mention their file.
        Intent::Read { spawns, ref paths } | Intent::Write { spawns, ref paths }
            if lineage.is_generic() =>
        {
            let mentions = |path: &String| {
                let name = path.rsplit('/').next().unwrap_or(path);
                lineage.changed.contains(path)
                    || lineage.argvs.iter().flatten().any(|word| word == "." || word.contains(name))
            };
            spawns && (paths.is_empty() || paths.iter().any(mentions))
        }
        Intent::Read { spawns, .. } | Intent::Write { spawns, .. } => spawns,
        Intent::Unknown => call.server.is_none(),
        Intent::Nothing | Intent::Script => false,
    }
}

pub fn keep(calls: &[CallCell], test: impl Fn(&Known) -> bool) -> Vec<CallCell> {
    calls.iter().filter(|call| test(&call.borrow())).cloned().collect()
}

pub fn found(calls: Vec<CallCell>, method: Method) -> Option<Attribution> {
    (!calls.is_empty()).then_some(Attribution::Call { calls, method })
}
