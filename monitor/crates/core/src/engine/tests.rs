//! The engine on made-up sessions. Times are milliseconds, and process 1 is the harness.

mod attribution;
mod backstop;
mod deletes;
mod drift;
mod hosted;
mod intents;
mod late;
mod orders;
mod refusals;
mod relaunch;
mod requests;
mod restart;
mod rules;
mod scripts;
mod secrets;
mod serving;
mod sources;
mod typed;
mod unasked;
mod wrappers;

use serde_json::Value;

use super::Engine;
use crate::{
    harness::tests::SPECS,
    model::{
        Alert, Call, CallResult, Command, Connect, Detail, Event, Exec, Exit, FileAccess, FileOp,
        Hints, Input, Intent, Observation, Output, PolicySource, ProcessId, Proto, Rule,
        SandboxInfo, Seen, Severity, Status, Time, Verdict,
    },
};

const HARNESS: u32 = 1;

fn at(milliseconds: i64) -> Time {
    Time(1_000_000_000 + milliseconds * 1000)
}

fn id(pid: u32) -> ProcessId {
    ProcessId(pid.into())
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(Into::into).collect()
}

fn call(time: i64, id: &str, intent: Intent) -> Call {
    Call {
        via: crate::model::Via::Log,
        id: id.into(),
        session: "s1".into(),
        time: at(time),
        started: false,
        tool: "tool".into(),
        input: Value::Null,
        intent,
        background: false,
        harness: Some(self::id(HARNESS)),
    }
}

fn shell(command: &str) -> Intent {
    Intent::Run(Command::Shell(command.into()))
}

fn running(command: &str) -> Hints {
    Hints { command: Some(command.into()), ..Hints::default() }
}

struct Session {
    engine: Engine,
    out: Vec<Output>,
}

impl Session {
    /// Process 1 has started, and is no harness yet.
    fn launched() -> Self {
        let sandbox = SandboxInfo {
            id: "0".into(),
            name: "box".into(),
            node: "node".into(),
            ..SandboxInfo::default()
        };
        let mut session = Self { engine: Engine::new(sandbox, SPECS), out: Vec::new() };
        session.exec(0, HARNESS, "/usr/bin/agent", Hints::default());
        session
    }

    /// Nothing has entered it yet.
    fn hosted(change: impl FnOnce(&mut SandboxInfo)) -> Self {
        let mut sandbox =
            SandboxInfo { is_hosted: true, may_lack_calls: true, ..SandboxInfo::default() };
        change(&mut sandbox);
        Self { engine: Engine::new(sandbox, SPECS), out: Vec::new() }
    }

    fn of(harness: &str) -> Self {
        let mut session = Self::launched();
        session.opens_log(1, HARNESS, harness);
        session
    }

    fn feed(&mut self, input: Input) -> &mut Self {
        self.engine.feed(input, &mut self.out);
        self
    }

    fn see(&mut self, time: i64, pid: u32, parent: Option<u32>, seen: Seen) -> &mut Self {
        let (time, process, parent) = (at(time), id(pid), parent.map(id));
        let seen = Observation {
            time,
            process,
            pid,
            parent,
            lineage: None,
            count: None,
            truncated: false,
            seen,
        };
        self.feed(Input::Kernel(seen))
    }

    fn policy(&mut self, text: &str) -> &mut Self {
        self.feed(Input::Policy(PolicySource { text: text.into(), ..PolicySource::default() }))
    }

    fn opens_log(&mut self, time: i64, pid: u32, name: &str) -> &mut Self {
        self.see(time, pid, None, Seen::Harness { name: name.into(), log: "/log".into() })
    }

    fn fork(&mut self, time: i64, parent: u32, pid: u32) -> &mut Self {
        self.see(time, pid, Some(parent), Seen::Began)
    }

    fn exec(&mut self, time: i64, pid: u32, line: &str, hints: Hints) -> &mut Self {
        let argv = words(line);
        let exe = argv[0].as_str().into();
        let detail =
            Detail::Exec(Exec { argv, cwd: "/work".into(), ppid: 0, uid: 1000, ..Exec::default() });
        self.see(time, pid, None, Seen::Exec { exe, hints: Box::new(hints), detail })
    }

