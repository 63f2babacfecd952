//! Where the output of every sandbox goes, and the recording of a run's input.

use std::{borrow::Cow, fs::File, io, mem};

use anyhow::{Context, Result};
use sandwatch_core::model::{Input, Output, SandboxInfo, WallClock};
use sandwatch_export::{JsonLines, Lines, Metrics, Sink, Summary, recording};
use sandwatch_history::{
    snapshots::{Outcome, Recorder},
    store::Store,
};

use super::{Outputs, Report};

const EVENTS: &str = "events";
const ALERTS: &str = "alerts";

#[derive(Default)]
pub struct Destinations {
    sinks: Vec<Destination>,
    recorder: Option<Lines>,
    /// Kept for a run or a replay, which has one sandbox. Without it, a sink that fails is tried again. With it, the
    /// sink is dropped and the report says so, since its file must have no hole.
    summary: Option<Summary>,
    failures: Vec<String>,
    pub metrics: Option<Metrics>,
    /// The history. Writing to it never fails: it counts what it can't keep, and recovers by itself.
    pub store: Option<Store>,
    pub snapshots: Option<Recorder>,
    pub wall_clock: WallClock,
}

struct Destination {
    name: &'static str,
    sink: Box<dyn Sink>,
    has_failed: bool,
}

fn failure(name: &str, error: &io::Error) -> String {
    format!("the {name} could not be written whole: {error}")
}

impl Destinations {
    pub fn new(Outputs { events, alerts, listen, store, snapshots, .. }: Outputs) -> Result<Self> {
        let mut all = Self { store, snapshots, ..Self::default() };
        all.set_files(events, alerts);
        if let Some(listener) = listen {
            let metrics = Metrics::new()?;
            metrics.serve(listener).context("can't serve /metrics")?;
            all.add("metrics", metrics.clone());
            all.metrics = Some(metrics);
        }
        Ok(all)
    }

    /// For a run or a replay, which ends with [`Self::report`].
    pub fn for_one(sandbox: &SandboxInfo, mut outputs: Outputs) -> Result<Self> {
        let recorder =
            outputs.record.take().map(|file| recording::start(file, sandbox)).transpose();
        let recorder = recorder.context("can't write the recording")?;
        Ok(Self {
            recorder,
            summary: Some(Summary::new(outputs.folds_info)),
            ..Self::new(outputs)?
        })
    }

    pub fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn add(&mut self, name: &'static str, sink: impl Sink + 'static) {
        self.sinks.push(Destination { name, sink: Box::new(sink), has_failed: false });
    }

    pub fn set_files(&mut self, events: Option<File>, alerts: Option<File>) {
        self.sinks.retain(|it| ![EVENTS, ALERTS].contains(&it.name));
        if let Some(file) = events {
            self.add(EVENTS, JsonLines::Events(Lines::new(file)));
        }
        if let Some(file) = alerts {
            self.add(ALERTS, JsonLines::Alerts(Lines::new(file)));
        }
    }

    /// Sends `output` to every destination, with its times converted to the wall clock's.
    #[inline]
    pub fn write(&mut self, sandbox: &SandboxInfo, mut output: Output) {
        if let Some(summary) = &mut self.summary {
            summary.add(&output);
        }
        let mut sandbox = Cow::Borrowed(sandbox);
        if self.wall_clock.has_stepped() {
            self.wall_clock.convert(&mut output);
            if let (Output::Began(_) | Output::Ended(_), Some(time)) = (&output, sandbox.adopted) {
                sandbox.to_mut().adopted = Some(self.wall_clock.at(time));
            }
        }
        if let (Some(snapshots), Output::Event(event)) = (&self.snapshots, &output) {
            snapshots.note(event);
        }
        let is_event = matches!(output, Output::Event(_));
        // The store must have an alert before the sinks note it as announced.
        if let Some(store) = self.store.as_ref().filter(|_| !is_event) {
            store.write(&sandbox, output.clone());
        }
        self.each(|sink| sink.write(&sandbox, &output));
        if let Some(store) = self.store.as_ref().filter(|_| is_event) {
            store.write(&sandbox, output);
        }
    }

    pub fn record(&mut self, input: &Input) {
        self.with_recorder(|recorder| recorder.push(input));
    }

    pub fn flush(&mut self) {
        self.each(|sink| sink.flush());
        self.with_recorder(Lines::flush);
    }

    pub fn report(&mut self) -> Report {
        self.flush();
        let (summary, failures) =
            (self.summary.take().unwrap_or_default(), mem::take(&mut self.failures));
        Report {
            summary: summary.to_string(),
            worst: summary.worst(),
            failures,
            snapshots: Outcome::default(),
        }
    }

    fn with_recorder(&mut self, task: impl FnOnce(&mut Lines) -> io::Result<()>) {
        if let Some(Err(error)) = self.recorder.as_mut().map(task) {
            self.failures.push(failure("recording", &error));
            self.recorder = None;
        }
    }

    /// Runs `task` on each sink. A failure stops neither the other sinks nor enforcement.
    fn each(&mut self, mut task: impl FnMut(&mut dyn Sink) -> io::Result<()>) {
        let retries = self.summary.is_none();
        self.sinks.retain_mut(|it| {
            let Err(error) = task(it.sink.as_mut()) else { return true };
            if !mem::replace(&mut it.has_failed, true) {
                let failure = failure(it.name, &error);
                if retries {
                    tracing::warn!("{failure}");
                } else {
                    self.failures.push(failure);
                }
            }
            retries
        });
    }
}
