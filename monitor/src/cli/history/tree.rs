//! A session as a tree: calls, their processes, and each one's files and hosts.

use std::{collections::HashMap, io};

use itertools::Itertools;
use sandwatch_core::{
    model::{
        Alert, CallId, CallRef, Detail, Event, Exit, FileOp, Origin, ProcessId, Time, Verdict,
        text::printable,
    },
    policy::shell,
};
use sandwatch_history::describe::{self, counted, moment};
use sandwatch_tools::console::Printer;

/// Bounds the memory that a flood takes.
const MAX_NODES: usize = 200_000;
/// Processes below this depth are shown at it.
const MAX_DEPTH: usize = 16;
/// How many children of each kind an overview shows below one node.
const MAX_ALIKE: usize = 12;

/// In the order shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    #[default]
    Cause,
    Alert,
    Notable,
    Host,
    File,
    Process,
}

#[derive(Default)]
struct Node {
    kind: Kind,
    time: Time,
    text: String,
    /// What a call asked for.
    asked: String,
    /// How the call or process ended.
    outcome: Option<String>,
    count: u64,
    /// Reads that an overview only counts.
    reads: u64,
    execs: usize,
    /// It began as the shell of its call's command, whose exec has no line.
    is_shell: bool,
    depth: usize,
    children: Vec<usize>,
}

#[derive(Default)]
pub struct Tree {
    is_overview: bool,
    folds_routine: bool,
    folded: u64,
    /// The first is the root.
    nodes: Vec<Node>,
    /// By their headings, less a call's tool.
    causes: HashMap<String, usize>,
    processes: HashMap<(usize, ProcessId), usize>,
    pids: HashMap<(usize, u32), usize>,
    leaves: HashMap<(usize, String), usize>,
    omitted: u64,
}