    fn spawn(&mut self, time: i64, parent: u32, pid: u32, line: &str) -> &mut Self {
        self.fork(time, parent, pid).exec(time, pid, line, Hints::default())
    }

    /// The harness starts a shell on `command`.
    fn sh(&mut self, time: i64, pid: u32, command: &str) -> &mut Self {
        self.fork(time, HARNESS, pid).exec(time, pid, "/bin/sh -c", running(command))
    }

    fn act(&mut self, time: i64, pid: u32, detail: Detail) -> &mut Self {
        self.see(time, pid, None, Seen::Act { detail, state_of: None })
    }

    fn file(
        &mut self,
        time: i64,
        pid: u32,
        op: FileOp,
        path: &str,
        from: Option<&str>,
    ) -> &mut Self {
        let (path, from, verdict) = (path.into(), from.map(Into::into), Verdict::Allowed);
        let access = FileAccess {
            op,
            path,
            from,
            verdict,
            kind: None,
            created: false,
            unresolved: false,
            guarded: None,
            secret: None,
        };
        self.act(time, pid, Detail::File(access))
    }

    fn write(&mut self, time: i64, pid: u32, path: &str) -> &mut Self {
        self.file(time, pid, FileOp::Write, path, None)
    }

    fn connect(&mut self, time: i64, pid: u32, verdict: Verdict) -> &mut Self {
        let (proto, addr, port) = (Proto::Tcp, "192.0.2.1".into(), Some(443));
        let connect = Connect::plain(proto, addr, port, verdict);
        self.act(time, pid, Detail::Connect(connect))
    }

    fn exit(&mut self, time: i64, pid: u32) -> &mut Self {
        self.act(time, pid, Detail::Exit(Exit::Code { code: 0 }))
    }

    fn call(&mut self, time: i64, id: &str, intent: Intent) -> &mut Self {
        self.feed(Input::Call(call(time, id, intent)))
    }

    fn result(&mut self, time: i64, id: &str) -> &mut Self {
        let (id, time) = (id.into(), at(time));
        self.feed(Input::Result(CallResult {
            via: crate::model::Via::Log,
            id,
            session: None,
            time,
            status: Status::Ok,
            background: false,
        }))
    }

    fn tick(&mut self, time: i64) -> &mut Self {
        self.feed(Input::Tick(at(time)))
    }

    fn end(&mut self) -> &mut Self {
        self.feed(Input::End(at(100_000)))
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.out
            .iter()
            .filter_map(|output| if let Output::Event(event) = output { Some(event) } else { None })
    }

    /// How a process's events were attributed, without repeats: `c1 by command`, `c1 or c2`, `harness`.
    fn owners(&self, pid: u32) -> String {
        let mut owners: Vec<String> =
            self.events().filter(|event| event.pid == Some(pid)).map(owner).collect();
        owners.dedup();
        owners.join(", ")
    }

    fn owner_of(&self, path: &str) -> String {
        let is_it =
            |event: &&Event| matches!(&event.detail, Detail::File(file) if file.path == path);
        self.events().filter(is_it).map(owner).collect::<Vec<_>>().join(", ")
    }

    /// Each alert in its last state.
    fn alerts(&self) -> Vec<&Alert> {
        let mut alerts: Vec<&Alert> = Vec::new();
        for output in &self.out {
            if let Output::Alert(alert) = output {
                match alerts.iter_mut().find(|known| known.id == alert.id) {
                    Some(known) => *known = alert,
                    None => alerts.push(alert),
                }
            }
        }
        alerts
    }

    fn raised(&self) -> Vec<(Rule, Severity)> {
        self.alerts().iter().map(|alert| (alert.rule, alert.severity)).collect()
    }
}

fn owner(event: &Event) -> String {
    match &event.call {
        Some(call) => format!("{} by {}", call.id, call.method),
        None if event.candidates.is_empty() => event.origin.unwrap().to_string(),
        None => event.candidates.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "),
    }
}
