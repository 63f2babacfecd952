//! File tools that run inside the harness, whose events are matched one by one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    calls::{Among, Calls, Known},
    command::file_name,
    lineage::{Attribution, Harness},
    matching::{found, keep},
    pending_events::Held,
};
use crate::model::{Detail, FileAccess, FileOp, Intent, Method, ProcessId, Time, path::is_below};

/// How many paths each collection holds.
const MAX_PATHS: usize = 4096;
const MAX_INPUTS: usize = 64;
/// How much later than its effect a generic harness may date a file call that it logs afterwards.
const LOGGED_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HarnessFiles {
    /// Written by a harness while no call was open, so taken for its own files during a call too.
    own: BTreeSet<String>,
    /// Old names with their new ones, by which the temporary file of an atomic write is known.
    renamed: BTreeMap<String, String>,
    /// When which harness wrote to which history of its own, newest first.
    inputs: VecDeque<(ProcessId, String, Time)>,
}

impl HarnessFiles {
    pub fn keep(&mut self, path: &str) {
        if self.own.len() < MAX_PATHS && !self.own.contains(path) {
            self.own.insert(path.into());
        }
    }

    pub fn note(&mut self, detail: &Detail) {
        if let Detail::File(FileAccess { op: FileOp::Rename, path, from: Some(from), .. }) = detail
            && detail.is_effect()
        {
            if self.renamed.len() >= MAX_PATHS {
                self.renamed.clear();
            }
            self.renamed.insert(from.clone(), path.clone());
        }
    }

    /// For what a harness's own process does to a file of its own.
    pub fn note_state(&mut self, harness: ProcessId, time: Time, detail: &Detail) {
        if let Detail::File(FileAccess { op: FileOp::Write, path, .. }) = detail
            && file_name(path).contains("history")
        {
            self.inputs.push_front((harness, file_name(path).into(), time));
            self.inputs.truncate(MAX_INPUTS);
        }
    }

    /// When the harness last saved a line of input up to `time`.
    pub fn last_input(&self, harness: ProcessId, history: &str, time: Time) -> Option<Time> {
        // It saves the line while it starts the command, and not always before.
        let is_it = |(by, name, at): &&(ProcessId, String, Time)| {
            *by == harness && name == history && *at <= time + LOGGED_AFTER
        };
        self.inputs.iter().find(is_it).map(|(.., at)| *at)
    }

    /// Like `last_input`, but uses up that line and the earlier ones.
    pub fn take_input(&mut self, harness: ProcessId, history: &str, time: Time) -> Option<Time> {
        let latest = self.last_input(harness, history, time)?;
        self.inputs.retain(|(by, name, at)| *by != harness || name != history || *at > latest);
        Some(latest)
    }

    /// Whether this is part of writing one of `paths`: the file or what is below it, a temporary file for it, or a
    /// folder above it.
    pub fn serves(&self, paths: &[String], file: &FileAccess) -> bool {
        let is_temporary = |name: &str, path: &str| {
            name.strip_prefix(path).is_some_and(|end| {
                end.starts_with('.') && end.contains("tmp") && !end.contains('/')
            }) || self.renamed.get(name).is_some_and(|renamed| renamed == path)
        };
        paths.iter().any(|path| {
            file.path == *path
                || is_below(&file.path, path)
                || (file.op == FileOp::Rename && file.from.as_ref() == Some(path))
                || is_temporary(&file.path, path)
                || (file.op == FileOp::Mkdir && is_below(path, &file.path))
        })
    }

    fn names(&self, call: &Known, file: &FileAccess) -> bool {
        match &call.intent {
            Intent::Read { paths, .. } => paths.iter().any(|path| {
                file.path == *path || (file.op == FileOp::Read && is_below(&file.path, path))
            }),
            Intent::Write { paths, .. } => self.serves(paths, file),
            // A harness may read a file that a command has shown, to know later whether it has changed.
            Intent::Run(_) if file.op == FileOp::Read && file.secret.is_none() => {
                let commands = call.script.iter().flat_map(|it| &it.commands);
                let mut words = commands.flat_map(|it| it.iter().skip(1).flatten());
                words.any(|it| {
                    file.path == *it
                        || file
                            .path
                            .strip_suffix(it.trim_start_matches("./"))
                            .is_some_and(|it| it.ends_with('/'))
                })
            }
            _ => false,
        }
    }

    /// The attribution of one event of the harness's own process. None while it must wait.
    pub fn decide(
        &mut self,
        event: &Held,
        harness: &Harness,
        calls: &Calls,
        is_due: bool,
    ) -> Option<Attribution> {
        let Detail::File(file) = &event.detail else { return Some(Attribution::Harness) };
        let is_state = event.state_of.as_ref() == Some(&harness.name)
            || self.own.contains(&file.path)
            || (file.op == FileOp::Rename
                && file.from.as_ref().is_some_and(|from| self.own.contains(from)));
        let select =
            |among, test: &dyn Fn(&Known) -> bool| calls.select(among, Some(harness.process), test);
        let current = Among::at(event.time);

        let named = select(current, &|call| call.is_open_at(event.time) && self.names(call, file));
        let writers = keep(&named, |call| matches!(call.intent, Intent::Write { .. }));
        let file_tools = keep(&named, |call| !matches!(call.intent, Intent::Run(_)));
        let named = if file_tools.is_empty() && !is_state { named } else { file_tools };
        let named = if file.is_change() && !writers.is_empty() { writers } else { named };
        // A call that looks open may have ended, with the next one's record still to come.
        let is_sure = matches!(named.as_slice(), [call] if call.borrow().ended.is_some());
        if !is_sure && !is_due {
            return None;
        }
        let by_path = found(named, Method::Path).or_else(|| {
            let latest = event.time + LOGGED_AFTER;
            let is_late = |call: &Known| call.asked > event.time && call.begun_by(latest);
            let late = select(Among::During(event.time, latest), &|call| {
                harness.name.is_native() && is_late(call) && self.names(call, file)
            });
            found(late, Method::Path)
        });
        if by_path.is_some() || !file.is_change() || is_state {
            return by_path.or(Some(Attribution::Harness));
        }

        let open = select(current, &|call| call.is_in_window_at(event.time));
        if open.is_empty() {
            let is_refused = |call: &Known| {
                call.denied
                    && call.begun_by(event.time)
                    && matches!(&call.intent, Intent::Write { paths, .. } if paths.contains(&file.path))
            };
            if let Some(call) = select(Among::Lasting(event.time), &is_refused).pop() {
                return found(vec![call], Method::Path);
            }
            self.keep(&file.path);
        }
        let in_process = keep(&open, |call| {
            call.server.is_none() && !matches!(call.intent, Intent::Run(_) | Intent::Nothing)
        });
        found(in_process, Method::Window).or(Some(Attribution::Harness))
    }
}
