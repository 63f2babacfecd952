//! The one list of changed files. Snapshots give the net change of the project's, and events tell of the rest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sandwatch_core::{
    model::{CallId, Detail, Event, FileKind, FileOp, text::path::spell},
    redact::Redactor,
    snapshot::within,
};
use serde::Serialize;

use crate::{snapshots::Changes, store::calls_of};

/// For the project, and for the rest.
const MAX_FILES: usize = 20_000;
const MAX_DIFF_BYTES: usize = 256 << 10;
const MAX_TOTAL_DIFF_BYTES: usize = 8 << 20;

#[derive(Serialize)]
struct File {
    /// Within the project if snapshots tell of it, and else whole.
    path: String,
    change: &'static str,
    calls: BTreeSet<CallId>,
    diff: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// None if there are no snapshots.
    project: Option<String>,
    inside: Vec<File>,
    outside: Vec<File>,
    is_cut: bool,
    #[serde(skip)]
    touched: BTreeMap<String, BTreeSet<CallId>>,
}

impl Files {
    /// With a redactor, the files have their diffs.
    pub fn of(changes: Option<&Changes>, redactor: Option<&Redactor>) -> Result<Self> {
        let Some(changes) = changes else { return Ok(Self::default()) };
        let (mut all, mut inside, mut room) =
            (changes.all.iter().filter(|it| it.is_of_file()), Vec::new(), MAX_TOTAL_DIFF_BYTES);
        for change in all.by_ref().take(MAX_FILES) {
            let redactor = redactor.filter(|_| room > 0 && change.omission().is_none());
            let diff = redactor
                .map(|it| changes.redacted_patch(change, it))
                .transpose()?
                .filter(|it| it.len() <= MAX_DIFF_BYTES);
            room = room.saturating_sub(diff.as_ref().map_or(0, String::len));
            inside.push(File {
                path: change.path.clone(),
                change: change.kind(),
                calls: change.calls.clone(),
                diff,
            });
        }
        Ok(Self {
            project: Some(spell(changes.project())),
            inside,
            is_cut: all.next().is_some(),
            ..Self::default()
        })
    }

    pub fn add(&mut self, event: &Event) {
        let Detail::File(file) = &event.detail else { return };
        if !file.is_change()
            || file.op == FileOp::Mkdir
            || file.kind == Some(FileKind::Directory)
            || event.is_routine()
        {
            return;
        }
        let paths = file.from.iter().filter(|_| file.op == FileOp::Rename).chain([&file.path]);
        for path in paths
            .filter(|it| self.project.as_ref().is_none_or(|project| within(project, it).is_none()))
        {
            if self.touched.len() < MAX_FILES || self.touched.contains_key(path) {
                self.touched
                    .entry(path.clone())
                    .or_default()
                    .extend(calls_of(event.call.as_ref(), &event.candidates).cloned());
            } else {
                self.is_cut = true;
            }
        }
    }

    /// For when all events have been added.
    pub fn finish(&mut self) {
        let touched = std::mem::take(&mut self.touched).into_iter();
        self.outside = touched
            .map(|(path, calls)| File { path, change: "written", calls, diff: None })
            .collect();
    }
}
