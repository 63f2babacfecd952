//! Folds one sandbox's events and alerts into a survey.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use sandwatch_core::{
    engine::MAX_PER_RULE,
    model::{
        Alert, ApprovalState, CallId, Detail, Event, Exec, FileAccess, FileOp, Intent, Method,
        Origin, Proto, Rule, SandboxInfo, SessionId, Severity, Status, Verdict, text::printable,
    },
    policy::Restrictions,
};
use serde_json::Value;

use super::{Actions, Call, Room, Sandbox, Survey, commands, peers::Peer, places};
use crate::store::calls_of;

/// How many ancestors of a connecting process are searched for the call's command.
const GENERATIONS: usize = 8;
const MAX_RUNNERS: usize = 16;
const MAX_PROCESSES: usize = 1 << 16;

/// Takes a sandbox's events, and its alerts in any order with them.
pub struct Visit<'a> {
    survey: &'a mut Survey,
    name: String,
    sandbox: Sandbox,
    /// Indexes into the sandbox's calls.
    calls: HashMap<(Option<SessionId>, CallId), usize>,
    /// Each running process's parent and first words.
    processes: HashMap<u32, (u32, Arc<[String]>)>,
    /// The Unix sockets that the sandbox has listened on.
    own_sockets: HashSet<String>,
    alerts: BTreeMap<Rule, BTreeSet<String>>,
}

impl<'a> Visit<'a> {
    pub fn new(survey: &'a mut Survey, info: &SandboxInfo) -> Self {
        let name = printable(&info.name, 80);
        if info.adopted.is_some() {
            survey.holes.add(&format!("{name} was already running when the watch began"));
        }
        let folders = info.folders.clone().unwrap_or_default();
        let mut visit = Self {
            survey,
            name,
            sandbox: Sandbox { folders, is_hosted: info.is_hosted, ..Sandbox::default() },
            calls: HashMap::new(),
            processes: HashMap::new(),
            own_sockets: HashSet::new(),
            alerts: BTreeMap::new(),
        };
        visit.keep_restrictions(info);
        visit
    }

    pub fn keep_restrictions(&mut self, info: &SandboxInfo) {
        self.survey
            .restrictions
            .add(Restrictions::of(info.restrictions.as_deref().unwrap_or_default()));
    }

    /// `what` completes a sentence that starts with the sandbox's name.
    pub fn hole(&mut self, what: &str) {
        self.survey.holes.add(&format!("{} {what}", self.name));
    }

    pub fn finish(mut self) {
        if self.alerts.values().any(|ids| ids.len() > MAX_PER_RULE) {
            self.hole("raised too many alerts to tell which calls they concern");
        }
        let sessions: HashSet<_> = self.calls.keys().map(|(session, _)| session).collect();
        self.survey.sessions += sessions.len().max(1) as u64;
        if !self.sandbox.is_hosted {
            join_start_up(&mut self.sandbox.others);
        }
        let calls = self.sandbox.calls.iter_mut().map(|call| &mut call.actions);
        calls.chain(self.sandbox.others.values_mut()).for_each(drop_followed_lookups);
        self.survey.sandboxes.push(self.sandbox);
    }

    pub fn alert(&mut self, alert: &Alert) {
        match alert.rule {
            // An audit raises these for all that is to be learned, so each event is judged by its own verdict.
            Rule::EgressDenied | Rule::FileDenied | Rule::CallDenied | Rule::ApprovalNeeded => {
                return;
            }
            Rule::EventLoss => return self.hole("lost events"),
            Rule::NoCallSource => return self.hole("had calls that could not be read"),
            Rule::UnprotectedSandbox => return self.hole("could not be watched"),
            // Such as npm reading its own settings, which are a secret to other programs.
            _ if alert.severity == Severity::Info => return,
            _ => {}
        }
        self.alerts.entry(alert.rule).or_default().insert(alert.id.clone());
        self.survey.suspect.add(&format!("{}: {}", alert.rule, alert.summary));
        let own = (&alert.session, alert.call.as_ref(), &alert.candidates);
        let cited = alert.evidence.iter().map(|it| (&it.session, it.call.as_ref(), &it.candidates));
        for (session, call, tie) in cited.chain([own]) {
            for id in calls_of(call, tie) {
                if let Some(index) = self.calls.get(&(session.clone(), id.clone())) {
                    self.sandbox.calls[*index].actions.is_suspect = true;
                }
            }
        }
        for origin in alert.evidence.iter().filter_map(|event| event.origin) {
            if matches!(origin, Origin::Hook | Origin::Server) {
                self.sandbox.others.entry(origin).or_default().is_suspect = true;
            }
        }
    }

