use std::time::Duration;

use serde_json::json;

use super::*;
use crate::{
    approvals::{Answer, CallReply, Details, Ticket},
    harness::tests::SPECS,
    model::{ApprovalState, Call, Command, Detail, Intent, Scope, Via},
};

const RULES: &str = "approvals.timeout = 60
    [[tools]]\nname = 'Bash'\ncommand = 'rm *'\naction = 'deny'
    [[tools]]\nname = 'Bash'\ncommand = 'git push *'\naction = 'ask'";

/// A sandbox whose harness posts each call.
struct Scene {
    state: SandboxState,
    now: Time,
    calls: u64,
}

fn source(text: &str) -> PolicySource {
    PolicySource {
        text: text.into(),
        cwd: "/w".into(),
        home: "/h".into(),
        ..PolicySource::default()
    }
}

fn replies(effects: &[Effect]) -> Vec<&CallReply> {
    effects
        .iter()
        .filter_map(|it| if let Effect::Reply(_, reply) = it { Some(reply) } else { None })
        .collect()
}

#[track_caller]
fn assert_refused(effects: &[Effect], reason: &str) {
    let replies = replies(effects);
    assert!(
        matches!(replies[..], [CallReply::Refused(why)] if why.contains(reason)),
        "{replies:?}"
    );
}

fn standings(effects: &[Effect]) -> Vec<ApprovalState> {
    let standing = |effect: &Effect| match effect {
        Effect::Output(Output::Event(it)) => match &it.detail {
            Detail::Decision(decided) => Some(decided.standing),
            _ => None,
        },
        _ => None,
    };
    effects.iter().filter_map(standing).collect()
}

impl Scene {
    fn under(policy: &str) -> Self {
        let options = Options { has_history: true, is_recorded: true, ..Options::default() };
        let state = SandboxState::new(Engine::new(SandboxInfo::default(), SPECS), options);
        let mut scene = Self { state, now: Time(1_000_000), calls: 0 };
        crate::policy::Policy::parse(&source(policy), SPECS).unwrap();
        scene.step(Step::Policy(Some(source(policy))));
        scene
    }

    fn step(&mut self, step: Step) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.now = self.now + Duration::from_millis(1);
        self.state.step(self.now, step, &mut effects);
        effects
    }

    fn tick(&mut self) -> Vec<Effect> {
        self.step(Step::Tick { is_isolated: false })
    }

    fn post(&mut self, command: &str) -> Vec<Effect> {
        self.calls += 1;
        let input = json!({"command": command});
        let call = Call {
            id: format!("c{}", self.calls).as_str().into(),
            session: "s".into(),
            time: self.now,
            started: false,
            tool: "Bash".into(),
            input: input.clone(),
            intent: Intent::Run(Command::Shell(command.into())),
            background: false,
            harness: None,
            via: Via::Remote,
        };
        let details = Details { input, ..Details::default() };
        self.step(Step::Posted(PostedCall { ticket: Ticket(self.calls), call, details }.into()))
    }

    /// Posts a call that must wait, and gives the id of its request once a person can see that.
    fn hold(&mut self, command: &str) -> String {
        let effects = self.post(command);
        let Some(Effect::FindEarlierRuns { request, .. }) = effects.last() else {
            panic!("{effects:?}")
        };
        self.step(Step::EarlierRuns { request: request.clone(), summary: "none".into() });
        assert_eq!(standings(&self.tick()), [ApprovalState::Held]);
        request.clone()
    }

    fn approve(&mut self, request: String, scope: Scope) -> Vec<Effect> {
        self.step(Step::Answered { request, answer: Answer::Approve(scope), by: "ann".into() })
    }
}

#[test]
fn a_call_is_answered_at_once_unless_a_rule_asks() {
    let mut scene = Scene::under(RULES);
    assert_eq!(replies(&scene.post("ls")), [&CallReply::Go]);
    let denied = scene.post("rm a");
    assert_refused(&denied, "sandwatch denied this call");
    assert_eq!(standings(&denied), [ApprovalState::Denied]);
    assert!(replies(&scene.post("git push origin")).is_empty());
}

