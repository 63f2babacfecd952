//! The recording and the closing summary of a run or a replay.

use std::{fs::File, io};

use anyhow::{Context, Result};
use sandwatch_core::model::{Input, Output, SandboxInfo};
use sandwatch_export::{Recorder, Sink, Summary};

use super::{
    Report,
    destinations::{Destinations, failure},
};

pub struct Transcript {
    recorder: Option<Recorder>,
    summary: Summary,
    failure: Option<String>,
}

impl Transcript {
    pub fn new(sandbox: &SandboxInfo, record: Option<File>) -> Result<Self> {
        let recorder = record.map(|file| Recorder::new(file, sandbox)).transpose();
        let recorder = recorder.context("can't write the recording")?;
        Ok(Self { recorder, summary: Summary::default(), failure: None })
    }

    pub fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn input(&mut self, input: &Input) {
        self.record(|recorder| recorder.write(input));
    }

    pub fn output(&mut self, sandbox: &SandboxInfo, output: &Output) {
        // The summary is in memory, and can't fail.
        let _ = self.summary.write(sandbox, output);
    }

    pub fn flush(&mut self) {
        self.record(Recorder::flush);
    }

    fn record(&mut self, task: impl FnOnce(&mut Recorder) -> io::Result<()>) {
        if let Some(Err(error)) = self.recorder.as_mut().map(task) {
            (self.failure, self.recorder) = (Some(failure("recording", &error)), None);
        }
    }

    pub fn report(mut self, out: &mut Destinations) -> Report {
        self.flush();
        out.flush();
        let failures = out.failures.drain(..).chain(self.failure).collect();
        Report { summary: self.summary.render(), worst: self.summary.worst(), failures }
    }
}
