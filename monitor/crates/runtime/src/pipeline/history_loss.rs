//! What a monitor does once the store has replaced a damaged database.

use sandwatch_core::model::{Alert, Output, Rule, SCHEMA, SandboxInfo, Severity, Time};
use sandwatch_history::store::{Replacement, Store};

use super::{
    fleet::Fleet,
    sandbox::{SandboxFactory, SharedStateCache},
    sandboxes::Sandboxes,
};

/// The daemon raises an alert. `run` only warns, when it ends, since its exit status never depends on the store.
pub fn recover(factory: &SandboxFactory, sandboxes: &mut Sandboxes, fleet: Option<&mut Fleet>) {
    let mut out = factory.out.borrow_mut();
    let Some(replacement) = out.store.as_ref().and_then(Store::take_replacement) else { return };
    *factory.cache.borrow_mut() = SharedStateCache::new(out.store.as_ref());
    let Some(fleet) = fleet else { return };
    tracing::error!("{replacement}");
    fleet.enrolment.checkpoints.forget_all();
    // Borrowing them mutably wakes the resting ones, so that they get new checkpoints too.
    sandboxes.values_mut().for_each(|_| ());

    // The loss is the node's, so no real sandbox's policy gets to silence it or respond to it.
    let time = factory.now();
    let owner = SandboxInfo {
        id: format!("{:x}", time.0),
        name: "history".into(),
        node: fleet.enrolment.node.clone(),
        is_hosted: true,
        ..SandboxInfo::default()
    };
    let alert = Output::Alert(alert(&owner, time, &replacement));
    for output in [Output::Began(time), alert, Output::Ended(time)] {
        out.write(&owner, output);
    }
}

fn alert(owner: &SandboxInfo, time: Time, replacement: &Replacement) -> Alert {
    Alert {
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
        blocked: false,
        session: None,
        call: None,
        candidates: Vec::new(),
        count: 1,
        evidence: Vec::new(),
    }
}
