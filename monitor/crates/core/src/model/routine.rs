//! What an overview of a session only counts.

use super::{Detail, EffectIntent, Event, FileKind, Guarded, Origin, Verdict, build_output};
use crate::snapshot::git;

impl Event {
    /// Whether it is a wrapper's, the harness's own, or of a file that only programs look at.
    pub fn is_routine(&self) -> bool {
        let is_harnesses =
            self.plumbing || matches!(self.origin, Some(Origin::Harness | Origin::Hook));
        self.intent != Some(EffectIntent::Hidden)
            && match &self.detail {
                Detail::Exec(_) | Detail::Exit(_) => is_harnesses,
                Detail::File(file) => {
                    let is_cached =
                        || file.path.split('/').rev().skip(1).any(build_output::is_always);
                    let is_notable = file.verdict != Verdict::Allowed
                        || file.guarded.is_some_and(|it| {
                            it != Guarded::Log || self.origin != Some(Origin::Harness)
                        })
                        || file.secret.as_ref().is_some_and(|it| !it.own);
                    let is_stream = matches!(file.kind, Some(FileKind::Special | FileKind::Kernel));
                    !is_notable
                        && (is_harnesses
                            || is_stream
                            || git::is_object(&file.path)
                            || git::is_transient(&file.path)
                            || is_cached())
                }
                _ => false,
            }
    }
}