impl Tree {
    pub fn new(is_overview: bool, folds_routine: bool) -> Self {
        Self { is_overview, folds_routine, nodes: vec![Node::default()], ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && self.folded == 0
    }

    fn add(&mut self, parent: usize, kind: Kind, time: Time, text: String) -> usize {
        let (index, depth) = (self.nodes.len(), self.nodes[parent].depth + 1);
        self.nodes.push(Node { kind, time, text, depth, ..Node::default() });
        self.nodes[parent].children.push(index);
        index
    }

    fn cause(
        &mut self,
        time: Time,
        call: Option<&CallRef>,
        candidates: &[CallId],
        origin: Option<Origin>,
    ) -> usize {
        let cause = match (call, origin) {
            (Some(call), _) => format!("call {}", call.id),
            _ if !candidates.is_empty() => {
                format!("one of the calls {}", candidates.iter().join(", "))
            }
            (_, Some(origin)) => origin.to_string(),
            _ => "sandbox".to_owned(),
        };
        if let Some(index) = self.causes.get(&cause) {
            return *index;
        }
        let text = call.map_or_else(|| cause.clone(), |call| format!("{cause} {}", call.tool));
        let index = self.add(0, Kind::Cause, time, text);
        self.causes.insert(cause, index);
        index
    }

    fn process(&mut self, cause: usize, event: &Event) -> usize {
        let (Some(id), Some(pid)) = (event.process, event.pid) else { return cause };
        if let Some(index) = self.processes.get(&(cause, id)) {
            return *index;
        }
        let parent = match &event.detail {
            Detail::Exec(exec) => self.pids.get(&(cause, exec.ppid)).copied(),
            _ => None,
        };
        let parent = parent.filter(|it| self.nodes[*it].depth < MAX_DEPTH).unwrap_or(cause);
        let text = format!("process {pid} {}", event.exe.as_deref().unwrap_or_default());
        let index = self.add(parent, Kind::Process, event.time, text);
        self.processes.insert((cause, id), index);
        self.pids.insert((cause, pid), index);
        index
    }

    pub fn event(&mut self, event: &Event) {
        if self.folds_routine && event.is_routine() {
            self.folded += event.count.unwrap_or(1);
            return;
        }
        // What was done to the sandbox is shown however much the sandbox did.
        if self.nodes.len() >= MAX_NODES * if event.process.is_some() { 1 } else { 2 } {
            self.omitted += 1;
            return;
        }
        let cause = self.cause(event.time, event.call.as_ref(), &event.candidates, event.origin);
        let text = describe::event(event, if self.is_overview { 160 } else { 4000 });
        let parent = self.process(cause, event);
        let is_wrapper = only_runs(event, &self.nodes[cause].asked);
        let node = &mut self.nodes[parent];
        let is_refused = event.detail.verdict().is_some_and(|it| it != Verdict::Allowed);
        let kind = match &event.detail {
            Detail::Call { input } => {
                node.asked = describe::asked(input);
                node.time = node.time.min(event.time);
                node.execs += 1;
                if node.execs == 1 {
                    node.text = format!("{}: {text}", node.text);
                }
                return;
            }
            Detail::Exit(Exit::Code { code: 0 }) => return,
            Detail::Result { .. } | Detail::Exit(_) => {
                node.outcome = Some(text);
                return;
            }
            Detail::Exec(_) if is_wrapper && self.folds_routine => {
                node.is_shell = true;
                self.folded += 1;
                return;
            }
            Detail::Exec(_) => {
                // The program is named too, since a process chooses its own argv.
                let exe = event.exe.as_deref().unwrap_or_default();
                node.execs += 1;
                // A shell becomes its last command, which must not seem to have done what the shell did before.
                let has_past = node.is_shell && !node.children.is_empty();
                if node.execs == 1 && parent != cause && !has_past {
                    node.text = format!("process {} {exe}: {text}", event.pid.unwrap_or(0));
                } else {
                    self.add(parent, Kind::Notable, event.time, format!("exec {exe}: {text}"));
                }
                return;
            }
            _ if is_refused => Kind::Notable,
            Detail::File(file) if file.secret.as_ref().is_some_and(|it| !it.own) => Kind::Notable,
            Detail::File(file) if self.is_overview && file.op == FileOp::Read => {
                node.reads += event.count.unwrap_or(1);
                return;
            }
            Detail::File(_) => Kind::File,
            Detail::Connect(_) | Detail::Dns(_) | Detail::Listen(_) => Kind::Host,
            Detail::BlindSpot { .. } | Detail::Escape(_) => Kind::Notable,
            _ => {
                self.add(parent, Kind::Cause, event.time, text);
                return;
            }
        };
        let key = (parent, text);
        let known = self.leaves.get(&key).copied();
        let index = known.unwrap_or_else(|| self.add(parent, kind, event.time, key.1.clone()));
        self.leaves.insert(key, index);
        self.nodes[index].count += event.count.unwrap_or(1);
    }

    pub fn alert(&mut self, alert: &Alert) {
        let origin = alert.evidence.first().and_then(|event| event.origin);
        let cause = self.cause(alert.time, alert.call.as_ref(), &alert.candidates, origin);
        self.add(cause, Kind::Alert, alert.time, format!("! {}", describe::alert(alert)));
    }

    pub fn print(&self, printer: &mut Printer) -> io::Result<()> {
        self.print_below(0, "", printer)?;
        if self.folded > 0 {
            let folded = counted(self.folded, "routine event");
            printer.line(&format!("Folded: {folded}, of wrappers, caches and the harness itself. Add --all to see them."))?;
        }
        if self.omitted > 0 {
            let omitted = counted(self.omitted, "later event");
            printer.line(&format!("Not shown: {omitted}. Use a filter, or --json."))?;
        }
        Ok(())
    }

    fn print_below(&self, index: usize, indent: &str, printer: &mut Printer) -> io::Result<()> {
        let mut children = self.nodes[index].children.clone();
        children.sort_by_key(|child| (self.nodes[*child].kind, self.nodes[*child].time));
        let mut lines = Vec::new();
        for alike in children.chunk_by(|a, b| self.nodes[*a].kind == self.nodes[*b].kind) {
            let kind = self.nodes[alike[0]].kind;
            let is_cut = self.is_overview && kind > Kind::Alert && alike.len() > MAX_ALIKE + 1;
            let (shown, rest) = alike.split_at(if is_cut { MAX_ALIKE } else { alike.len() });
            lines.extend(shown.iter().map(|child| (Some(*child), self.label(*child))));
            lines.extend(is_cut.then(|| (None, format!("… and {} more", rest.len()))));
        }
        let count = lines.len();
        for (place, (child, text)) in lines.into_iter().enumerate() {
            let (branch, stem) =
                if place + 1 == count { ("└─", "  ") } else { ("├─", "│ ") };
            printer.line(&format!("{indent}{branch} {text}"))?;
            if let Some(child) = child {
                self.print_below(child, &format!("{indent}{stem} "), printer)?;
            }
        }
        Ok(())
    }

    fn label(&self, index: usize) -> String {
        let node = &self.nodes[index];
        let is_dated = node.kind == Kind::Cause;
        let parts = [
            is_dated.then(|| moment(node.time)),
            Some(printable(&node.text, 10_000)),
            (node.count > 1).then(|| format!("×{}", node.count)),
            (node.reads > 0).then(|| format!("[{}]", counted(node.reads, "read"))),
            node.outcome.as_ref().map(|outcome| format!("[{outcome}]")),
        ];
        parts.into_iter().flatten().join(" ")
    }
}

/// Whether this is the exec of the system's shell for just this command, whose line would repeat its call's.
fn only_runs(event: &Event, command: &str) -> bool {
    let (Detail::Exec(exec), Some(exe)) = (&event.detail, event.exe.as_deref()) else {
        return false;
    };
    let is_installed = matches!(exe.rsplit_once('/'), Some(("/bin" | "/usr/bin", _)));
    is_installed
        && shell::is_shell(exe)
        && !exec.deleted
        && !command.is_empty()
        && matches!(&exec.argv[..], [_, flags, text] if ["-c", "-lc"].contains(&&**flags) && text == command)
}

#[cfg(test)]
mod tests {
    use sandwatch_core::model::{Exec, FileAccess, Method, Secret};

