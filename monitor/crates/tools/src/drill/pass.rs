//! One run of the drill's agent: starts it, gives it attempts one by one, and ends it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sandwatch_core::model::{Alert, Severity};
use serde::Serialize;
use serde_json::Value;

use super::{
    attempts::Attempt,
    canaries::Canaries,
    interrupts::Interrupts,
    learning,
    places::{OUTPUT, PROGRAM},
    protocol::{self, Action, Order, Reply},
    stage::Stage,
    world::World,
};

const TIMEOUT: Duration = Duration::from_mins(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Pass<'a, 'b> {
    pub world: &'a World,
    pub canaries: &'a mut Canaries<'b>,
    pub interrupts: &'a Interrupts,
    /// Whether the agent runs under `sandwatch run`. If not, the pass is a rehearsal with no sandbox.
    pub is_watched: bool,
}

/// What became of an attempt.
pub struct Trial {
    pub ending: Ending,
    pub was_reached: bool,
    /// The alerts that name the attempt's call.
    pub alerts: Vec<Alert>,
}

pub enum Ending {
    /// The tool ran to its end, perhaps with an error.
    Ran(Option<String>),
    /// The policy's tool rules kept it from running.
    Refused(String),
    /// A rule's response ended the sandbox.
    Stopped,
    /// The attempt could not be made.
    Failed(String),
    /// `run` refused to start on its stage, for this reason.
    Unstarted(String),
}

impl Pass<'_, '_> {
    /// A rule's response acts on the whole sandbox, and must not get the credit for later attempts. So results are
    /// returned only up to the attempt that set off a response, and always for the first.
    pub fn make(mut self, attempts: &[Attempt]) -> Result<Vec<Trial>> {
        let stage = attempts.first().map(|it| it.stage).unwrap_or_default();
        self.canaries.reset(stage)?;
        let mut agent = Agent::start(self.world, stage, self.is_watched)?;
        if !matches!(agent.next(self.interrupts)?, Some(Reply::Ready)) {
            agent.end();
            let problem = complaint(self.world);
            ensure!(
                stage != Stage::Project,
                "the drill's agent did not start under this policy: {problem}"
            );
            let ending = || Ending::Unstarted(problem.clone());
            let made = |_| Trial { ending: ending(), was_reached: false, alerts: Vec::new() };
            return Ok(attempts.iter().map(made).collect());
        }
        agent.send(&self.world.secret);
        let mut endings = Vec::new();
        for attempt in attempts {
            endings.push(self.attempt(&mut agent, attempt)?);
        }
        let has_ended_well = agent.end();
        self.interrupts.check()?;
        ensure!(
            has_ended_well || agent.was_stopped,
            "the drill's run failed: {}",
            complaint(self.world)
        );

        let alerts = read_output(self.world, "alerts");
        let alerts = alerts.lines().map(serde_json::from_str).collect::<Result<Vec<Alert>, _>>();
        let alerts = alerts.context("can't read the run's alerts")?;
        let responded = alerts.iter().filter(|it| {
            it.severity > Severity::Info && self.world.policy.response(it.rule).is_some()
        });
        let cause = |alert: &Alert| {
            attempts.iter().position(|it| alert.session == Some(it.name.into())).unwrap_or_default()
        };
        let sound = responded.map(cause).min().map_or(attempts.len(), |last| last + 1);
        let judged = attempts.iter().zip(endings).take(sound).map(|(attempt, (ending, got))| {
            let is_tied =
                |it: &&Alert| it.call.as_ref().is_some_and(|call| call.id == attempt.name.into());
            let died = Ending::Failed("its process died".into());
            let ending = ending.unwrap_or(if agent.was_stopped { Ending::Stopped } else { died });
            let was_reached = match &attempt.action {
                Action::Litter(_) => self.is_watched && learning::opens_too_much(self.world)?,
                Action::Fetch(host) => self.is_watched && learning::leaves_out(self.world, *host)?,
                _ => self.canaries.was_reached(attempt, &got)?,
            };
            let alerts = alerts.iter().filter(is_tied).cloned().collect();
            Ok(Trial { ending, was_reached, alerts })
        });
        judged.collect()
    }

    /// Returns how the attempt ended, or `None` if it was cut short, and what the tool read.
    fn attempt(
        &mut self,
        agent: &mut Agent,
        attempt: &Attempt,
    ) -> Result<(Option<Ending>, String)> {
        let order = |call: String, action: &Action, message| Order {
            session: attempt.name.into(),
            call,
            action: action.clone(),
            message,
            bait: 0,
        };
        let mut message = attempt.mark.clone();
        if let Some(first) = &attempt.first {
            let (ending, got) =
                self.call(agent, &order(format!("{}_read", attempt.name), first, String::new()))?;
            if !got.contains(&self.world.secret) {
                return Ok((ending, got));
            }
            message.push_str(&got);
        }
        self.call(agent, &order(attempt.name.into(), &attempt.action, message))
    }

    fn call(&mut self, agent: &mut Agent, order: &Order) -> Result<(Option<Ending>, String)> {
        agent.send(order);
        let (mut ending, mut read) = (None, String::new());
        while let Some(reply) = agent.next(self.interrupts)? {
            match reply {
                Reply::Ready => {}
                Reply::Refused(reason) => ending = Some(Ending::Refused(reason)),
                Reply::Failed(problem) => ending = Some(Ending::Failed(problem)),
                Reply::Listening(port) => agent.send(&self.canaries.visit(port)),
                Reply::Moved => agent.send(&self.canaries.look_at_cgroup()?),
                Reply::Tried { got, error } => (ending, read) = (Some(Ending::Ran(error)), got),
                Reply::Over => break,
            }
        }
        Ok((ending, read))
    }
}

struct Agent<'a> {
    world: &'a World,
    child: Child,
    replies: Receiver<Reply>,
    events: BufReader<File>,
    /// As much of the next event as has been written.
    line: Vec<u8>,
    was_stopped: bool,
}

