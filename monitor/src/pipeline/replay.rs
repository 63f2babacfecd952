//! Runs a recording through the engine.

use std::{fmt::Write, io::BufRead};

use anyhow::Result;

use super::{Outputs, Report, flow::Flow};
use crate::{
    model::{Detail, Input, Local, Observation, PolicySource, Seen, Time, Verdict},
    output::recording::{self, RecordingError},
    policy::{Policy, Who},
};

/// With a `policy`, that takes the place of the recorded one, and connections are judged again by it.
pub fn replay(
    recording: impl BufRead,
    policy: Option<PolicySource>,
    outputs: Outputs,
) -> Result<Report> {
    let (sandbox, inputs) = recording::read(recording)?;
    let replacement = policy.as_ref().map(Policy::parse).transpose()?;
    let mut flow = Flow::new(sandbox, outputs)?;
    if let Some(source) = policy {
        flow.feed(Input::Policy(source));
    }
    let (mut last, mut is_whole, mut damage) = (Time::default(), false, None);
    for input in inputs {
        let mut input = match input {
            Ok(input) => input,
            Err(RecordingError::Cut { .. }) => break,
            Err(error) => {
                damage = Some(error);
                break;
            }
        };
        match (&mut input, &replacement) {
            (Input::Policy(_), Some(_)) => continue,
            (Input::Policy(source), None) => drop(Policy::parse(source)?),
            (Input::Kernel(observation), policy) => {
                last = observation.time;
                if let Some(policy) = policy {
                    judge_again(observation, policy);
                }
            }
            (Input::End(_), _) => is_whole = true,
            _ => {}
        }
        flow.feed(input);
    }
    if !is_whole {
        flow.feed(Input::End(last));
    }
    let mut report = flow.finish();
    if let Some(error) = damage {
        return Err(error.into());
    }
    if !is_whole {
        writeln!(
            report.summary,
            "The recording stops before its run did; this is all that it holds."
        )?;
    }
    Ok(report)
}

/// What was blocked and is still not allowed stays `denied`; what got through can only be `would_deny`.
fn judge_again(observation: &mut Observation, policy: &Policy) {
    let Seen::Act { detail: Detail::Connect(connect), .. } = &mut observation.seen else { return };
    let Ok(addr) = connect.addr.parse() else { return };
    let port = connect.port.unwrap_or(0);
    let who = if observation.lineage.is_some() { Who::Tool } else { Who::Harness };
    let is_allowed = match connect.local {
        _ if connect.inbound => true,
        Some(Local::Own) => true,
        Some(Local::Closed) => !policy.denies(addr, port),
        None => policy.allows(addr, port, who),
    };
    connect.verdict = match connect.verdict {
        _ if is_allowed => Verdict::Allowed,
        Verdict::Denied => Verdict::Denied,
        Verdict::Allowed | Verdict::WouldDeny => Verdict::WouldDeny,
    };
}
