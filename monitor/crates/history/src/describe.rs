//! One-line descriptions of events and alerts.

use std::fmt::{Display, Write};

use itertools::Itertools;
use sandwatch_core::model::{
    Alert, ApprovalState, Decided, Detail, Event, Exit, FileOp, Scope, Status, Time, Verdict,
    gains, text::printable,
};
use serde_json::Value;

/// The fields of a call's input that best describe it, best first.
const KEY_ARGUMENTS: &[&str] =
    &["command", "cmd", "pattern", "file_path", "path", "url", "query", "description"];

/// A time to the second, in a form that `--since` takes.
pub fn moment(time: Time) -> String {
    let text = time.to_string();
    format!("{}Z", text.split_once('.').map_or(text.as_str(), |(whole, _)| whole))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b, c and 2 more`.
pub fn some_of(all: impl IntoIterator<Item: Display>, max: usize) -> String {
    let mut all = all.into_iter();
    let shown = all.by_ref().take(max).join(", ");
    match all.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn alert(alert: &Alert) -> String {
    let Alert { id, severity, rule, summary, count, .. } = alert;
    let times = if *count > 1 { format!(" ×{count}") } else { String::new() };
    format!("{severity} {rule} {id}{times}: {summary}")
}

/// What a call asked for, by the argument that says most about it.
pub fn asked(input: &Value) -> String {
    match KEY_ARGUMENTS.iter().find_map(|name| input.get(name)).unwrap_or(input) {
        Value::String(text) => text.clone(),
        Value::Array(words) if words.iter().all(Value::is_string) => {
            command(words.iter().filter_map(Value::as_str))
        }
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn command<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let quote = |word: &str| {
        if word.is_empty() || word.contains(char::is_whitespace) {
            format!("'{word}'")
        } else {
            word.to_owned()
        }
    };
    words.map(quote).join(" ")
}

pub fn verdict(verdict: Verdict) -> &'static str {
    if verdict == Verdict::WouldDeny { "would be denied" } else { verdict.name() }
}

fn outcome(status: Status) -> &'static str {
    match status {
        Status::Ok => "ok",
        Status::Error => "failed",
        Status::Denied => "denied",
    }
}

fn decision(decided: &Decided) -> String {
    let Decided { standing, reason, egress, note, .. } = decided;
    let parts = [
        Some(standing.name().replace('_', " ")),
        note.request.as_ref().map(|request| format!(" as {}", request.id)),
        note.scope.map(|it| if it == Scope::Once { " once" } else { " for the session" }.into()),
        note.by.as_ref().map(|by| format!(" by {by}")),
        decided.unasked.then(|| ", had it been announced".into()),
        (*standing == ApprovalState::Allowed && !egress.is_empty())
            .then(|| format!(", with {}", gains(egress))),
        (*standing != ApprovalState::Allowed && !reason.is_empty()).then(|| format!(": {reason}")),
    ];
    parts.into_iter().flatten().collect()
}

/// What happened, without who did it. A command is cut at `width`.
pub fn event(event: &Event, width: usize) -> String {
    let why = |error: &Option<String>| error.as_ref().map_or(String::new(), |it| format!(": {it}"));
    let mut text = match &event.detail {
        Detail::Exec(exec) => printable(&command(exec.argv.iter().map(String::as_str)), width),
        Detail::Exit(Exit::Code { code }) => format!("exit {code}"),
        Detail::Exit(Exit::Signal { signal }) => format!("signal {signal}"),
        Detail::File(file) => match (&file.from, file.op) {
            (Some(from), FileOp::Rename) => format!("rename {from} → {}", file.path),
            (Some(from), op) => format!("{op} {} → {from}", file.path),
            (None, _) if file.created => format!("create {}", file.path),
            (None, op) => format!("{op} {}", file.path),
        },
        Detail::Connect(connect) if let Some(request) = &connect.request => {
            let objection = request.objection.map(|it| format!(": {it}")).unwrap_or_default();
            format!("request {} {}{}{objection}", request.method, connect.peer(), request.path)
        }
        Detail::Connect(connect) => {
            let verb = if connect.inbound { "accept" } else { "connect" };
            let addr = connect.domain.as_ref().map(|_| format!(" at {}", connect.addr));
            let addr = connect.proxy.as_ref().map(|it| format!(" through {it}")).or(addr);
            let problem = connect.unreadable.map(|it| format!(": {it}")).unwrap_or_default();
            format!(
                "{verb} {} {}{}{problem}",
                connect.proto,
                connect.peer(),
                addr.unwrap_or_default()
            )
        }
        Detail::Dns(dns) => format!("look up {}{}", dns.domain, why(&dns.error)),
        Detail::Listen(listen) => {
            let port = listen.port.map(|port| format!(" port {port}")).unwrap_or_default();
            format!("listen {} {}{port}", listen.proto, listen.addr)
        }
        Detail::Escape(escape) => escape.action(),
        Detail::BlindSpot { what, op } => format!("blind spot: {what}{}", why(op)),
        Detail::Call { input } => printable(&asked(input), width),
        Detail::Key(key) => {
            format!("{} {} in the {}{}", key.what, key.hash, key.place, why(&key.variable))
        }
        Detail::Result { status } => outcome(*status).to_owned(),
        Detail::Decision(decided) => decision(decided),
        Detail::Policy { status, error, by, allowed, accepted } => {
            let by = by.as_ref().map(|it| format!(" by {it}")).unwrap_or_default();
            match (allowed, accepted) {
                (Some(entry), _) => format!("added{by}: {entry}"),
                (_, Some(alert)) => format!("accepted{by}: alert {alert}"),
                _ => format!("policy reload{by}: {}{}", outcome(*status), why(error)),
            }
        }
        Detail::Action { action, by, status, error } => {
            format!("{action} by {by}: {}{}", outcome(*status), why(error))
        }
        Detail::Revert(revert) => revert.to_string(),
        Detail::Loss => format!("hole: {} lost", counted(event.count.unwrap_or(0), "event")),
    };
    let verdict = event.detail.verdict().filter(|it| *it != Verdict::Allowed).map(verdict);
    for note in verdict.into_iter().chain(event.truncated.then_some("cut")) {
        let _ = write!(text, " ({note})");
    }
    text
}