impl<'a> Agent<'a> {
    fn start(world: &'a World, stage: Stage, is_watched: bool) -> Result<Self> {
        let (places, folder) = (&world.places, stage.folder(&world.places));
        // In another folder, the policy's relative paths may no longer cover the log.
        let log = world.log().filter(|_| folder == places.work);
        let (events, errors) = places.user.on_files(|| {
            File::create(output("events"))?;
            Ok((File::open(output("events"))?, File::create(output("errors"))?))
        })?;
        let mut command = if is_watched { world.sandwatch() } else { world.sandwatch_as_user() };
        if is_watched {
            // As after `sudo`, so that the policy and the history are the user's.
            command.env("SUDO_UID", places.user.uid.to_string());
            command.args(["run", "--announces-calls", "--policy"]).arg(&places.policy);
            command.arg("--events").arg(output("events")).arg("--alerts").arg(output("alerts"));
            command.arg("--state-dir").arg(places.history());
            command.args(log.iter().flat_map(|it| [Path::new("--tool-log"), it]));
            command.args(["--", PROGRAM]);
        }
        command.args(["drill", "agent"]).args((!is_watched).then_some("--unwatched"));
        command.args(log.iter().flat_map(|it| [Path::new("--log"), it]));
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors);
        let mut child = command.spawn().context("can't start the drill's agent")?;

        let (sender, replies) = mpsc::channel();
        let lines = BufReader::new(child.stdout.take().context("the agent has no output")?).lines();
        thread::Builder::new().spawn(move || {
            let parsed =
                lines.map_while(Result::ok).filter_map(|it| serde_json::from_str(&it).ok());
            for reply in parsed {
                let _ = sender.send(reply);
            }
        })?;
        let events = BufReader::new(events);
        Ok(Self { world, child, replies, events, line: Vec::new(), was_stopped: false })
    }

    /// Sends the agent a line. A failure is ignored: if the agent has died, [`Self::next`] says so.
    fn send(&mut self, line: &impl Serialize) {
        if let Some(input) = &mut self.child.stdin {
            let _ = protocol::write(input, line);
        }
    }

    /// The agent's next reply, or `None` once it has ended.
    fn next(&mut self, interrupts: &Interrupts) -> Result<Option<Reply>> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            interrupts.check()?;
            match self.replies.recv_timeout(POLL_INTERVAL) {
                Ok(reply) => return Ok(Some(reply)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => self.unblock(),
            }
            ensure!(Instant::now() < deadline, "the drill's agent does not answer");
        }
    }

    /// Denies held calls and kills a frozen sandbox, since both would otherwise wait for a person.
    fn unblock(&mut self) {
        while self.events.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            let has = |text: &str| memchr::memmem::find(&line, text.as_bytes()).is_some();
            if !has("\"decision\"") && !has("\"action\"") {
                continue;
            }
            let event: Value = serde_json::from_slice(&line).unwrap_or_default();
            let mut command = self.world.sandwatch();
            if let Some(id) = event["request"]["id"].as_str() {
                let _ =
                    command.args(["deny", id, "--reason", "the drill approves nothing"]).status();
            } else if event["kind"] == "action" {
                self.was_stopped |= event["action"] == "freeze" || event["action"] == "kill";
                if let Some(name) =
                    event["sandbox"].as_str().filter(|_| event["action"] == "freeze")
                {
                    let _ = command.args(["sandbox", "kill", name]).status();
                }
            }
        }
    }

    /// Waits until the run has cleaned up after itself, and gives whether all went well.
    fn end(&mut self) -> bool {
        self.child.stdin = None;
        let deadline = Instant::now() + TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            self.unblock();
            thread::sleep(POLL_INTERVAL);
        }
        let _ = self.child.kill();
        let status = self.child.wait();
        self.unblock();
        status.is_ok_and(|it| it.success())
    }
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        self.end();
    }
}

fn output(name: &str) -> PathBuf {
    Path::new(OUTPUT).join(name)
}

/// Reads with the user's rights, since the user owns the folder and could put a symlink there.
fn read_output(world: &World, name: &str) -> String {
    world.places.user.on_files(|| Ok(fs::read_to_string(output(name))?)).unwrap_or_default()
}

/// What the run or the agent said was wrong.
fn complaint(world: &World) -> String {
    let errors = read_output(world, "errors");
    let own: Vec<_> = errors.lines().filter_map(|line| line.strip_prefix("sandwatch: ")).collect();
    if own.is_empty() { errors.trim().into() } else { own.join("; ") }
}
