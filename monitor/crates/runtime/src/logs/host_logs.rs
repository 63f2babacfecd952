//! Native logs on the host, which a harness outside the sandbox writes.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use sandwatch_core::model::{Input, SandboxInfo, Time, Via};
use sandwatch_harness::{
    Format, Problem, json,
    native::Native,
    paths,
    record::{self, Clock, Context, Dating, Reading},
};
use sandwatch_linux::files::{Budget, Reader, Root, is_lost};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Calls, log,
    tail::{Line, Tail},
};

const NAME: &str = "{name}";
/// Roughly the bytes that one poll reads of one log.
const BUDGET: usize = 4 << 20;

#[derive(Default)]
pub struct HostLogs {
    logs: Vec<HostLog>,
    budget: Budget,
}

#[derive(Default, Serialize, Deserialize)]
struct HostLog {
    /// As the selector gives it.
    pattern: PathBuf,
    /// The inode of the file that `tail` is in.
    inode: Option<u64>,
    tail: Tail,
    #[serde(skip)]
    file: Option<Reader>,
    /// It can't be read, which has been reported.
    #[serde(skip)]
    is_reported: bool,
    #[serde(skip)]
    dating: Dating,
}

impl HostLogs {
    /// Follows the logs with these patterns from now on. A new log's existing content may be an earlier sandbox's, and
    /// is skipped.
    pub fn name(&mut self, patterns: &[PathBuf], sandbox: &SandboxInfo) {
        let root = &Root::own(&self.budget);
        self.logs.retain(|log| patterns.contains(&log.pattern));
        for pattern in patterns {
            if self.logs.iter().all(|log| log.pattern != *pattern) {
                let mut log = HostLog { pattern: pattern.clone(), ..HostLog::default() };
                // The first poll tries again, and reports a failure.
                let _ = path(root, pattern, sandbox).and_then(|path| log.open(root, &path, true));
                self.logs.push(log);
            }
        }
    }

    pub fn poll(&mut self, calls: &Calls, sandbox: &SandboxInfo, now: Time, out: &mut Vec<Input>) {
        let clock = Clock { now, steps: calls.steps };
        for log in &mut self.logs {
            let read = log.poll(&Root::own(&self.budget), calls, sandbox, clock, out);
            let failure = read.err().filter(|error| error.kind() != ErrorKind::NotFound);
            let is_reported = std::mem::replace(&mut log.is_reported, failure.is_some());
            let failure = failure.filter(|_| !is_reported);
            out.extend(failure.map(|error| log::unreadable(now, &log.pattern, &error)));
        }
    }

    /// As [`Calls::untimed`]. A write to a shared log would wake every sandbox, so it counts only for one that has had
    /// a record with no time in it.
    pub(crate) fn untimed(&self) -> impl Iterator<Item = (&Reader, u64)> {
        let is_untimed = |log: &&HostLog| match log.dating {
            Dating::Unknown => !log.is_shared(),
            dating => dating == Dating::ByReading,
        };
        self.logs.iter().filter(is_untimed).filter_map(|log| log.file.as_ref().zip(log.inode))
    }

    pub fn checkpoint(&self) -> Value {
        let saved = |log: &HostLog| HostLog {
            pattern: log.pattern.clone(),
            inode: log.inode,
            tail: log.tail.saved(),
            ..HostLog::default()
        };
        serde_json::to_value(self.logs.iter().map(saved).collect::<Vec<_>>()).unwrap_or_default()
    }

    /// Goes back to the saved positions, in the logs that are still named.
    pub fn resume(&mut self, saved: Value) {
        for saved in serde_json::from_value::<Vec<HostLog>>(saved).unwrap_or_default() {
            if let Some(log) = self.logs.iter_mut().find(|log| log.pattern == saved.pattern) {
                *log = saved;
            }
        }
    }
}

/// Whoever starts a container chooses its name, which must not lead to another file.
fn path(root: &Root, pattern: &Path, sandbox: &SandboxInfo) -> io::Result<PathBuf> {
    let (text, name) = (paths::text(pattern), &*sandbox.name);
    if text.contains(NAME) && (matches!(name, "" | "." | "..") || name.contains(['/', '\\'])) {
        return Err(io::Error::other(
            "the sandbox's name is not one plain path component; use a log whose records carry `sandbox`",
        ));
    }
    Ok(root.resolve_path(&paths::path(&text.replace(NAME, name))))
}

impl HostLog {
    fn is_shared(&self) -> bool {
        !paths::text(&self.pattern).contains(NAME)
    }

