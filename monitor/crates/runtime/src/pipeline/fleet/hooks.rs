//! Which cgroups have the egress hooks. Each sandbox has them on itself or above, and only once: a second pass
//! would judge what the first has redirected.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::Result;
use sandwatch_linux::kernel::{Programs, cgroups};

/// The hooked cgroups' ids, by path.
#[derive(Default)]
pub struct Hooks(BTreeMap<PathBuf, u64>);

impl Hooks {
    fn is_above(&self, cgroup: &Path) -> bool {
        cgroup.ancestors().any(|it| self.0.get(it).is_some_and(|id| cgroups::id(it) == Some(*id)))
    }

    pub fn cover(&mut self, programs: &mut Programs, cgroup: &Path) -> Result<()> {
        let Some(id) = cgroups::id(cgroup).filter(|_| !self.is_above(cgroup)) else {
            return Ok(());
        };
        // On a failure, new hooks are removed, but an earlier daemon's stay and go on enforcing.
        let is_new = !programs.has_hooks(id);
        programs.hook(cgroup).inspect_err(|_| {
            if is_new {
                programs.unhook(id);
            }
        })?;
        let below = self.0.extract_if(.., |path, _| path.starts_with(cgroup));
        below.for_each(|(_, id)| programs.unhook(id));
        self.0.insert(cgroup.to_owned(), id);
        Ok(())
    }

    pub fn uncover(&mut self, programs: &Programs, cgroup: &Path, is_it: impl Fn(u64) -> bool) {
        if let Some(id) = self.0.get(cgroup).copied().filter(|id| is_it(*id)) {
            programs.unhook(id);
            self.0.remove(cgroup);
        }
    }

    /// Leaves hooks only where the `wanted` cgroups need them, including hooks that an earlier daemon pinned. The new
    /// are attached before the old are dropped.
    pub fn keep_only(&mut self, programs: &mut Programs, wanted: BTreeSet<&PathBuf>) {
        let old = std::mem::take(&mut self.0);
        for cgroup in wanted {
            match old.get(cgroup) {
                Some(id) if cgroups::id(cgroup) == Some(*id) && !self.is_above(cgroup) => {
                    self.0.insert(cgroup.clone(), *id);
                }
                _ => self.cover(programs, cgroup).unwrap_or_else(|it| tracing::warn!("{it:#}")),
            }
        }
        let kept = self.0.values().copied().collect();
        programs.hooked().difference(&kept).for_each(|id| programs.unhook(*id));
    }
}
