//! Where the output of every sandbox goes.

use std::{borrow::Cow, fs::File, io};

use anyhow::{Context, Result};
use sandwatch_core::model::{Output, SandboxInfo, WallClock};
use sandwatch_export::{JsonLines, Metrics, Sink};
use sandwatch_history::store::Store;

use super::Outputs;

const EVENTS: &str = "events";
const ALERTS: &str = "alerts";

pub struct Destinations {
    sinks: Vec<Destination>,
    pub metrics: Option<Metrics>,
    /// The history. Writing to it never fails: it counts what it can't keep, and recovers by itself.
    pub store: Option<Store>,
    /// Whether a sink that fails is tried again. If not it is dropped, since its file must have no hole.
    pub retries: bool,
    pub failures: Vec<String>,
    pub wall_clock: WallClock,
}

struct Destination {
    name: &'static str,
    sink: Box<dyn Sink>,
    has_failed: bool,
}

pub fn failure(name: &str, error: &io::Error) -> String {
    format!("the {name} could not be written whole: {error}")
}

impl Destinations {
    pub fn new(Outputs { events, alerts, listen, store, .. }: Outputs) -> Result<Self> {
        let mut all = Self {
            sinks: Vec::new(),
            metrics: None,
            store,
            retries: false,
            failures: Vec::new(),
            wall_clock: WallClock::default(),
        };
        all.set_files(events, alerts);
        if let Some(listener) = listen {
            let metrics = Metrics::new()?;
            metrics.serve(listener).context("can't serve /metrics")?;
            all.add("metrics", metrics.clone());
            all.metrics = Some(metrics);
        }
        Ok(all)
    }

    pub fn add(&mut self, name: &'static str, sink: impl Sink + 'static) {
        self.sinks.push(Destination { name, sink: Box::new(sink), has_failed: false });
    }

    pub fn set_files(&mut self, events: Option<File>, alerts: Option<File>) {
        self.sinks.retain(|it| ![EVENTS, ALERTS].contains(&it.name));
        if let Some(file) = events {
            self.add(EVENTS, JsonLines::events(file));
        }
        if let Some(file) = alerts {
            self.add(ALERTS, JsonLines::alerts(file));
        }
    }

    /// Sends `output` to every destination, with its times converted to the wall clock's.
    #[inline]
    pub fn write(&mut self, sandbox: &SandboxInfo, mut output: Output) {
        let mut sandbox = Cow::Borrowed(sandbox);
        if self.wall_clock.has_stepped() {
            self.wall_clock.convert(&mut output);
            if let (Output::Began(_) | Output::Ended(_), Some(time)) = (&output, sandbox.adopted) {
                sandbox.to_mut().adopted = Some(self.wall_clock.at(time));
            }
        }
        let is_event = matches!(output, Output::Event(_));
        // The store must have an alert before the sinks note it as announced.
        if let Some(store) = self.store.as_ref().filter(|_| !is_event) {
            store.write(&sandbox, &output);
        }
        self.each(|sink| sink.write(&sandbox, &output));
        if let (Some(store), Output::Event(event)) = (&self.store, output) {
            store.keep(&sandbox, event);
        }
    }

    pub fn flush(&mut self) {
        self.each(|sink| sink.flush());
    }

    /// Runs `task` on each sink. A failure stops neither the other sinks nor enforcement.
    fn each(&mut self, mut task: impl FnMut(&mut dyn Sink) -> io::Result<()>) {
        self.sinks.retain_mut(|it| {
            let Err(error) = task(it.sink.as_mut()) else { return true };
            if !std::mem::replace(&mut it.has_failed, true) {
                let failure = failure(it.name, &error);
                if self.retries {
                    tracing::warn!("{failure}");
                } else {
                    self.failures.push(failure);
                }
            }
            self.retries
        });
    }
}
