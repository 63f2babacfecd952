//! Gathers a live sandbox's inputs: the kernel's records, the DNS proxy's lookups and the logs' calls.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use crate::{
    calls::{Calls, LogOpen},
    egress::Egress,
    kernel::Ring,
    model::{Detail, Input, Observation, Proto, Seen, Time, Verdict, text},
    sensor::{self, Clock, Reading, Subject},
};

/// Records taken between two looks at the logs.
const BATCH: usize = 4096;

pub struct Intake {
    ring: Ring,
    pub egress: Egress,
    pub calls: Calls,
    pub clock: Clock,
    /// Lookups that wait until the ring has been read up to their time, and so has told of their process.
    lookups: VecDeque<Observation>,
    /// Records that could not be understood, and lookups that the proxy had no room for.
    pub lost: u64,
    /// In audit mode, the sockets that enforcing would hide.
    pub would_hide: Option<Hidden>,
}

pub type Hidden = Box<dyn Fn(&Path) -> bool>;

pub struct Batch {
    pub inputs: Vec<Input>,
    /// The time up to which all has now been taken.
    pub reached: Time,
    pub progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Idle,
    CaughtUp,
    Behind,
}

impl Intake {
    pub fn new(ring: Ring, egress: Egress, calls: Calls) -> Self {
        Self {
            ring,
            egress,
            calls,
            clock: Clock::start(),
            lookups: VecDeque::new(),
            lost: 0,
            would_hide: None,
        }
    }

    /// Readable when the kernel has more.
    pub fn ring(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    pub fn take(&mut self) -> Batch {
        let started = self.clock.now();
        let mut readings = Vec::new();
        while readings.len() < BATCH
            && let Some(understood) = self.ring.next(|record| {
                sensor::read(record, |subject, reading| readings.push((subject, reading)))
            })
        {
            self.lost += u64::from(understood.is_none());
        }
        let (reached, progress) = match readings.last() {
            None => (started, Progress::Idle),
            Some(_) if readings.len() < BATCH => (started, Progress::CaughtUp),
            Some((last, _)) => (last.time(&self.clock), Progress::Behind),
        };
        // Taken after the ring, so that a lookup is here no later than the connect that followed it.
        self.take_lookups();
        let mut seen = Vec::with_capacity(readings.len());
        for (subject, reading) in readings {
            self.due_lookups(subject.time(&self.clock), &mut seen);
            let what = self.interpret(subject, reading);
            seen.extend(what.map(|what| Input::Kernel(subject.observed(&self.clock, what))));
        }
        self.due_lookups(reached, &mut seen);

        // The logs are read second and fed first, so that a record written before an exec is known at that exec.
        let mut inputs = Vec::new();
        self.calls.poll(self.clock.now(), &mut inputs);
        inputs.append(&mut seen);
        Batch { inputs, reached, progress }
    }

    fn take_lookups(&mut self) {
        let mut lookups = Vec::new();
        self.lost += self.egress.lookups(&mut lookups);
        self.lookups.extend(lookups.into_iter().map(|lookup| {
            let seen = Seen::Act { detail: Detail::Dns(lookup.dns), state_of: None };
            Subject(lookup.header).observed(&self.clock, seen)
        }));
    }

    fn due_lookups(&mut self, time: Time, out: &mut Vec<Input>) {
        while let Some(lookup) = self.lookups.pop_front_if(|lookup| lookup.time <= time) {
            out.push(Input::Kernel(lookup));
        }
    }

    /// Adds what the harnesses' files and the proxy know. An exec's environment goes no further than this.
    fn interpret(&mut self, subject: Subject, reading: Reading) -> Option<Seen> {
        let Subject(who) = subject;
        Some(match reading {
            Reading::Began => Seen::Began,
            Reading::NewNetwork => {
                tracing::warn!("{:#}", self.egress.serve(who.pid).err()?);
                let what = "a network namespace with no DNS proxy".into();
                let detail = Detail::BlindSpot { what, op: Some("lookup".into()) };
                Seen::Act { detail, state_of: None }
            }
            Reading::Exec { exe, exec, env } => {
                let hints = Box::new(self.calls.hints(&exe, &exec.argv, &env));
                Seen::Exec { exe, hints, detail: Detail::Exec(exec) }
            }
            Reading::Log { path, inode, size } => {
                let log = text::from_bytes(path.as_os_str().as_encoded_bytes());
                let name = self.calls.opened(&LogOpen {
                    path,
                    inode,
                    size,
                    process: subject.process(),
                    pid: who.pid,
                });
                Seen::Harness { name, log }
            }
            Reading::Act(mut detail) => {
                let mut state_of = None;
                match &mut detail {
                    Detail::File(file) if file.is_change() => {
                        state_of = self.calls.state_of(&file.path);
                    }
                    Detail::Connect(connect) if connect.proto == Proto::Unix => {
                        if self
                            .would_hide
                            .as_ref()
                            .is_some_and(|hides| hides(connect.addr.as_ref()))
                        {
                            connect.verdict = Verdict::WouldDeny;
                        }
                    }
                    Detail::Connect(connect) if !connect.inbound => {
                        let port = connect.port.unwrap_or(0);
                        let addr = connect.addr.parse().ok();
                        connect.domain = addr.and_then(|addr| {
                            self.egress.name_of(addr, port, who.process, who.lineage)
                        });
                    }
                    _ => {}
                }
                Seen::Act { detail, state_of }
            }
        })
    }
}
