//! A harness that starts itself a second time, as one on Node.js may do to get a larger heap.
//!
//! A wrapper script may run whatever it likes. But the first of these two processes is the harness's own code, and has
//! only the second to start, so any other child of it needs a call.

use super::{Life, Tree};
use crate::{
    engine::{command::file_name, lineage::Lineage},
    model::{ProcessId, Time, format::digest},
};

/// The same for two runs of one script with the same arguments, whatever options its interpreter gets.
pub fn invocation(exe: &str, argv: &[String]) -> u64 {
    let mut words = argv.iter().skip(1).map(String::as_str).skip_while(|it| it.starts_with('-'));
    let script = words.next().map(file_name);
    digest(&[exe].into_iter().chain(script).chain(words).collect::<Vec<_>>().join("\0"))
}

impl Tree {
    /// For a process that has just turned out to be a harness.
    pub(super) fn note_relaunch(&mut self, harness: ProcessId, time: Time) {
        let Some(first) = self.first_half_of(harness) else { return };
        if let Some(lineage) = self.lineage_of_mut(first) {
            lineage.relaunched = Some(harness);
        }
        for child in self.select(|it| it.life == Life::Running && it.parent == Some(first)) {
            if let Some(lineage) = self.reopen_unplaced(child, time) {
                lineage.is_stray = true;
            }
        }
    }

    /// For a process that has just run a program. A harness that has ended may be started again.
    pub(super) fn note_restart(&mut self, id: ProcessId) {
        let earlier = self.first_half_of(id).and_then(|first| self.lineage_of(first)?.relaunched);
        let has_ended = |id| self.process(id).is_none_or(|it| it.life != Life::Running);
        if earlier.is_some_and(has_ended)
            && let Some(lineage) = self.lineage_of_mut(id).filter(|it| it.attribution.is_none())
        {
            lineage.is_stray = false;
        }
    }

    /// Whether the lineage is such a first half, or a stray below one.
    pub(super) fn begets_strays(&self, lineage: &Lineage) -> bool {
        let is_first_half = |id| self.lineage(id).is_some_and(|it| it.relaunched.is_some());
        lineage.relaunched.is_some()
            || (lineage.is_stray
                && lineage.harness.is_none()
                && self.line(lineage.root).any(is_first_half))
    }

    pub fn is_relaunch(&self, id: ProcessId) -> bool {
        self.first_half_of(id).is_some()
    }

    /// The parent, if it runs what this process runs, or is its loader.
    fn first_half_of(&self, id: ProcessId) -> Option<ProcessId> {
        let process = self.process(id)?;
        let parent = process.parent?;
        ((process.is_second_half || self.process(parent)?.invocation? == process.invocation?)
            && self.lineage(parent).is_some_and(Lineage::is_unplaced))
        .then_some(parent)
    }
}