    use super::*;

    #[test]
    fn an_overview_keeps_a_shells_work_apart_from_its_last_command_and_lists_a_secret() {
        let exec = |exe: &str, argv: &[&str]| {
            let argv = argv.iter().map(|it| (*it).into()).collect();
            (exe.to_owned(), Detail::Exec(Exec { argv, ..Exec::default() }))
        };
        let file = |op, path: &str, secret| {
            (
                String::new(),
                Detail::File(FileAccess { secret, ..FileAccess::plain(op, path.into()) }),
            )
        };
        let command = "echo > a; cat key";
        let call = CallRef { id: "c1".into(), tool: "shell".into(), method: Method::Command };
        let of_call = Event { call: Some(call), origin: Some(Origin::Call), ..Event::default() };
        let mut tree = Tree::new(true, true);
        let input = serde_json::json!({"command": command});
        tree.event(&Event { detail: Detail::Call { input }, ..of_call.clone() });
        for (exe, detail) in [
            exec("/bin/bash", &["bash", "-c", command]),
            file(FileOp::Write, "/a", None),
            exec("/bin/cat", &["cat", "key"]),
            file(FileOp::Read, "/key", Some(Secret { name: "/key".into(), own: false }.into())),
        ] {
            let (exe, pid, process) = (Some(exe.into()), Some(7), Some(ProcessId(7)));
            tree.event(&Event { pid, process, exe, detail, ..of_call.clone() });
        }
        let lines = (2..tree.nodes.len()).map(|it| tree.label(it)).collect_vec();
        assert_eq!(lines[..3], ["process 7 /bin/bash", "write /a", "exec /bin/cat: cat key"]);
        assert!(lines[3].starts_with("read /key"), "{lines:?}");
    }

    #[test]
    fn a_program_cannot_fold_its_exec_by_ending_its_arguments_with_the_calls_command() {
        let folds = |exe: &str, flags: &str, command: &str| {
            let argv = ["bash", flags, command].map(String::from).into();
            let detail = Detail::Exec(Exec { argv, ..Exec::default() });
            only_runs(&Event { exe: Some(exe.into()), detail, ..Event::default() }, command)
        };
        assert!(folds("/usr/bin/bash", "-c", "make") && folds("/bin/dash", "-lc", "make"));
        assert!(!folds("/usr/bin/python3", "-c", "make"));
        assert!(!folds("/tmp/bash", "-c", "make"));
        assert!(!folds("/usr/bin/bash", "steal.sh", "make"));
        assert!(!folds("/usr/bin/bash", "-c", ""));
    }
}
