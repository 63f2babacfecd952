//! Checkpoints, and the engine that resumes from one.

use std::collections::BTreeSet;

use super::*;

impl Session {
    fn resume(&mut self, saved: &Value) -> &mut Self {
        self.engine = Engine::new(self.engine.sandbox().clone(), SPECS);
        self.feed(Input::Resume(serde_json::from_str(&saved.to_string()).unwrap()))
    }

    fn losses(&self) -> Vec<Option<u64>> {
        self.events().filter(|event| event.detail == Detail::Loss).map(|it| it.count).collect()
    }
}

#[test]
fn a_restart_at_any_step_changes_only_the_ids() {
    let steps: [fn(&mut Session) -> &mut Session; 10] = [
        |it| it.sh(10, 2, "ls"),
        |it| it.call(9, "c1", shell("ls")),
        |it| it.tick(100).write(110, 2, "/work/a"),
        |it| it.spawn(120, HARNESS, 3, "/bin/stranger"),
        |it| it.write(130, 2, "/work/b").write(130, HARNESS, "/work/own"),
        |it| it.write(900, 2, "/work/c"),
        |it| it.result(200, "c1"),
        |it| it.spawn(1000, 2, 4, "/bin/late").exit(1001, 3),
        |it| it.tick(4000),
        |it| it.end(),
    ];
    let run = |restart_at: usize| {
        let mut session = Session::of("native");
        for (index, step) in steps.iter().enumerate() {
            if index == restart_at {
                session.resume(&session.engine.checkpoint());
            }
            step(&mut session);
        }
        let events = session.events().map(|it| Event { id: String::new(), ..it.clone() });
        let alerts = session.alerts().into_iter().map(|it| (it.summary.clone(), it.count));
        (events.collect::<Vec<_>>(), alerts.collect::<Vec<_>>())
    };
    let whole = run(usize::MAX);
    assert_eq!(whole.1.len(), 3);
    for index in 0..steps.len() {
        assert_eq!(run(index), whole, "{index}");
    }
}

#[test]
fn no_id_is_used_twice_however_often_one_checkpoint_is_resumed() {
    let mut session = Session::of("codex");
    let saved = session.tick(3000).engine.checkpoint();
    for (pid, time) in [(2, 4000), (3, 8000), (4, 12_000)] {
        session.spawn(time, HARNESS, pid, "/bin/stranger").tick(time + 3000);
        session.resume(&saved).feed(Input::Loss { time: at(time + 3500), count: 1 });
    }
    let ids: BTreeSet<_> = session.events().map(|event| &event.id).collect();
    assert_eq!((ids.len(), session.alerts().len()), (session.events().count(), 6));
}

#[test]
fn a_lineage_born_in_the_hole_is_pending_and_a_later_one_is_judged() {
    let mut session = Session::of("native");
    session.call(1, "c0", Intent::Nothing);
    session.resume(&session.engine.checkpoint()).feed(Input::Loss { time: at(50), count: 1 });
    let write =
        Seen::Act { detail: Detail::BlindSpot { what: "it".into(), op: None }, state_of: None };
    session.see(60, 2, Some(HARNESS), write).spawn(70, 2, 3, "/bin/cc");
    session.spawn(80, HARNESS, 4, "/bin/stranger").end();
    assert_eq!([2, 3, 4].map(|pid| session.owners(pid)), ["pending", "pending", "unexplained"]);
    let rules: Vec<_> = session.alerts().iter().map(|alert| alert.rule).collect();
    assert_eq!(rules, [Rule::EventLoss, Rule::UnexplainedProcess]);
}

#[test]
fn a_checkpoint_that_cannot_be_read_is_a_loss() {
    let mut newer = Session::of("codex").engine.checkpoint();
    newer["version"] = 2.into();
    for saved in [Value::Null, "text".into(), newer] {
        assert_eq!(Session::of("codex").resume(&saved).tick(10).losses(), [Some(1)]);
    }
}

#[test]
fn a_flood_is_cut_from_a_routine_checkpoint_and_counted() {
    let mut session = Session::of("codex");
    for number in 0..20_000 {
        session.write(10, HARNESS, &format!("/work/{number}"));
    }
    let (routine, whole) = (session.engine.checkpoint(), session.engine.last_checkpoint());
    assert!(routine.to_string().len() < 512 << 10);
    let mut count = |saved| {
        session.out.clear();
        let lost: u64 = session.resume(saved).end().losses().into_iter().flatten().sum();
        (session.events().filter(|it| it.detail.is_effect()).count() as u64 + lost, lost > 0)
    };
    assert_eq!([count(&routine), count(&whole)], [(20_000, true), (20_000, false)]);
}

/// A session in which rules hold times, and a file is named like one.
fn busy_session() -> Session {
    let mut session = Session::of("native");
    session.call(9, "c1", shell("ls")).sh(10, 2, "ls").tick(100).result(200, "c1");
    session.spawn(300, HARNESS, 3, "/bin/stranger").write(900, 2, "/work/late").tick(2500);
    session.call(2600, "c2", shell(&at(7).to_string()));
    session
}

#[test]
fn shifting_a_checkpoint_moves_every_time_and_no_text() {
    const DAY: i64 = 86_400_000_000;
    let saved = busy_session().engine.last_checkpoint();
    assert!(saved["rules"].to_string().contains("1970-01-01T"), "{}", saved["rules"]);
    let (text, command) = (saved.to_string(), at(7).to_string());
    assert!(text.contains(&command));
    let a_day_later = |text: &str| text.replace("1970-01-01T", "1970-01-02T");
    let expected = a_day_later(&text).replace(&a_day_later(&command), &command);
    assert_eq!(Engine::shift_checkpoint(saved, DAY).to_string(), expected);
    assert_eq!(Engine::shift_checkpoint("text".into(), DAY), Value::Null);
}

#[test]
fn rule_state_is_restored_by_name_and_from_the_list_of_earlier_releases() {
    let mut session = busy_session();
    let saved = session.engine.last_checkpoint();
    let order = "unexplained_process - outlived_call - no_call_source - - - denied_call_ran - - - \
                 unconfirmed_command - mass_delete - - secret_egress";
    let list = order.split(' ').map(|name| saved["rules"][name].clone()).collect();
    let mut with_unknown = saved["rules"].clone();
    with_unknown["a_removed_rule"] = 7.into();
    with_unknown.as_object_mut().unwrap().remove("secret_egress").unwrap();
    for rules in [Value::Array(list), with_unknown] {
        let mut other = saved.clone();
        other["rules"] = rules;
        assert_eq!(session.resume(&other).engine.last_checkpoint()["rules"], saved["rules"]);
        assert_eq!(session.tick(2700).losses(), []);
    }
}

#[test]
fn a_rule_state_that_cannot_be_read_is_a_loss_and_costs_no_other_rule() {
    let mut saved = busy_session().engine.last_checkpoint();
    let whole = saved["rules"].clone();
    saved["rules"]["secret_egress"] = "text".into();
    for saved in [Engine::shift_checkpoint(saved.clone(), 0), saved] {
        let mut session = Session::of("native");
        assert_eq!(session.resume(&saved).engine.last_checkpoint()["rules"], whole);
        assert_eq!(session.tick(2700).losses(), [Some(1)]);
    }
}
