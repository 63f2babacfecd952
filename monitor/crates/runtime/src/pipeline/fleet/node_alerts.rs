//! Alerts that are the node's own. Each gets a sandbox of its own, so that no real sandbox's policy can silence it or
//! respond to it.

use std::time::Duration;

use anyhow::Result;
use sandwatch_core::{
    config::Selector,
    engine::Engine,
    model::{
        Alert, Input, Output, Rule, SCHEMA, SandboxInfo, Severity, Time, Workload, text::printable,
    },
};
use sandwatch_harness::SPECS;
use sandwatch_linux::sandbox::random_hex;

use super::{Enrolment, enrolment};

const MAX_ERROR_CHARS: usize = 600;

/// Reports the lost events of a sandbox that came and went with no record of what it was.
pub fn stray_loss(enrolment: &Enrolment, count: u64) -> Result<()> {
    let info = SandboxInfo { may_lack_calls: true, ..owner(enrolment, random_hex()?, "unknown") };
    let (time, mut outputs) = (enrolment.factory.now(), Vec::new());
    Engine::new(info.clone(), SPECS).feed(Input::Loss { time, count }, &mut outputs);
    write(enrolment, &info, time, outputs);
    Ok(())
}

pub fn history_loss(enrolment: &Enrolment, replacement: &str) {
    let summary = format!(
        "This node's earlier events and alerts are out of reach: {replacement}. Policies stay in force. \
         Check the disk, and who can write to that folder."
    );
    warn(enrolment, "history", Workload::default(), Rule::EventLoss, summary);
}

pub fn blindness(enrolment: &Enrolment, reason: &str) {
    let summary = format!(
        "No sandbox of this node is fully watched, because {reason}. Egress is still policed."
    );
    warn(enrolment, "sensors", Workload::default(), Rule::EventLoss, summary);
}

pub fn config_refused(enrolment: &Enrolment, error: &anyhow::Error) {
    let error = printable(&format!("{error:#}"), MAX_ERROR_CHARS);
    let summary = format!(
        "The daemon has started with its last good config, because the present one is refused: {error}. \
         Correct the file, and the daemon takes it up."
    );
    warn(enrolment, "config", Workload::default(), Rule::ConfigRefused, summary);
}

pub fn unheld_containers(enrolment: &Enrolment, problem: &str) {
    let summary = format!(
        "A pod that starts on this node while the daemon is down or behind runs with no policy, because {}.",
        printable(problem, MAX_ERROR_CHARS)
    );
    warn(enrolment, "nri", Workload::default(), Rule::UnprotectedSandbox, summary);
}

/// `count` containers came and went before the daemon could look, the first of them `since` this long.
pub fn unnamed_containers(enrolment: &Enrolment, count: usize, since: Duration) {
    let (seconds, containers) =
        (since.as_secs_f64(), if count == 1 { "container" } else { "containers" });
    let summary = format!(
        "{count} {containers} came and went in the last {seconds:.2} s, while the daemon was down or behind, and left no name; \
         any that a selector names ran with no policy. Start containers through sandwatch-runc or the OCI hook, \
         which hold each until it is policed."
    );
    warn(enrolment, "unknown", Workload::default(), Rule::UnprotectedSandbox, summary);
}

/// The container's runtime does not give what the selector's `key` needs.
pub fn unjudged_selector(
    enrolment: &Enrolment,
    cgroup: &str,
    workload: Workload,
    (selector, key): (&Selector, &str),
) {
    let place = printable(&selector.place(), MAX_ERROR_CHARS);
    let summary = format!(
        "This container is not under the table at {place}, though it may belong there, because its runtime has not \
         told its {key}. See the daemon's log; or select by another key, or narrow that table with `cgroup`."
    );
    let name = enrolment::name(cgroup, &workload);
    warn(enrolment, &name, workload, Rule::UnprotectedSandbox, summary);
}

fn warn(enrolment: &Enrolment, name: &str, workload: Workload, rule: Rule, summary: String) {
    let time = enrolment.factory.now();
    let id = random_hex().unwrap_or_else(|_| format!("{:x}", time.0));
    let owner = SandboxInfo { workload: workload.into(), ..owner(enrolment, id, name) };
    let alert = Alert {
        schema: SCHEMA,
        id: format!("{}-a1", owner.id),
        time,
        rule,
        severity: Severity::Warning,
        summary,
        node: owner.node.clone(),
        sandbox: owner.name.clone(),
        workload: owner.workload.clone(),
        attack: Vec::new(),
        blocked: false,
        session: None,
        call: None,
        candidates: Vec::new(),
        count: 1,
        evidence: Vec::new(),
    };
    write(enrolment, &owner, time, vec![Output::Alert(alert)]);
}

fn owner(enrolment: &Enrolment, id: String, name: &str) -> SandboxInfo {
    let node = enrolment.node.clone();
    SandboxInfo { id, name: name.into(), node, is_hosted: true, ..SandboxInfo::default() }
}

fn write(enrolment: &Enrolment, owner: &SandboxInfo, time: Time, outputs: Vec<Output>) {
    for output in [Output::Began(time)].into_iter().chain(outputs).chain([Output::Ended(time)]) {
        enrolment.factory.out.borrow_mut().write(owner, output);
    }
}
