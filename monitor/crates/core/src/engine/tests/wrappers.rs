//! Commands in wrappers that no harness's file knows, and equal commands that their order tells apart.

use super::*;
use crate::model::Via;

#[test]
fn a_command_is_found_inside_any_wrapper_and_not_in_a_string() {
    for (wrapper, expected) in [
        ("setup; { make 'a b'; pwd\n}; code=$?; pgrep -g 0 > /tmp/pids", "c1 by command"),
        (r#"source snapshot && eval 'make '"'"'a b'"'"'; pwd' && pwd -P"#, "c1 by command"),
        (r#"exec sandbox -- bash -lc "eval \"make 'a b'; pwd\"""#, "c1 by command"),
        ("echo \"make 'a b'; pwd\"", "harness"),
        ("true # make 'a b'; pwd", "harness"),
        ("cd /work && pwd", "c2 by command"),
    ] {
        let mut s = Session::of("gemini-cli");
        s.call(10, "c1", shell("make 'a b'; pwd"))
            .call(10, "c2", shell("pwd"))
            .sh(11, 2, wrapper)
            .end();
        assert_eq!(s.owners(2), expected, "{wrapper}");
    }
}

fn twins(harness: &str, via: Via, overlap: bool, numbers: &[u64]) -> [String; 2] {
    let mut s = Session::of(harness);
    for id in ["c1", "c2"] {
        s.feed(Input::Call(Call { via, started: false, ..call(10, id, shell("make")) }));
    }
    s.sh(11, 2, "make");
    if overlap {
        s.sh(12, 3, "make").exit(13, 2);
    } else {
        s.exit(12, 2).sh(13, 3, "make");
    }
    for (id, number) in ["c1", "c2"].into_iter().zip(numbers) {
        s.feed(Input::StartNumber { id: id.into(), via, number: *number });
    }
    s.end();
    [2, 3].map(|pid| s.owners(pid))
}

#[test]
fn the_order_of_results_tells_no_equal_commands_apart() {
    let mut s = Session::of("copilot-cli");
    s.call(10, "c1", shell("make")).call(10, "c2", shell("make"));
    s.sh(11, 2, "make").sh(12, 3, "make").exit(100, 2).exit(150, 3);
    s.result(300, "c1").result(500, "c2").end();
    assert!(s.owners(2).contains("c1") && s.owners(2).contains("c2"), "{}", s.owners(2));
}

#[test]
fn equal_commands_are_a_tie_only_if_nothing_tells_their_order() {
    let (listed, reversed) =
        (["c1 by command", "c2 by command"], ["c2 by command", "c1 by command"]);
    assert_eq!(twins("pi", Via::Log, true, &[]), listed);
    assert_eq!(twins("native", Via::Gateway, false, &[]), listed);
    assert_eq!(twins("gemini-cli", Via::Log, true, &[901, 900]), reversed);
    for tie in [
        twins("native", Via::Gateway, true, &[]),
        twins("gemini-cli", Via::Log, true, &[4_194_300, 301]),
    ] {
        assert!(tie.iter().all(|it| it.contains("c1") && it.contains("c2")), "{tie:?}");
    }
}
