//! From an input, through the engine, to every destination.

use std::io;

use anyhow::{Context, Result};

use super::{Outputs, Report};
use crate::{
    engine::Engine,
    model::{Input, Output, SandboxInfo, Time},
    output::{History, JsonLines, Metrics, Recorder, Sink, Summary},
};

pub struct Flow {
    engine: Engine,
    recorder: Option<Recorder>,
    sinks: Vec<(&'static str, Box<dyn Sink>)>,
    summary: Summary,
    outputs: Vec<Output>,
    failures: Vec<String>,
}

/// Whether the destination can go on. One that fails is dropped, so that the others and enforcement do not stop.
fn survives(name: &str, result: io::Result<()>, failures: &mut Vec<String>) -> bool {
    result
        .map_err(|error| failures.push(format!("the {name} could not be written whole: {error}")))
        .is_ok()
}

impl Flow {
    pub fn new(sandbox: SandboxInfo, outputs: Outputs) -> Result<Self> {
        let recorder = outputs.record.map(|file| Recorder::new(file, &sandbox)).transpose();
        let mut sinks: Vec<(&str, Box<dyn Sink>)> = Vec::new();
        if let Some(file) = outputs.events {
            sinks.push(("events", Box::new(JsonLines::events(file))));
        }
        if let Some(file) = outputs.alerts {
            sinks.push(("alerts", Box::new(JsonLines::alerts(file))));
        }
        if let Some(store) = outputs.store {
            sinks.push(("history", Box::new(History(store))));
        }
        if let Some(listener) = outputs.listen {
            let metrics = Metrics::new()?;
            metrics.serve(listener).context("can't serve /metrics")?;
            sinks.push(("metrics", Box::new(metrics)));
        }
        Ok(Self {
            engine: Engine::new(sandbox),
            recorder: recorder.context("can't write the recording")?,
            sinks,
            summary: Summary::default(),
            outputs: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn feed(&mut self, input: Input) {
        self.recorder
            .take_if(|recorder| !survives("recording", recorder.write(&input), &mut self.failures));
        self.engine.feed(input, &mut self.outputs);
        for output in self.outputs.drain(..) {
            self.sinks.retain_mut(|(name, sink)| {
                survives(name, sink.write(self.engine.sandbox(), &output), &mut self.failures)
            });
            survives(
                "summary",
                self.summary.write(self.engine.sandbox(), &output),
                &mut self.failures,
            );
        }
    }

    /// Idle ticks are left out, so that an idle sandbox's recording does not grow.
    pub fn tick(&mut self, time: Time) {
        if self.engine.is_waiting() {
            self.feed(Input::Tick(time));
        }
    }

    pub fn flush(&mut self) {
        self.recorder
            .take_if(|recorder| !survives("recording", recorder.flush(), &mut self.failures));
        self.sinks.retain_mut(|(name, sink)| survives(name, sink.flush(), &mut self.failures));
    }

    pub fn finish(mut self) -> Report {
        self.flush();
        Report {
            summary: self.summary.render(),
            worst: self.summary.worst(),
            failures: self.failures,
        }
    }
}
