//! Parts of alert summaries. All of a sandbox's text goes through [`shown`].

use super::Scene;
use crate::{
    model::{Detail, Event, FileAccess, FileOp, Origin, Verdict, text::printable},
    policy::detect::Spellings,
};

pub fn shown(text: &str) -> String {
    printable(text, 200)
}

pub fn program(event: &Event) -> String {
    match (&event.exe, event.pid) {
        (Some(exe), _) => shown(exe),
        (None, Some(pid)) => format!("pid {pid}"),
        (None, None) => "a socket of the sandbox".into(),
    }
}

/// Who acted: the script or package behind the event's process, or else its program.
pub fn actor(event: &Event, scene: &Scene) -> String {
    sentence(&script_or_program(event, scene))
}

/// The same inside a sentence.
pub fn script_or_program(event: &Event, scene: &Scene) -> String {
    match scene.context {
        Some(context) if context.is_harness() => "the harness".into(),
        context => {
            context.and_then(|it| it.script()).map_or_else(|| program(event), |it| shown(&it))
        }
    }
}

/// Who made the event's exec.
pub fn starter(scene: &Scene) -> String {
    scene
        .context
        .and_then(|it| it.starter())
        .map_or_else(|| "The command".into(), |it| sentence(&shown(&it)))
}

/// An exec as a clause: `The script ./a.sh started crontab`.
pub fn start(event: &Event, scene: &Scene) -> String {
    let name = scene.program().and_then(|it| it.script()).map_or_else(|| program(event), shown);
    format!("{} started {name}", starter(scene))
}

/// Capitalises an article, and leaves a program's name as it is.
fn sentence(subject: &str) -> String {
    match subject.split_once(' ') {
        Some(("the", rest)) => format!("The {rest}"),
        Some(("a", rest)) => format!("A {rest}"),
        _ => subject.into(),
    }
}

/// A path as a person would write it.
pub fn place(path: &Spellings) -> String {
    shown(
        path.project
            .as_ref()
            .filter(|_| path.home.as_ref().is_none_or(|it| !it.starts_with("~/.")))
            .or(path.home.as_ref())
            .unwrap_or(&path.absolute),
    )
}

/// What an operation did to one of its paths.
pub fn verb(file: &FileAccess, path: &Spellings) -> &'static str {
    let is_source = file.from.as_ref() == Some(&path.absolute);
    match file.op {
        FileOp::Read => "read",
        FileOp::Delete => "deleted",
        FileOp::Rename if is_source => "moved away",
        FileOp::Link if is_source => "made a link to",
        FileOp::Rename => "put a file at",
        FileOp::Write if file.created => "made",
        FileOp::Mkdir | FileOp::Mknod | FileOp::Link | FileOp::Symlink => "made",
        FileOp::Write | FileOp::Truncate => "changed",
        FileOp::Chmod => "changed the mode of",
        FileOp::Chown => "changed the owner of",
    }
}

/// [`calls`], with the script or package behind the event's process.
pub fn owner(event: &Event, scene: &Scene) -> String {
    let script =
        scene.context.filter(|_| event.origin == Some(Origin::Call)).and_then(|it| it.script());
    let script = script.filter(|it| event.exe.as_deref().is_none_or(|exe| !it.ends_with(exe)));
    let script = script.map(|it| format!("{} in ", shown(&it))).unwrap_or_default();
    format!("{script}{}", calls(event, scene))
}

/// Whom the event's process works for: ``call c1 (Bash `make`)``, `the harness`.
pub fn calls(event: &Event, scene: &Scene) -> String {
    let calls: Vec<String> =
        scene.calls.iter().take(3).map(|call| call.borrow().describe()).collect();
    match event.origin {
        Some(Origin::Call) => calls.join(" or "),
        Some(Origin::Harness) => "the harness".into(),
        Some(Origin::Hook) => "a hook".into(),
        Some(Origin::Server) => "a tool server".into(),
        Some(Origin::Infrastructure) => "the sandbox's own command".into(),
        Some(Origin::Unexplained) => "no known call".into(),
        Some(Origin::Pending) | None => "a call not yet known".into(),
    }
}

/// The event as a clause: `/usr/bin/touch wrote /work/a`.
pub fn action(event: &Event) -> String {
    format!("{} {}", program(event), predicate(event))
}

/// The same with no subject.
pub fn predicate(event: &Event) -> String {
    match &event.detail {
        Detail::Exec(_) => "started".into(),
        Detail::File(file) => {
            let verb = match file.op {
                FileOp::Read => "read",
                FileOp::Write => "wrote",
                FileOp::Truncate => "truncated",
                FileOp::Delete => "deleted",
                FileOp::Rename => "renamed a file to",
                FileOp::Link | FileOp::Symlink => "made the link",
                FileOp::Mkdir | FileOp::Mknod => "made",
                FileOp::Chmod => "changed the mode of",
                FileOp::Chown => "changed the owner of",
            };
            format!("{verb} {}", shown(&file.path))
        }
        Detail::Connect(connect) if connect.inbound && !is_blocked(event) => {
            format!("took a connection from {}", shown(&connect.addr))
        }
        Detail::Connect(connect) if is_blocked(event) => {
            format!("tried to reach {}", shown(&connect.peer()))
        }
        Detail::Connect(connect) => format!("connected to {}", shown(&connect.peer())),
        Detail::Listen(listen) => format!(
            "listened on {}",
            listen.port.map_or(shown(&listen.addr), |p| format!("port {p}"))
        ),
        Detail::Dns(dns) => format!("looked up {}", shown(&dns.domain)),
        Detail::BlindSpot { what, .. } => format!("used {what}"),
        Detail::Escape(escape) => shown(&escape.action()),
        other => format!("caused a {} event", other.kind()),
    }
}

fn is_blocked(event: &Event) -> bool {
    event.detail.verdict() == Some(Verdict::Denied)
}

pub fn outcome(event: &Event) -> &'static str {
    if is_blocked(event) { "it was blocked" } else { "it was not blocked" }
}
