//! From one sandbox's input, through its engine, to the destinations.

use std::{fs::File, io};

use anyhow::{Context, Result};
use sandwatch_core::{
    engine::Engine,
    model::{Action, Input, Output, SandboxInfo},
};
use sandwatch_export::{Recorder, Sink, Summary};
use sandwatch_harness::SPECS;

use super::{
    Report,
    destinations::{Destinations, failure},
    facts::Touched,
    shared::Ledger,
};

pub struct Flow {
    pub engine: Engine,
    recorder: Option<Recorder>,
    summary: Option<Summary>,
    pub touched: Touched,
    /// Only a live sandbox with a history has one.
    pub ledger: Option<Ledger>,
    outputs: Vec<Output>,
    /// Those that rules have asked for, each with who asked.
    pub responses: Vec<(Action, String)>,
}

impl Flow {
    pub fn new(sandbox: SandboxInfo) -> Self {
        let engine = Engine::new(sandbox, SPECS);
        Self {
            engine,
            recorder: None,
            summary: None,
            touched: Touched::default(),
            ledger: None,
            outputs: Vec::new(),
            responses: Vec::new(),
        }
    }

    /// One that ends in a report.
    pub fn reported(sandbox: SandboxInfo, record: Option<File>) -> Result<Self> {
        let recorder = record.map(|file| Recorder::new(file, &sandbox)).transpose();
        let recorder = recorder.context("can't write the recording")?;
        Ok(Self { recorder, summary: Some(Summary::default()), ..Self::new(sandbox) })
    }

    pub fn feed(&mut self, input: Input, out: &mut Destinations) {
        self.record(out, |recorder| recorder.write(&input));
        self.engine.feed(input, &mut self.outputs);
        for output in self.outputs.drain(..) {
            if let Some(summary) = &mut self.summary {
                // It only fills memory.
                let _ = summary.write(self.engine.sandbox(), &output);
            }
            if let Output::Event(event) = &output
                && self.engine.policy().gates_calls()
            {
                self.touched.note(event);
            }
            if let Some(ledger) = &mut self.ledger {
                ledger.note(&output, &self.engine);
            }
            if let Output::Respond { action, by } = &output {
                self.responses.push((*action, by.clone()));
            }
            out.take(self.engine.sandbox(), output);
        }
    }

    fn record(
        &mut self,
        out: &mut Destinations,
        task: impl FnOnce(&mut Recorder) -> io::Result<()>,
    ) {
        if let Some(Err(error)) = self.recorder.as_mut().map(task) {
            out.failures.push(failure("recording", &error));
            self.recorder = None;
        }
    }

    pub fn flush(&mut self, out: &mut Destinations) {
        self.record(out, Recorder::flush);
        // A burst must not leave its room behind in each of many sandboxes.
        self.outputs.shrink_to(4);
    }

    pub fn report(mut self, out: &mut Destinations) -> Report {
        self.flush(out);
        out.flush();
        let summary = self.summary.unwrap_or_default();
        let failures = std::mem::take(&mut out.failures);
        Report { summary: summary.render(), worst: summary.worst(), failures }
    }
}
