//! Runs a recording through the engine.

use std::io::BufRead;

use anyhow::{Context, Result};
use sandwatch_core::{
    engine::Engine,
    model::{Input, PolicySource},
    policy::Policy,
    rejudge::Rejudge,
};
use sandwatch_export::recording;
use sandwatch_harness::SPECS;

use super::{Outputs, Report, destinations::Destinations};

/// With a `policy`, that takes the place of the recorded one, and all that a policy decides is decided again.
pub fn replay(
    recording: impl BufRead,
    policy: Option<PolicySource>,
    outputs: Outputs,
) -> Result<Report> {
    let (sandbox, inputs) = recording::read(recording)?;
    let replacement = policy.as_ref().map(|it| Policy::parse(it, SPECS)).transpose()?;
    let mut out = Destinations::for_one(&sandbox, outputs)?;
    let (mut engine, mut outputs) = (Engine::new(sandbox, SPECS), Vec::new());
    let mut rejudge = replacement.map(|_| Rejudge::new(&engine));
    let mut feed = |engine: &mut Engine, input: Input| {
        out.record(&input);
        if let Input::ClockStep { time, lead } = input {
            out.wall_clock.set(time, lead);
        }
        engine.feed(input, &mut outputs);
        for output in outputs.drain(..) {
            out.write(engine.sandbox(), output);
        }
    };
    if let Some(source) = policy {
        feed(&mut engine, Input::Policy(source));
    }
    let is_whole = recording::play(inputs, |mut input| {
        if let (Input::Policy(source), None) = (&input, &rejudge) {
            Policy::parse(source, SPECS).context(
                "the recording's copy of its policy can't be used (give one with --policy)",
            )?;
        }
        if rejudge.as_mut().is_none_or(|it| it.keeps(&mut input, &engine)) {
            feed(&mut engine, input);
        }
        Ok(())
    });
    let mut report = out.report();
    if !is_whole? {
        report.summary += "The recording stops before its run did; this is all that it holds.\n";
    }
    Ok(report)
}
