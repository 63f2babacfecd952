//! Reads the sessions that `learn` and `audit` are asked about.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use sandwatch_core::{
    engine::Engine,
    model::{Input, Output, Time},
    policy::Policy,
};
use sandwatch_export::recording;
use sandwatch_harness::SPECS;
use sandwatch_history::{
    store::{Archive, Filter, Session},
    survey::{Survey, Visit},
    target::{self, Target},
};

use crate::cli::history::{self, Options};

#[derive(clap::Args)]
pub struct Past {
    /// Sessions or sandboxes of the history, or the starts of their ids [default: the latest sandbox, or all that the filters match]
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Read this recording, made by `run --record`; repeatable
    #[arg(long, value_name = "FILE")]
    pub recording: Vec<PathBuf>,
    /// Read the history in this folder [default: ~/.local/state/sandwatch; for root, /var/lib/sandwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Only sessions that were active from this time on: RFC 3339, or an age such as 90s, 15m, 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = history::time)]
    since: Option<Time>,
    /// Only this sandbox: its name, container or pod, or the start of its id or its container's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    sandbox: Option<String>,
}

impl Past {
    pub fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::new(SPECS);
        for path in &self.recording {
            replay(path, &mut survey)
                .with_context(|| format!("can't read the recording {}", path.display()))?;
        }
        let names_history = self.is_filtered() || !self.ids.is_empty() || self.state_dir.is_some();
        if names_history || self.recording.is_empty() {
            let options = Options::of(self.state_dir.clone(), self.sandbox.clone());
            options.read(|archive, _, _| {
                let sessions = options.sessions(archive)?;
                let chosen = self.choose(archive, &sessions)?;
                ensure!(
                    !chosen.is_empty(),
                    "no session in the history matches: see `sandwatch sessions`"
                );
                chosen.iter().try_for_each(|sessions| stored(archive, sessions, &mut survey))
            })?;
        }
        ensure!(!survey.is_empty(), "nothing ran in these sessions");
        Ok(survey)
    }

    fn is_filtered(&self) -> bool {
        self.since.is_some() || self.sandbox.is_some()
    }

    /// For each sandbox: what it did outside any session, which is how its harness started, and its chosen sessions.
    fn choose<'a>(
        &self,
        archive: &Archive,
        sessions: &'a [Session],
    ) -> Result<Vec<Vec<&'a Session>>> {
        let mut targets = Vec::new();
        for id in &self.ids {
            match target::find(archive, sessions, id)? {
                Target::Alert(_) | Target::Call(_) => {
                    bail!("\"{id}\" is a call or an alert: name a session or a sandbox")
                }
                target => targets.push(target),
            }
        }
        if targets.is_empty() && !self.is_filtered() {
            targets.extend(sessions.last().map(|it| Target::Sandbox(it.sandbox.id.clone())));
        }
        let is_chosen = |session: &Session| {
            self.since.is_none_or(|since| session.last >= since)
                && (targets.is_empty() || targets.iter().any(|it| it.names(session)))
        };
        let kept = sessions.iter().filter(|it| it.id.is_none() || is_chosen(it));
        let kept = kept.sorted_by_key(|it| (&it.sandbox.id, it.first)).collect_vec();
        let sandboxes = kept.chunk_by(|one, other| one.sandbox.id == other.sandbox.id);
        Ok(sandboxes.filter(|all| all.iter().any(|it| is_chosen(it))).map(Vec::from).collect())
    }
}

fn stored(archive: &Archive, sessions: &[&Session], survey: &mut Survey) -> Result<()> {
    let Some(first) = sessions.first() else { return Ok(()) };
    let (mut visit, all) = (Visit::new(survey, &first.sandbox), Filter::default());
    for session in sessions {
        for event in archive.events(session, &all)? {
            visit.event(&event?);
        }
        if session.removed > 0 {
            visit.hole("has lost events to retention");
        }
    }
    for session in sessions {
        archive.alerts(session)?.iter().for_each(|alert| visit.alert(alert));
    }
    if first.ended.is_none() && !first.sandbox.is_hosted {
        visit.hole("is still running, or its end was not recorded");
    }
    visit.finish();
    Ok(())
}

fn replay(path: &Path, survey: &mut Survey) -> Result<()> {
    let (sandbox, inputs) = recording::read(BufReader::new(File::open(path)?))?;
    let mut visit = Visit::new(survey, &sandbox);
    let (mut engine, mut outputs) = (Engine::new(sandbox, SPECS), Vec::new());
    let is_whole = recording::play(inputs, |input| {
        if let Input::Policy(source) = &input {
            Policy::parse(source, SPECS).context("its copy of its policy can't be used")?;
        }
        engine.feed(input, &mut outputs);
        for output in outputs.drain(..) {
            match output {
                Output::Event(event) => visit.event(&event),
                Output::Alert(alert) => visit.alert(&alert),
                _ => {}
            }
        }
        Ok(())
    })?;
    if !is_whole {
        visit.hole("has a recording that stops before its run did");
    }
    visit.keep_restrictions(engine.sandbox());
    visit.finish();
    Ok(())
}
