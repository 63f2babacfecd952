//! Every request for approval is told of, however many came before it.

use std::collections::BTreeSet;

use super::{Session, at, shell};
use crate::{
    engine::MAX_PER_RULE,
    model::{
        ApprovalState, Decision, HoldRequest, Input, Note, Output, Permission, Rule, ToolVerdict,
        Via,
    },
};

fn hold(session: &mut Session, call: &str, request: &str) {
    let request = HoldRequest {
        id: request.into(),
        expires: at(1000),
        subject: "git push".into(),
        partial: false,
        so_far: String::new(),
        earlier: String::new(),
    };
    session.call(10, call, shell("git push")).feed(Input::Decision(Decision {
        time: at(10),
        id: call.into(),
        session: "s1".into(),
        via: Via::Log,
        verdict: ToolVerdict { action: Permission::Ask, ..ToolVerdict::FREE },
        standing: ApprovalState::Held,
        note: Note { request: Some(request), ..Note::default() },
    }));
}

#[test]
fn each_request_is_written_at_once_under_a_bounded_number_of_ids() {
    let mut session = Session::of("claude");
    let (mut ids, mut sent) = (BTreeSet::new(), BTreeSet::new());
    // The first call asks twice.
    for number in (0..MAX_PER_RULE + 5).chain([0]) {
        let request = format!("r{}", sent.len());
        session.out.clear();
        hold(&mut session, &format!("c{number}"), &request);
        let alert = session.out.iter().rev().find_map(|output| match output {
            Output::Alert(alert) if alert.rule == Rule::ApprovalNeeded => Some(alert),
            _ => None,
        });
        let alert = alert.unwrap();
        assert!(alert.summary.contains(&format!("`sandwatch approve {request}`")));
        assert!(sent.insert((alert.id.clone(), alert.time.0)), "a sink would drop {request}");
        ids.insert(alert.id.clone());
    }
    assert_eq!(ids.len(), MAX_PER_RULE + 1);
}
