//! Runs a recording through the engine.

use std::{fmt::Write, io::BufRead};

use anyhow::{Context, Result};
use sandwatch_core::{
    engine::Engine,
    model::{Input, PolicySource, Time},
    policy::Policy,
    rejudge::Rejudge,
};
use sandwatch_export::recording::{self, RecordingError};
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
    let (mut last, mut is_whole, mut damage) = (Time::default(), false, None);
    for input in inputs {
        let mut input = match input {
            Ok(input) => input,
            Err(RecordingError::Cut { .. }) => break,
            Err(error) => {
                damage = Some(error);
                break;
            }
        };
        match &input {
            Input::Policy(source) if rejudge.is_none() => {
                Policy::parse(source, SPECS).context(
                    "the recording's copy of its policy can't be used (give one with --policy)",
                )?;
            }
            Input::Kernel(observation) => last = observation.time,
            Input::End(_) => is_whole = true,
            _ => {}
        }
        if rejudge.as_mut().is_none_or(|it| it.keeps(&mut input, &engine)) {
            feed(&mut engine, input);
        }
    }
    if !is_whole {
        feed(&mut engine, Input::End(last));
    }
    let mut report = out.report();
    if let Some(error) = damage {
        return Err(error.into());
    }
    if !is_whole {
        writeln!(
            report.summary,
            "The recording stops before its run did; this is all that it holds."
        )?;
    }
    Ok(report)
}
