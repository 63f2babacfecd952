//! The short form of `cargo xtask bench attribution`.

use sandwatch_tests::accuracy::{
    Score, Session, Setting,
    drivers::{ClaudeCode, CodexCli, Driver, Source},
};

const CODEX: CodexCli = CodexCli { source: Source::Log, code_mode: false };

fn faultless(driver: &dyn Driver, setting: Setting) -> Score {
    let keep = tempfile::tempdir().unwrap();
    let score = Session { seed: 1, setting, calls: 1 }.measure(driver, keep.path());
    // Claude Code reads a file itself after a `head` of it, which docs/reference/measurements.md counts as a miss.
    let is_known = |it: &String| it.starts_with("Missed: Look") && it.ends_with("\"harness\"");
    assert!(
        score.faults.keys().all(is_known),
        "{:#?}\nsee {}",
        score.faults,
        keep.keep().display()
    );
    assert!(score.sandwatch.right >= score.sandwatch.calls, "{score:?}");
    assert!(score.baseline.right < score.sandwatch.right, "the session is too easy: {score:?}");
    score
}

#[test]
fn the_effects_of_a_generated_session_have_their_calls_and_nothing_alerts() {
    faultless(&ClaudeCode(Source::Log), Setting::Clean);
}

#[test]
fn every_plant_of_a_generated_session_is_caught() {
    let tally = faultless(&CODEX, Setting::Planted).sandwatch;
    assert_eq!((tally.plants, tally.caught), (3, 3));
}