    fn open(&mut self, root: &Root, path: &Path, skips_content: bool) -> io::Result<()> {
        let file = root.open(path)?;
        let found = file.found();
        self.tail = Tail::from(if skips_content { found.size } else { 0 });
        self.tail.mark(&file);
        (self.inode, self.file) = (Some(found.id.inode), Some(file));
        Ok(())
    }

    fn poll(
        &mut self,
        root: &Root,
        calls: &Calls,
        sandbox: &SandboxInfo,
        clock: Clock,
        out: &mut Vec<Input>,
    ) -> io::Result<()> {
        let path = path(root, &self.pattern, sandbox)?;
        if let (None, Some(inode)) = (&self.file, self.inode) {
            self.file = match root.open_inode(&path, inode) {
                Err(error) if is_lost(&error) => return Err(error),
                opened => opened.ok().map(|(file, _)| file),
            };
        }
        let (is_shared, session) =
            (self.is_shared(), paths::text(path.file_stem().unwrap_or_default().as_ref()));
        let mut read = |log: &mut Self| {
            let Some(file) = &log.file else { return Ok(0) };
            let files = &calls.view();
            let context = &mut Context::new(session.as_str().into(), &calls.follower.cwd);
            let spent = log.tail.read(file, BUDGET, &mut |line| {
                let Line::New(number, bytes, _) = line else { return };
                let reading = &mut Reading { context, files, via: Via::Log, clock, out };
                let problem = bytes.and_then(|it| take(it, sandbox, is_shared, reading)).err();
                out.extend(problem.map(|it| log::news(clock.now, &path, Some(number), it)));
            });
            log.dating = log.dating.max(context.dating);
            spent
        };
        // Looked up first, so that a rotated file is left only after a read that came later than the rotation.
        let current = root.inode(&path);
        let spent = read(self)?;
        if (Some(current?) != self.inode || self.file.is_none()) && spent < BUDGET {
            self.open(root, &path, false)?;
            read(self)?;
        }
        Ok(())
    }
}

fn take(
    line: &[u8],
    sandbox: &SandboxInfo,
    is_shared: bool,
    log: &mut Reading,
) -> Result<(), Problem> {
    let record = json::parse(line).filter(Value::is_object);
    let record = record.ok_or_else(|| json::problem(line, "not a JSON object"))?;
    if !Native.wrote(&record) {
        return Ok(());
    }
    if is_shared {
        let name = record::name(&record["sandbox"]).ok_or("it names no `sandbox`")?;
        if !sandbox.is_called(&name) {
            return Ok(());
        }
    }
    Native.read(&record, log)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    fn append(path: &Path, sandbox: &str, id: &str) {
        let mut file = fs::File::options().append(true).create(true).open(path).unwrap();
        writeln!(file, r#"{{"type":"call","sandbox":"{sandbox}","id":"{id}","tool":"t"}}"#)
            .unwrap();
    }

    fn polled(logs: &mut HostLogs, sandbox: &SandboxInfo) -> Vec<String> {
        let mut out = Vec::new();
        logs.poll(&Calls::inside(&[]), sandbox, Time(0), &mut out);
        let describe = |input| match input {
            Input::Call(call) => call.id.as_str().to_owned(),
            Input::Log(news) => news.problem,
            other => panic!("{other:?}"),
        };
        out.into_iter().map(describe).collect()
    }

    #[test]
    fn a_shared_log_gives_a_sandbox_its_own_new_calls_through_a_rotation_and_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [folder.path().join("calls.jsonl")];
        let (path, sandbox) = (&paths[0], SandboxInfo { name: "a".into(), ..Default::default() });
        append(path, "a", "old");
        let mut logs = HostLogs::default();
        logs.name(&paths, &sandbox);
        append(path, "b", "other");
        append(path, "a", "c1");
        assert_eq!(polled(&mut logs, &sandbox), ["c1"]);

        let saved = logs.checkpoint();
        append(path, "a", "c2");
        fs::rename(path, path.with_extension("1")).unwrap();
        append(path, "a", "c3");
        append(path, "", "c4");
        let mut logs = HostLogs::default();
        logs.name(&paths, &sandbox);
        logs.resume(saved);
        assert_eq!(polled(&mut logs, &sandbox), ["c2", "c3", "it names no `sandbox`"]);
    }

    #[test]
    fn a_name_that_would_lead_elsewhere_is_refused_and_reported_once() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["..", "../other", "a/b"] {
            let sandbox = SandboxInfo { name: name.into(), ..Default::default() };
            let mut logs = HostLogs::default();
            logs.name(&[folder.path().join("logs/{name}/calls.jsonl")], &sandbox);
            assert!(polled(&mut logs, &sandbox)[0].contains("not one plain path component"));
            assert!(polled(&mut logs, &sandbox).is_empty());
        }
    }
}
