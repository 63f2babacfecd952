use super::*;

const FIRST: &str = "/usr/bin/node --no-warnings bin/agent -p hello";
const SECOND: &str = "/usr/bin/node --max-old-space-size=9 /opt/bin/agent -p hello";

/// Process 1 runs `launcher`, and starts process 2, which is the harness. So far 3 has come and gone, and 4 waits.
fn launched_by(launcher: &str) -> Session {
    let mut session = Session::launched();
    session.spawn(1, 1, 3, "/usr/bin/git pull").exit(2, 3).fork(3, 1, 4);
    session.exec(4, 1, launcher, Hints::default()).spawn(5, 1, 2, SECOND);
    session.opens_log(6, 2, "gemini-cli");
    session.feed(Input::Call(Call { harness: Some(id(2)), ..call(7, "c1", Intent::Nothing) }));
    session
}

fn unexplained(session: &mut Session) -> Vec<u32> {
    session.feed(Input::End(at(60_000)));
    let pid = |output: &Output| match output {
        Output::Event(it) if it.origin == Some(crate::model::Origin::Unexplained) => it.pid,
        _ => None,
    };
    let pids: std::collections::BTreeSet<_> = session.out.iter().filter_map(pid).collect();
    pids.into_iter().collect()
}

#[test]
fn the_first_half_of_a_harness_may_start_only_the_second() {
    let mut session = launched_by(FIRST);
    session.spawn(10, 4, 5, "/usr/bin/cp a b").spawn(11, 1, 6, "/usr/bin/curl");
    session.spawn(12, 1, 7, SECOND);
    session.exit(20, 2).spawn(21, 1, 8, SECOND).spawn(22, 1, 9, "/usr/bin/id");
    assert_eq!(unexplained(&mut session), [5, 6, 7, 9]);
}

#[test]
fn a_wrapper_may_run_commands_before_beside_and_after_the_harness() {
    for wrapper in ["/bin/sh wrapper.sh", "/usr/bin/node orchestrator.js -p hello"] {
        let mut session = launched_by(wrapper);
        session.spawn(10, 4, 5, "/usr/bin/tee log").spawn(11, 1, 6, "/usr/bin/sleep 1");
        session.exit(20, 2).spawn(21, 1, 7, "/usr/bin/git push");
        assert!(unexplained(&mut session).is_empty(), "{wrapper}");
    }
}

#[test]
fn what_a_shim_ran_to_its_end_before_it_became_the_harness_is_a_launchers() {
    let mut session = Session::launched();
    session.spawn(1, 1, 3, "/opt/pyenv/libexec/pyenv-which python3").exit(2, 3);
    session.spawn(3, 1, 4, "/usr/bin/lurk").exec(4, 1, FIRST, Hints::default());
    session.spawn(5, 1, 5, "/usr/bin/curl").exit(6, 5).opens_log(7, 1, "native");
    session.feed(Input::Call(Call { harness: Some(id(1)), ..call(8, "c1", Intent::Nothing) }));
    assert_eq!(unexplained(&mut session), [4, 5]);
}
