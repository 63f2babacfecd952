//! Redaction, on commands that hold secrets.

#[path = "../../../core/src/redact/samples.rs"]
mod samples;

use sandwatch_core::{
    model::{Call, Command, Input, Intent, Time, Via},
    redact::Redactor,
};

fn redact(redactor: &Redactor, command: Command) -> Command {
    let mut input = Input::Call(Call {
        id: "c1".into(),
        session: "s1".into(),
        time: Time(0),
        started: false,
        tool: "Bash".into(),
        input: serde_json::Value::Null,
        intent: Intent::Run(command),
        background: false,
        harness: None,
        via: Via::Log,
    });
    redactor.input(&mut input);
    let Input::Call(Call { intent: Intent::Run(command), .. }) = input else { panic!("{input:?}") };
    command
}

#[test]
fn fuzzed_text_is_redacted_alike_each_time_and_never_keeps_a_known_key() {
    let redactor = Redactor::new([7; 32]);
    // Put together here, so that no scanner takes this file for a leak.
    let key = format!("ghp_{}", &"A1B2C3D4".repeat(5)[..36]);
    let samples: Vec<_> = samples::PLACES.iter().map(|it| it.replace("@@", "Zq7hunter2")).collect();
    crate::run("redaction", &samples, |bytes| {
        let script = format!("{} {key}", String::from_utf8_lossy(bytes));
        let argv = |script: String| Command::Argv(vec!["bash".into(), "-lc".into(), script]);
        let redacted = redact(&redactor, Command::Shell(script.clone()));
        assert!(!format!("{redacted:?}").contains(&key), "{redacted:?}");
        if let Command::Shell(redacted) = redacted {
            assert_eq!(redact(&redactor, argv(script.clone())), argv(redacted));
        }
        redactor.input(&mut Input::Reload { by: None, time: Time(0), error: Some(script) });
    });
}
