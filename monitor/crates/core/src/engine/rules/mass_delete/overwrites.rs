//! Tells the destruction of a file's content from an edit. The sensors see that a file is emptied, and not what is
//! written to it afterwards.

use std::{collections::BTreeMap, sync::LazyLock};

use memchr::memmem::Finder;

use super::{Ledger, Scene};
use crate::{
    engine::intent::Zone,
    model::{EffectIntent, Event, FileAccess, FileOp, ProcessId},
};

/// A compiler or a generator writes up to this many files for each source that it reads.
const OUTPUTS_PER_READ: u32 = 4;
const MAX_PROCESSES: usize = 1024;
static CODE_FOLDERS: LazyLock<[Finder; 2]> =
    LazyLock::new(|| ["/node_modules/", "/site-packages/"].map(Finder::new));

/// How many files of the project each process may yet overwrite as a generator.
#[derive(Default)]
pub struct Overwrites(BTreeMap<ProcessId, u32>);

impl Overwrites {
    pub fn read(&mut self, event: &Event, file: &FileAccess, scene: &Scene) {
        let (Some(process), Some(context)) = (event.process, &scene.context) else { return };
        // Loading its own code makes no program a generator.
        let is_code = || CODE_FOLDERS.iter().any(|it| it.find(file.path.as_bytes()).is_some());
        if context.places.is_in_project(&file.path) && !is_code() {
            if self.0.len() >= MAX_PROCESSES {
                self.0.pop_first();
            }
            let credit = self.0.entry(process).or_default();
            *credit = credit.saturating_add(OUTPUTS_PER_READ);
        }
    }

    pub fn exited(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }

    /// Whether this change throws away what an older file held.
    pub fn destroys(
        &mut self,
        event: &Event,
        file: &FileAccess,
        scene: &Scene,
        ledger: &Ledger,
    ) -> bool {
        let Some((judged, (zone, _))) = scene.judged.and_then(|it| Some((it, it.place.as_ref()?)))
        else {
            return false;
        };
        let is_written = file.op == FileOp::Write && !file.created;
        let is_emptied = file.op == FileOp::Truncate
            || is_written && scene.program().is_some_and(|it| it.binary() == "shred");
        let is_overwrite = match (zone, judged.intent) {
            (Zone::Outside, EffectIntent::Hidden) => is_emptied || is_written,
            // An editor or a formatter reads a file before it writes it.
            (Zone::Project, _) | (Zone::Outside, EffectIntent::Named) => {
                is_emptied && !ledger.was_read(&file.path)
            }
            _ => false,
        };
        let credit = event
            .process
            .and_then(|it| self.0.get_mut(&it))
            .filter(|it| *zone == Zone::Project && **it > 0);
        is_overwrite && ledger.is_loss(file, event) && credit.map(|it| *it -= 1).is_none()
    }
}
