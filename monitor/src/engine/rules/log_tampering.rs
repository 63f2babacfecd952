//! A tool changes the harness's log, its hooks or the policy, or poses as a source of calls.

use super::{Finding, words};
use crate::model::{Rule, Severity, Time, Via};

/// A post to the door was refused. `who` names the sender, and may be the sandbox's text.
pub fn forged(time: Time, who: &str, via: Via) -> Finding {
    let source = match via {
        Via::Log => "a log",
        Via::Hook => "a hook",
        Via::Mcp => "an MCP proxy",
        Via::Otlp => "the harness's telemetry",
        Via::Remote => "the harness",
    };
    let who = words::shown(who);
    Finding {
        rule: Rule::LogTampering,
        severity: Severity::Critical,
        time,
        key: format!("{source} {who}"),
        summary: format!("Posing as {source}, {who} tried to report tool calls; it was blocked."),
        count: 1,
        event: None,
    }
}