    pub fn event(&mut self, event: &Event) {
        if self.survey.room.is_spent() {
            return;
        }
        match &event.detail {
            Detail::Call { input } => self.call(event, input),
            Detail::Result { status } => {
                for index in self.calls_of(event) {
                    let call = &mut self.sandbox.calls[index];
                    call.ended = Some(event.time);
                    call.actions.is_suspect |= *status == Status::Denied;
                }
            }
            Detail::Decision(decided) if decided.standing == ApprovalState::Denied => {
                for index in self.calls_of(event) {
                    let call = &mut self.sandbox.calls[index];
                    call.actions.is_suspect = true;
                    let asked = commands::describe(&call.tool, &call.intent);
                    self.survey.suspect.add(&format!("{asked}, which was denied"));
                }
            }
            Detail::Exec(exec) => self.exec(event, exec),
            Detail::Exit(_) => drop(event.pid.map(|pid| self.processes.remove(&pid))),
            Detail::File(file) => self.file(event, file),
            Detail::Listen(listen) if listen.proto == Proto::Unix => {
                self.survey.room.take(listen.addr.len());
                self.own_sockets.insert(listen.addr.clone());
            }
            Detail::Connect(connect) if connect.inbound => {
                let addr = connect.addr.parse::<IpAddr>();
                self.sandbox.has_visitors |= connect.verdict != Verdict::Denied
                    && addr.is_ok_and(|it| !it.to_canonical().is_loopback());
            }
            Detail::Connect(connect) if self.own_sockets.contains(&connect.addr) => {}
            Detail::Connect(_) | Detail::Dns(_) => self.reach(event),
            Detail::Loss => self.hole("lost events"),
            Detail::BlindSpot { what, op: Some(_) } => {
                self.hole(&format!("used {what}, which the sensors can't see into"));
            }
            _ => {}
        }
    }

    fn call(&mut self, event: &Event, input: &Value) {
        let Some(call) = &event.call else { return };
        let key = (event.session.clone(), call.id.clone());
        let intent = commands::intent(&call.tool, input, self.survey.harnesses);
        self.survey.room.take(2 * input.to_string().len() + size_of::<Call>());
        // An event may be dated just before its call.
        let early =
            self.calls.get(&key).copied().filter(|it| self.sandbox.calls[*it].input.is_null());
        let index = early.unwrap_or_else(|| self.open(key, &call.tool));
        if let Some(line) = event.policy_match.deny_line {
            let asked = commands::describe(&call.tool, &intent);
            self.survey.suspect.add(&format!("{asked}, which line {line} of its policy denies"));
        }
        let known = &mut self.sandbox.calls[index];
        known.actions.is_suspect |= event.policy_match.deny_line.is_some();
        (known.input, known.intent) = (input.clone(), intent);
    }

    fn open(&mut self, key: (Option<SessionId>, CallId), tool: &Arc<str>) -> usize {
        let (input, intent, actions) = (Value::Null, Intent::Unknown, Actions::default());
        self.survey.room.take(size_of::<Call>() + key.1.as_str().len() + tool.len());
        self.sandbox.calls.push(Call { tool: tool.clone(), input, intent, ended: None, actions });
        self.calls.insert(key, self.sandbox.calls.len() - 1);
        self.sandbox.calls.len() - 1
    }

    fn calls_of(&mut self, event: &Event) -> Vec<usize> {
        let key = |id: &CallId| (event.session.clone(), id.clone());
        if let Some(call) = &event.call {
            let known = self.calls.get(&key(&call.id)).copied();
            return vec![known.unwrap_or_else(|| self.open(key(&call.id), &call.tool))];
        }
        event.candidates.iter().filter_map(|id| self.calls.get(&key(id)).copied()).collect()
    }

    /// Applies `add` to the actions of the event's calls, or else of its origin.
    fn credit(&mut self, event: &Event, mut add: impl FnMut(&mut Actions, &mut Room)) {
        let calls = self.calls_of(event);
        if let Some(origin) = event.origin.filter(|_| calls.is_empty()) {
            let actions = self.sandbox.others.entry(origin).or_default();
            actions.is_suspect |= matches!(origin, Origin::Unexplained | Origin::Pending);
            add(actions, &mut self.survey.room);
        }
        for index in calls {
            add(&mut self.sandbox.calls[index].actions, &mut self.survey.room);
        }
    }

    fn exec(&mut self, event: &Event, exec: &Exec) {
        if self.sandbox.folders.work.is_empty() && !self.sandbox.is_hosted {
            self.sandbox.folders.work.clone_from(&exec.cwd);
        }
        if let Some(pid) = event.pid.filter(|_| self.processes.len() < MAX_PROCESSES) {
            self.processes.insert(pid, (exec.ppid, commands::first_words(&exec.argv)));
        }
        let Some(exe) = &event.exe else { return };
        if event.origin == Some(Origin::Pending) {
            self.hole("ran programs whose origin is not known");
        }
        self.read(event, exe);
        if !event.plumbing {
            self.credit(event, |actions, room| room.keep(&mut actions.programs, exe));
        }
    }

