//! Turns the kernel's records of one sandbox into observations, with what its logs, its files and the DNS proxy know.

use std::{
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
};

use monitor_common::records::flag;
use sandwatch_core::{
    model::{
        Actor, Detail, FileAccess, Guarded, ProcessId, Proto, Reading, Seen, Time, Verdict, text,
    },
    secrets::SecretTracker,
    shared_state::{Lookup, SharedFileTracker},
    state::SandboxState,
};
use sandwatch_harness::SESSION_TOKENS;
use sandwatch_linux::{egress::NameFiles, files::Root, kernel::cgroups, sensor::Subject};

use super::{JailLink, SharedStateCache, enforcement::Enforcement};
use crate::{
    control,
    logs::{Calls, HostLogs, LogOpen, Opened, Touch},
    pipeline::dataplane::Handle,
};

pub struct Observer {
    pub calls: Calls,
    pub host_logs: HostLogs,
    pub secrets: SecretTracker,
    pub name_files: NameFiles,
    /// None unless `run` started the sandbox.
    pub jail: Option<JailLink>,
    /// What `.` and `~` stand for in a hosted sandbox, once it has started.
    pub folders: Option<(String, String)>,
    shared: SharedFileTracker,
    cache: Handle<SharedStateCache>,
    /// The files in which the secrets were last searched for.
    view: Root,
}

impl Observer {
    pub fn new(calls: Calls, cache: Handle<SharedStateCache>) -> Self {
        let (host_logs, secrets, name_files, shared, view) = Default::default();
        Self {
            calls,
            host_logs,
            secrets,
            name_files,
            jail: None,
            folders: None,
            shared,
            cache,
            view,
        }
    }

    /// `env` is that of the sandbox's own command, and holds `NAME=value`.
    pub fn learn_environment(&mut self, env: &[String], state: &mut SandboxState) {
        let os = |part: &str| OsString::from_vec(text::to_bytes(part));
        let pairs = env.iter().filter_map(|pair| pair.split_once('='));
        self.learn_variables(
            &pairs.map(|(name, value)| (os(name), os(value))).collect::<Vec<_>>(),
            state,
        );
    }

    pub fn learn_variables(&mut self, env: &[(OsString, OsString)], state: &mut SandboxState) {
        state.parts().1.learn(env);
        self.secrets.trail.note_variables(env, state.engine().policy().harnesses());
    }

    /// Learns which files are secret or shared under a new policy. `now` is by the wall clock.
    pub fn survey(&mut self, state: &SandboxState, now: Time) {
        if let Some(folders) = &state.engine().sandbox().folders {
            self.shared.survey(state.engine().policy().shared(), folders, &self.calls.view());
        }
        self.secrets.forget_folders();
        self.find_secrets(state, now);
    }

    /// Learns which files are secret, if more has become known of the sandbox's folders.
    pub fn find_secrets(&mut self, state: &SandboxState, now: Time) {
        let view = self.calls.view();
        if view != self.view {
            self.secrets.forget_folders();
            self.view = view;
        }
        let given = state.engine().sandbox().folders.clone().map(|it| (it.work, it.home));
        let (work, home) = given.or_else(|| self.folders.clone()).unwrap_or_default();
        let (work, other) = self.calls.harness_folders().unwrap_or((work, None));
        let homes = other.into_iter().chain([home]).collect();
        self.secrets.survey(work, homes, state.engine(), &self.view, now);
    }

    /// Makes the next read of each shared file look at the file again.
    pub fn tick(&mut self) {
        self.shared.expire();
    }

    /// Marks the open of a secret, and tells the ledger of the use of a shared file.
    pub fn examine(
        &mut self,
        subject: Subject,
        time: Time,
        reading: &mut Reading,
        state: &mut SandboxState,
    ) {
        let (engine, redactor, ledger) = state.parts();
        let Subject(header) = subject;
        let actor = Actor {
            process: subject.process(),
            parent: ProcessId(header.parent),
            pid: header.pid,
            time,
            is_truncated: header.flags & flag::TRUNCATED != 0,
        };
        self.secrets.mark(&actor, reading, engine.policy(), &self.view, redactor, |device| {
            pids_of(actor.pid, device)
        });
        if let Some(ledger) = ledger {
            let known = &mut self.cache.borrow_mut().known;
            let (shared, files) = (engine.policy().shared(), &|| self.calls.root_of(actor.pid));
            Lookup { tracker: &mut self.shared, ledger, known, shared, files, actor: &actor }
                .at(reading);
        }
    }

