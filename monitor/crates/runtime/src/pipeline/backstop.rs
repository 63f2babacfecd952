//! Resumes or kills the processes that the kernel has stopped at their exec, as the engine decides.

use rustix::process::{Pid, Signal, kill_process};
use sandwatch_core::{
    engine::{Release, Stopped},
    model::{Input, ProcessId, Seen, Time},
};
use sandwatch_harness::shell;

use super::{watch::Edges, watched::Watched};

impl Watched {
    /// Judges the commands of stopped processes. `seen` holds their execs, and is neither fed nor redacted yet.
    pub(super) fn note_stopped(&mut self, stopped: &[ProcessId], seen: &[Input]) {
        let engine = &self.flow.engine;
        for &process in stopped {
            let exec = seen.iter().rev().find_map(|input| match input {
                Input::Kernel(it) if it.process == process => match &it.seen {
                    Seen::Exec { hints, .. } => Some((it.time, hints)),
                    _ => None,
                },
                _ => None,
            });
            let is_first = engine.awaits_command(process);
            let call = exec.filter(|_| is_first).and_then(|(_, hints)| shell::call_in(hints));
            let ruling =
                call.map(|(tool, intent, input)| engine.policy().judge(tool, &intent, &input));
            let time = exec.map(|(time, _)| time).unwrap_or_default();
            self.holds.stopped.push(Stopped { process, time, is_first, ruling });
        }
    }

    /// `now` is the time up to which all input has been fed.
    pub(super) fn release_stopped(&mut self, edges: &mut Edges, now: Time) {
        for stopped in std::mem::take(&mut self.holds.stopped) {
            let process = stopped.process;
            match self.flow.engine.release_of(&stopped, now) {
                Release::Wait => self.holds.stopped.push(stopped),
                Release::Resume => drop(signal(edges, process, Signal::CONT)),
                Release::Kill => drop(signal(edges, process, Signal::KILL)),
                Release::Block(ruling) => {
                    if signal(edges, process, Signal::KILL) {
                        let time = edges.clock.now();
                        self.feed(edges, [Input::Blocked { time, process, ruling }]);
                    }
                }
            }
        }
    }
}

/// Whether the process was still there to get it.
fn signal(edges: &Edges, id: ProcessId, signal: Signal) -> bool {
    let pid = edges.maps.process_by_id(id.0).and_then(|it| Pid::from_raw(it.pid.cast_signed()));
    pid.is_some_and(|pid| {
        kill_process(pid, signal)
            .inspect_err(|error| tracing::debug!("can't signal a stopped process: {error}"))
            .is_ok()
    })
}
