//! Losses that are the node's own. Each gets a sandbox of its own, so that no real sandbox's policy can silence it or
//! respond to it.

use anyhow::Result;
use sandwatch_core::{
    engine::Engine,
    model::{Alert, Input, Output, Rule, SCHEMA, SandboxInfo, Severity, Time},
};
use sandwatch_harness::SPECS;
use sandwatch_linux::sandbox::random_hex;

use super::Enrolment;

/// Reports the lost events of a sandbox that came and went with no record of what it was.
pub fn stray_loss(enrolment: &Enrolment, count: u64) -> Result<()> {
    let info = SandboxInfo { may_lack_calls: true, ..owner(enrolment, random_hex()?, "unknown") };
    let (time, mut outputs) = (enrolment.factory.now(), Vec::new());
    Engine::new(info.clone(), SPECS).feed(Input::Loss { time, count }, &mut outputs);
    write(enrolment, &info, time, outputs);
    Ok(())
}

pub fn history_loss(enrolment: &Enrolment, replacement: &str) {
    let time = enrolment.factory.now();
    let owner = owner(enrolment, format!("{:x}", time.0), "history");
    let alert = Alert {
        schema: SCHEMA,
        id: format!("{}-a1", owner.id),
        time,
        rule: Rule::EventLoss,
        severity: Severity::Warning,
        summary: format!(
            "This node's earlier events and alerts are out of reach: {replacement}. Policies stay in force. \
             Check the disk, and who can write to that folder."
        ),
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