    fn file(&mut self, event: &Event, file: &FileAccess) {
        if event.policy_match.deny_line.is_some() {
            self.survey.room.keep(&mut self.sandbox.forbidden, &file.path);
        }
        if self.is_refused(event, || format!("the file {}", file.path)) {
            return;
        }
        if let Some(name) = file.secret.as_ref().map(|secret| &secret.name) {
            self.credit(event, |actions, room| room.keep(&mut actions.secrets, name));
        }
        let from = file.from.as_ref().filter(|_| matches!(file.op, FileOp::Rename | FileOp::Link));
        for path in [&file.path].into_iter().chain(from) {
            if file.op != FileOp::Read {
                self.changed(event, file, path);
            }
            match file.op {
                FileOp::Read => self.read(event, path),
                // A jail makes the folders that it lists.
                FileOp::Mkdir => self.wrote(event, path, true),
                FileOp::Write | FileOp::Truncate | FileOp::Chmod | FileOp::Chown
                    if !file.created =>
                {
                    self.wrote(event, path, false);
                }
                _ if places::is_wide(places::parent(path), &self.sandbox.folders) => {
                    self.wrote(event, path, false);
                }
                _ => {
                    self.read(event, path);
                    self.wrote(event, places::parent(path), true);
                }
            }
        }
    }

    fn changed(&mut self, event: &Event, file: &FileAccess, path: &str) {
        let Sandbox { folders, made, replaced, .. } = &mut self.sandbox;
        if places::is_wide(places::parent(path), folders) {
            let is_new = file.created
                || matches!(file.op, FileOp::Mkdir | FileOp::Mknod | FileOp::Symlink)
                || matches!(file.op, FileOp::Rename | FileOp::Link) && path == file.path;
            let is_replaced = matches!(file.op, FileOp::Delete | FileOp::Rename);
            for (set, belongs) in [(made, is_new), (replaced, is_replaced)] {
                if belongs {
                    self.survey.room.keep(set, path);
                }
            }
        }
        let Some(path) = places::cut(path, folders) else { return };
        self.credit(event, |actions, room| room.keep(&mut actions.changed, path));
    }

    fn read(&mut self, event: &Event, path: &str) {
        let Some(path) = places::cut(path, &self.sandbox.folders) else { return };
        self.credit(event, |actions, room| room.keep(&mut actions.read, path));
    }

    fn wrote(&mut self, event: &Event, whole: &str, is_folder: bool) {
        let Some(path) = places::cut(whole, &self.sandbox.folders) else { return };
        self.credit(event, |actions, room| {
            if !actions.written.contains_key(path) {
                room.take(path.len());
            }
            *actions.written.entry(path.to_owned()).or_default() |= is_folder || path != whole;
        });
    }

    /// Whether the event was blocked or is covered by a `deny`. If so, it is noted as suspect.
    fn is_refused(&mut self, event: &Event, what: impl Fn() -> String) -> bool {
        let why = match (event.policy_match.deny_line, event.detail.verdict()) {
            (Some(line), _) => format!("which line {line} of its policy denies"),
            (None, Some(Verdict::Denied)) => "which was blocked".into(),
            _ => return false,
        };
        self.survey.suspect.add(&format!("{}, {why}", what()));
        true
    }

    fn reach(&mut self, event: &Event) {
        let Some(peer) = Peer::of(&event.detail) else { return };
        if self.is_refused(event, || peer.to_string()) {
            return;
        }
        let is_firm = event.call.as_ref().is_some_and(|call| call.method != Method::Window);
        let line = std::iter::successors(
            event.pid.and_then(|pid| self.processes.get(&pid)),
            |(parent, _)| self.processes.get(parent),
        );
        let runners: Vec<_> = line.take(GENERATIONS).map(|(_, words)| words.clone()).collect();
        self.credit(event, |actions, room| {
            if !actions.peers.contains_key(&peer) {
                room.take(peer.to_string().len() + MAX_RUNNERS * commands::MAX_WORD_BYTES);
            }
            let reach = actions.peers.entry(peer.clone()).or_default();
            reach.by_harness |= event.policy_match.as_harness;
            reach.by_others |= !event.policy_match.as_harness;
            reach.is_loose |= !(event.policy_match.announced && is_firm);
            reach.last = reach.last.max(event.time);
            if reach.runners.len() < MAX_RUNNERS {
                reach.runners.extend(runners.iter().cloned());
            }
        });
    }
}

/// The entry for a connection to a name also allows its lookup.
fn drop_followed_lookups(actions: &mut Actions) {
    let lookup = |peer: &Peer| match peer {
        Peer::Net { name, .. } => name.clone().map(Peer::Lookup),
        _ => None,
    };
    let followed: BTreeSet<_> = actions.peers.keys().filter_map(lookup).collect();
    actions.peers.retain(|peer, _| !followed.contains(peer));
}

/// Until it opens its log, a harness is the sandbox's own command, which has the same rights.
fn join_start_up(others: &mut BTreeMap<Origin, Actions>) {
    if !others.contains_key(&Origin::Harness) {
        return;
    }
    let mut early = others.remove(&Origin::Infrastructure).unwrap_or_default();
    let harness = others.entry(Origin::Harness).or_default();
    harness.read.append(&mut early.read);
    for (path, is_folder) in early.written {
        *harness.written.entry(path).or_default() |= is_folder;
    }
    for peer in early.peers.into_keys() {
        harness.peers.entry(peer).or_default().by_harness = true;
    }
}