    /// Turns a reading into what the engine is told. An exec's environment is dropped here.
    pub fn interpret(
        &mut self,
        subject: Subject,
        time: Time,
        reading: Reading,
        state: &mut SandboxState,
        enforcement: &mut Enforcement,
    ) -> Option<Seen> {
        let Subject(who) = subject;
        let detail = match reading {
            Reading::Began => return Some(Seen::Began),
            Reading::Exec { exe, exec, env } => {
                let mut hints = Box::new(self.calls.hints(&exec.argv, &env));
                hints.keys = state.parts().1.keys_in(&env, &SESSION_TOKENS);
                return Some(Seen::Exec { exe, hints, detail: Detail::Exec(exec) });
            }
            Reading::Log { path, inode, size } => {
                let log = text::path::spell(&path);
                let open =
                    LogOpen { path, inode, size, process: subject.process(), pid: who.pid, time };
                return Some(Seen::Harness { name: self.calls.opened(&open), log });
            }
            Reading::Opened { access, file, size } => {
                return Some(self.file(
                    subject,
                    time,
                    access,
                    Some(Opened { inode: file.inode, size }),
                ));
            }
            Reading::Act(Detail::File(file)) => return Some(self.file(subject, time, file, None)),
            Reading::NewNetwork => {
                // The stage of a runtime that enters the namespace exits at once. Left until the exec, the proxy
                // would come too late for the program's first lookup.
                if who.lineage == 0
                    && state.engine().sandbox().is_hosted
                    && !enforcement.gate.has_started()
                {
                    for pid in cgroups::processes(&enforcement.cgroup) {
                        let _ = enforcement.serve_dns(pid);
                    }
                }
                let error = enforcement.serve_dns(who.pid).err()?;
                tracing::warn!("{error:#}");
                let what = "a network namespace with no DNS proxy".into();
                Detail::BlindSpot { what, op: Some("lookup".into()) }
            }
            Reading::Failed { mut attempt, errno } => {
                let link = self.jail.as_mut()?;
                link.has_refused(&attempt, errno).then_some(())?;
                if let Detail::File(file) = &mut attempt {
                    file.created = false;
                    file.guarded = link.jail.reaches_history(file).then_some(Guarded::History);
                }
                attempt
            }
            Reading::Act(mut detail) => {
                match (&mut detail, &mut self.jail) {
                    (Detail::Connect(it), Some(link)) if it.proto == Proto::Unix => {
                        link.jail.judge_socket(it);
                    }
                    (Detail::Listen(it), Some(link)) if it.proto == Proto::Unix => {
                        link.jail.listened(&it.addr);
                    }
                    (Detail::Connect(it), None) if it.proto == Proto::Unix => {
                        it.judge_resolver(enforcement.policy.rules.mode().is_some());
                    }
                    (Detail::Connect(it), _) if !it.inbound => {
                        let is_denied = it.proto == Proto::Tcp && it.verdict == Verdict::Denied;
                        enforcement.has_cut_flows |= is_denied && it.is_of_stream();
                        let port = it.port.unwrap_or(0);
                        let name_of =
                            |addr| enforcement.gate.name_of(addr, port, who.process, who.lineage);
                        it.take_looked_up(it.address().and_then(name_of)).then_some(())?;
                    }
                    (Detail::BlindSpot { op: Some(_), .. }, _) => self.name_files.missed_changes(),
                    _ => {}
                }
                detail
            }
            Reading::Lapsed => {
                enforcement.has_cut_flows = true;
                return None;
            }
            Reading::CgroupMade(_) | Reading::CgroupGone { .. } => return None,
        };
        Some(Seen::Act { detail, state_of: None })
    }

    fn file(
        &mut self,
        Subject(who): Subject,
        time: Time,
        mut file: FileAccess,
        opened: Option<Opened>,
    ) -> Seen {
        if let Some(link) = &mut self.jail {
            link.judge(&mut file);
        }
        let mut state_of = None;
        if file.is_change() {
            self.name_files.changed(&file);
            let touch =
                Touch { file: &file, opened, time, pid: who.pid, is_marked: who.lineage != 0 };
            let may_be_checkout =
                || self.jail.as_ref().is_some_and(|it| it.jail.may_be_checkout(&file));
            let touched = self.calls.touched(&touch);
            file.guarded =
                touched.filter(|it| *it != Guarded::Hooks || !may_be_checkout()).or(file.guarded);
            state_of = self.calls.state_of(&file.path);
        }
        Seen::Act { detail: Detail::File(file), state_of }
    }
}

/// The pids by which the procfs on this device may know a process. None if the process has gone.
fn pids_of(pid: u32, procfs: u64) -> Option<Vec<u32>> {
    if fs::metadata("/proc").is_ok_and(|own| own.dev() == procfs) {
        return Some(vec![pid]);
    }
    let pids = control::status_field(pid, "NStgid:")?;
    // A process that is being reaped shows zeroes.
    pids.split_whitespace().map(|it| it.parse().ok().filter(|pid| *pid != 0)).collect()
}
