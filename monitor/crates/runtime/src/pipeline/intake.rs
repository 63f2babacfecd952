//! Gathers a live sandbox's inputs: the kernel's records, the DNS proxy's lookups and the logs' calls.

use std::{
    collections::VecDeque,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use sandwatch_core::model::{
    Detail, Exec, FileAccess, Guarded, Input, Observation, ProcessId, Proto, Seen, Time, Verdict,
    runtime, text,
};
use sandwatch_harness::SESSION_TOKENS;
use sandwatch_linux::{
    egress::Lookups,
    kernel::cgroups,
    sensor::{Reading, Subject},
};

use super::{Walls, watch::Edges, watched::Watched};
use crate::logs::{LogOpen, LogPlace, Opened, Touch, Unproven};

/// A runtime executes itself anew at most this often before the container's first program.
const RUNTIME_STAGES: u8 = 3;

/// What one look at the ring and the logs gave.
struct Round {
    read: Unproven,
    seen: Vec<Input>,
    stopped: Vec<ProcessId>,
    reached: Time,
}

#[derive(Default)]
pub struct Intake {
    /// A log's records wait until the ring has been read up to the time of their reading, and so has told of any tool
    /// that could have written them. What the kernel saw waits behind them.
    rounds: VecDeque<Round>,
    /// The time up to which all has been fed.
    pub fed: Time,
    seen: Vec<Input>,
    /// Those whose exec is among `seen`, and that the kernel has stopped there.
    stopped: Vec<ProcessId>,
    /// Lookups that wait until the ring has been read up to their time, and so has told of their process.
    lookups: VecDeque<Observation>,
    /// Records that could not be understood, and lookups that the proxy had no room for.
    pub lost: u64,
    /// Only a sandbox that `run` has started has them.
    pub walls: Option<Walls>,
    runtime_stages: u8,
    pub secrets: super::secrets::Finder,
}

impl Intake {
    /// The time up to which the ring must be read before more is fed.
    pub fn waits_for(&self) -> Option<Time> {
        self.rounds.front().map(|round| round.read.time)
    }

    pub fn is_empty(&self) -> bool {
        self.rounds.is_empty() && self.seen.is_empty() && self.lookups.is_empty() && self.lost == 0
    }
}

impl Watched {
    pub fn take_lookups(&mut self, edges: &Edges, lookups: Lookups) {
        self.intake.lost += lookups.dropped;
        self.intake.lookups.extend(lookups.all.into_iter().map(|lookup| {
            let seen = Seen::Act { detail: Detail::Dns(lookup.dns), state_of: None };
            Subject(lookup.header).observed(&edges.clock, seen)
        }));
    }

    pub fn take_reading(&mut self, edges: &mut Edges, subject: Subject, mut reading: Reading) {
        self.due_lookups(subject.time(&edges.clock));
        self.mark_secret(edges, subject, &mut reading);
        self.intake.stopped.extend(subject.is_stopped().then(|| subject.process()));
        self.look_for_shared(edges, subject, &reading);
        let seen = self.interpret(edges, subject, reading);
        self.intake.seen.extend(seen.map(|it| Input::Kernel(subject.observed(&edges.clock, it))));
    }

    /// Feeds what has been taken.
    pub fn digest(&mut self, edges: &mut Edges, reached: Time) {
        self.due_lookups(reached);
        // The logs are read second and fed first, so that a record written before an exec is known at that exec.
        let mut inputs = Vec::new();
        self.calls.steps = edges.clock.steps();
        let before = edges.clock.now();
        self.calls.poll(before, &mut inputs);
        self.host_logs.poll(&self.calls, self.flow.engine.sandbox(), before, &mut inputs);
        let after = edges.clock.now();
        edges.log_bell.follow(self.key, self.calls.untimed().chain(self.host_logs.untimed()));
        end_after_reading(&mut inputs, before, after);
        let read = self.calls.unproven(inputs, after);
        if let Some(Err(error)) =
            self.intake.walls.as_mut().map(|it| it.update_open_sockets(&mut edges.maps))
        {
            tracing::debug!("{error:#}");
        }
        let mut seen = std::mem::take(&mut self.intake.seen);
        let reverts = self.intake.walls.iter_mut().flat_map(Walls::reverts);
        seen.extend(reverts.map(|revert| Input::Revert { time: after, revert }));
        if let Some(walls) = &mut self.intake.walls {
            let has_lost_events = || edges.maps.counters(self.key).is_none_or(|it| it.lost > 0);
            walls.answer_keeper(edges.clock.now(), reached, has_lost_events);
        }
        let stopped = std::mem::take(&mut self.intake.stopped);
        self.intake.rounds.push_back(Round { read, seen, stopped, reached });
        self.feed_rounds(edges, Some(reached));
    }

    /// Feeds the rounds that the ring has caught up with; with no time, all of them.
    pub fn feed_rounds(&mut self, edges: &mut Edges, reached: Option<Time>) {
        let is_due = |round: &mut Round| {
            round.read.is_empty() || reached.is_none_or(|it| it > round.read.time)
        };
        while let Some(round) = self.intake.rounds.pop_front_if(is_due) {
            let inputs = self.calls.believed(round.read);
            self.note_stopped(&round.stopped, &round.seen);
            self.feed(edges, inputs.into_iter().chain(round.seen));
            self.release_stopped(edges, round.reached);
            self.intake.fed = self.intake.fed.max(round.reached);
        }
    }

    fn changed(
        &mut self,
        edges: &Edges,
        subject: Subject,
        mut file: FileAccess,
        opened: Option<Opened>,
    ) -> Seen {
        if let Some(walls) = &mut self.intake.walls {
            walls.judge(&mut file);
        }
        let mut state_of = None;
        if file.is_change() {
            let (time, pid) = (subject.time(&edges.clock), subject.0.pid);
            let touch = Touch { file: &file, opened, time, pid, is_marked: subject.0.lineage != 0 };
            let may_be_checkout =
                || self.intake.walls.as_ref().is_some_and(|it| it.may_be_checkout(&file));
            let touched = self.calls.touched(&touch);
            file.guarded =
                touched.filter(|it| *it != Guarded::Hooks || !may_be_checkout()).or(file.guarded);
            state_of = self.calls.state_of(&file.path);
        }
        Seen::Act { detail: Detail::File(file), state_of }
    }

    fn due_lookups(&mut self, time: Time) {
        while let Some(lookup) = self.intake.lookups.pop_front_if(|lookup| lookup.time <= time) {
            self.intake.seen.push(Input::Kernel(lookup));
        }
    }

    pub fn add_places(&self, edges: &mut Edges, places: &[LogPlace]) -> Result<()> {
        places.iter().try_for_each(|place| edges.maps.add_log(self.key, &place.path, place.folder))
    }

    pub fn learn_secrets(&mut self, env: &[String]) {
        let os = |part: &str| OsString::from_vec(text::to_bytes(part));
        let pairs = env.iter().filter_map(|pair| pair.split_once('='));
        let env: Vec<_> = pairs.map(|(name, value)| (os(name), os(value))).collect();
        self.redactor.learn(&env);
        self.notes.secrets.note_variables(&env);
    }

    /// An unmarked process of a sandbox that sandwatch did not start tells what `run` would have known beforehand.
    fn launched(
        &mut self,
        edges: &mut Edges,
        subject: Subject,
        exe: &str,
        exec: &Exec,
        env: &[String],
    ) {
        let pid = subject.0.pid;
        if !self.gate.has_started() {
            if self.intake.runtime_stages < RUNTIME_STAGES && runtime::may_be(exe, &exec.argv) {
                self.intake.runtime_stages += 1;
                return;
            }
            let time =
                edges.clock.on_wall(self.info().adopted.unwrap_or(subject.time(&edges.clock)));
            let time = SystemTime::UNIX_EPOCH + time.since(Time(0)) + Duration::from_micros(1);
            if let Err(error) = edges.egress.started(&self.gate, pid, time) {
                tracing::warn!("{error:#}");
            }
            self.learn_secrets(env);
            let home = env.iter().find_map(|pair| pair.strip_prefix("HOME=/"));
            self.notes.folders = Some((exec.cwd.clone(), format!("/{}", home.unwrap_or("root"))));
            self.feed_policy(edges);
        }
        let places = self.calls.launched(pid, &exec.cwd, env);
        self.look_for_secrets(edges, false);
        if let Err(error) = self.add_places(edges, &places) {
            tracing::debug!("{:?}", format!("{error:#}"));
        }
    }

    /// Adds what the harnesses' files and the proxy know. An exec's environment goes no further than this.
    fn interpret(&mut self, edges: &mut Edges, subject: Subject, reading: Reading) -> Option<Seen> {
        let Subject(who) = subject;
        let may_launch = who.lineage == 0 && self.info().is_hosted;
        if may_launch && !matches!(reading, Reading::Act(_) | Reading::Opened { .. }) {
            self.calls.entered(who.pid);
        }
        Some(match reading {
            Reading::Began => Seen::Began,
            Reading::NewNetwork => {
                // The stage of a runtime that enters the namespace exits at once. Left until the exec, the proxy
                // would come too late for the program's first lookup.
                if may_launch && !self.gate.has_started() {
                    for pid in cgroups::processes(&self.cgroup) {
                        let _ = edges.egress.serve(&self.gate, pid);
                    }
                }
                let error = edges.egress.serve(&self.gate, who.pid).err()?;
                tracing::warn!("{error:#}");
                let what = "a network namespace with no DNS proxy".into();
                let detail = Detail::BlindSpot { what, op: Some("lookup".into()) };
                Seen::Act { detail, state_of: None }
            }
            Reading::Exec { exe, exec, env } => {
                if may_launch {
                    self.launched(edges, subject, &exe, &exec, &env);
                }
                let mut hints = Box::new(self.calls.hints(&exe, &exec.argv, &env));
                hints.keys = self.redactor.keys_in(&env, &SESSION_TOKENS);
                Seen::Exec { exe, hints, detail: Detail::Exec(exec) }
            }
            Reading::Log { path, inode, size } => {
                let log = text::from_bytes(path.as_os_str().as_encoded_bytes());
                let (process, time) = (subject.process(), subject.time(&edges.clock));
                let open = LogOpen { path, inode, size, process, pid: who.pid, time };
                let name = self.calls.opened(&open);
                self.look_for_secrets(edges, false);
                Seen::Harness { name, log }
            }
            Reading::Opened { access, file, size } => {
                self.changed(edges, subject, access, Some(Opened { inode: file.inode, size }))
            }
            Reading::Act(Detail::File(file)) => self.changed(edges, subject, file, None),
            Reading::Failed { mut attempt, errno } => {
                let walls = self.intake.walls.as_mut()?;
                walls.stopped(&attempt, errno).then_some(())?;
                if let Detail::File(file) = &mut attempt {
                    file.created = false;
                    file.guarded = walls.reaches_history(file).then_some(Guarded::History);
                }
                Seen::Act { detail: attempt, state_of: None }
            }
            Reading::Act(mut detail) => {
                match &mut detail {
                    Detail::Connect(connect) if connect.proto == Proto::Unix => {
                        let walls = self.intake.walls.as_ref();
                        if walls.is_some_and(|walls| walls.would_hide(connect)) {
                            connect.verdict = Verdict::WouldDeny;
                        }
                    }
                    Detail::Listen(listen) if listen.proto == Proto::Unix => {
                        self.intake.walls.iter_mut().for_each(|it| it.listened(&listen.addr));
                    }
                    Detail::Connect(connect) if !connect.inbound => {
                        let port = connect.port.unwrap_or(0);
                        let addr = connect.addr.parse().ok();
                        connect.domain = addr
                            .and_then(|it| self.gate.name_of(it, port, who.process, who.lineage));
                    }
                    _ => {}
                }
                Seen::Act { detail, state_of: None }
            }
            Reading::CgroupMade(_) | Reading::CgroupGone { .. } => return None,
        })
    }
}

/// A record with no time has that of its reading's start. If the monitor was kept waiting after that, a whole command
/// may have run meanwhile, and its call must not seem to have ended before it.
fn end_after_reading(inputs: &mut [Input], before: Time, after: Time) {
    for input in inputs {
        if let Input::Result(result) = input
            && result.time == before
        {
            result.time = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sandwatch_core::model::{CallResult, Status, Via};

    #[test]
    fn a_result_with_no_time_is_not_dated_before_it_was_written() {
        let result = |time| {
            Input::Result(CallResult {
                id: "c".into(),
                session: None,
                time: Time(time),
                status: Status::Ok,
                background: false,
                via: Via::Log,
            })
        };
        let mut inputs = [result(5), result(10)];
        end_after_reading(&mut inputs, Time(10), Time(20));
        assert_eq!(inputs, [result(5), result(20)]);
    }
}
