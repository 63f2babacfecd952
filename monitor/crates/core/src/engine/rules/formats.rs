//! What is known of the harnesses' versions, and of commands that their logs hold in a new shape.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Scene;
use crate::model::{
    HarnessName, Intent, Origin,
    format::{FormatNews, Found, digest},
};

const MAX_UNREAD: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Formats {
    versions: Vec<(HarnessName, String)>,
    /// Newest first.
    unread: VecDeque<(u64, Found)>,
    /// A tool has had a hand in the log, so what can't be read in it may be the tool's doing.
    pub is_tampered: bool,
    /// Since when a log is no longer believed.
    #[serde(default)]
    pub spoiled: Option<crate::model::Time>,
    #[serde(default)]
    pub has_unknown: bool,
}

impl Formats {
    pub fn note(&mut self, news: FormatNews) {
        match news {
            FormatNews::Version { harness, version } => {
                self.versions.retain(|(name, _)| *name != harness);
                self.versions.push((harness, version));
            }
            FormatNews::Unknown => self.has_unknown = true,
            FormatNews::Unread { command, found } => {
                self.unread.push_front((digest(&command), found));
                self.unread.truncate(MAX_UNREAD);
            }
        }
    }

    /// Whether a lack of calls is already explained: the log has a new format, or was tampered with.
    pub fn has_other_cause(&self) -> bool {
        self.is_tampered || self.unread.iter().any(|(_, found)| *found == Found::Record)
    }

    /// The harness's name and version, for a sentence.
    pub fn describe(&self, harness: &HarnessName) -> String {
        match self.versions.iter().find(|(name, _)| name == harness) {
            Some((_, version)) => format!("{harness} {version}"),
            None if harness.is_native() => harness.to_string(),
            None => format!("{harness} (version unknown)"),
        }
    }
}

impl Scene<'_> {
    /// The harness, if it started this lineage for a command that its own log holds in a shape that can't be read. That
    /// takes the harness's word twice, so no other process can hide behind a changed format.
    pub(super) fn drifted(&self, origin: Option<Origin>) -> Option<&HarnessName> {
        let formats = &self.source.formats;
        if formats.unread.is_empty() || formats.is_tampered {
            return None;
        }
        let lineage = self.lineage.filter(|it| it.is_wrapped && !it.is_generic())?;
        let found = match origin? {
            Origin::Unexplained => Found::Record,
            Origin::Call if self.calls.iter().all(|it| it.borrow().intent == Intent::Unknown) => {
                Found::Call
            }
            _ => return None,
        };
        let is_unread = formats.unread.contains(&(digest(lineage.command.as_ref()?), found));
        lineage.harness.as_ref().filter(|_| is_unread).map(|harness| &harness.name)
    }
}