#[test]
fn an_audit_lets_every_call_run_and_says_what_it_would_have_done() {
    let mut scene = Scene::under(&format!("mode = 'audit'\n{RULES}"));
    for (command, standing) in
        [("rm a", ApprovalState::WouldDeny), ("git push a", ApprovalState::WouldAsk)]
    {
        let effects = scene.post(command);
        assert_eq!(
            (replies(&effects), standings(&effects)),
            (vec![&CallReply::Go], vec![standing])
        );
    }
}

#[test]
fn an_approval_for_the_session_covers_the_same_call_until_the_policy_is_read_again() {
    let mut scene = Scene::under(RULES);
    let once = scene.hold("git push origin");
    assert_eq!(replies(&scene.approve(once, Scope::Once)), [&CallReply::Go]);
    let lasting = scene.hold("git push origin");
    scene.approve(lasting, Scope::Session);
    assert_eq!(replies(&scene.post("git push origin")), [&CallReply::Go]);
    scene.hold("git push elsewhere");
    scene.step(Step::Policy(Some(source(RULES))));
    scene.hold("git push origin");
    assert_eq!(scene.state.pending_calls().count(), 2);
}

#[test]
fn a_request_is_refused_when_it_can_wait_no_longer() {
    let held = || {
        let mut scene = Scene::under(RULES);
        scene.hold("git push origin");
        scene
    };
    let mut late = held();
    late.now = late.now + Duration::from_mins(1);
    assert_refused(&late.tick(), "nobody gave that in time");
    let mut left = held();
    left.step(Step::HungUp(Ticket(1)));
    assert_refused(&left.tick(), "stopped waiting");
    assert_refused(&held().step(Step::Tick { is_isolated: true }), "is isolated");
    assert_refused(&held().step(Step::Policy(Some(source("version = 1")))), "policy changed");
    assert_refused(&held().step(Step::Abandon { reason: "it ended" }), "it ended");
}

#[test]
fn a_request_goes_out_without_the_earlier_runs_if_the_history_is_slow() {
    let mut scene = Scene::under(RULES);
    scene.post("git push origin");
    assert!(scene.tick().is_empty() && scene.state.pending_calls().count() == 0);
    scene.now = scene.now + Duration::from_secs(4);
    assert_eq!(standings(&scene.tick()), [ApprovalState::Held]);
    assert!(scene.state.pending_calls().any(|it| it.earlier.contains("could not be read")));
}

#[test]
fn a_call_is_judged_as_it_was_made_and_recorded_redacted_with_its_verdict() {
    let mut scene =
        Scene::under("[[tools]]\nname = 'Bash'\ncommand = 'login *ghp_*'\naction = 'deny'");
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let effects = scene.post(&format!("login {token}"));
    assert_refused(&effects, "denied");
    assert!(
        matches!(&effects[0], Effect::Record(Input::Verdict(it)) if it.action == Permission::Deny)
    );
    let recorded = effects.iter().filter(|it| !matches!(it, Effect::Reply(..)));
    assert!(!format!("{:?}", recorded.collect::<Vec<_>>()).contains(&token));
}

#[test]
fn a_new_description_of_the_sandbox_loses_no_request_and_no_use_of_shared_state() {
    let policy = format!("{RULES}\n[[tools]]\nname = 'Bash'\ncommand = 'save'\nwrites = ['team']");
    let mut scene = Scene::under(&policy);
    let request = scene.hold("git push origin");
    let sandbox = SandboxInfo { probes: vec!["/bin/true".into()], ..SandboxInfo::default() };
    scene.step(Step::Described { sandbox: sandbox.into(), policy: Some(source(&policy)) });
    assert_eq!(replies(&scene.approve(request, Scope::Once)), [&CallReply::Go]);
    scene.post("save");
    let ledger = scene.state.parts().2.unwrap();
    ledger.close_calls(scene.now);
    assert!(ledger.has_facts());
}
