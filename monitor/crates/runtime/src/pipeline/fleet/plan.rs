//! A config with the policies that it names.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use sandwatch_core::{
    config::{Config, Selector},
    model::PolicySource,
    policy::Policy,
};
use sandwatch_harness::SPECS;

use crate::{
    gateway::{Keys, Network, Settings},
    pipeline::{dataplane::Dataplane, sandbox::EnforcedPolicy},
};

/// Marks the key of a selector's log places. Cgroups' keys stay below this.
const SHARED_LOGS: u32 = 1 << 31;
/// How the names of the cgroups that systemd manages end.
const UNITS: [&str; 3] = ["slice", "service", "scope"];

#[derive(Clone, PartialEq)]
pub struct Plan {
    pub config: Config,
    /// One for each selector.
    pub policies: Vec<Option<PolicySource>>,
    /// Those of the config's and the policies' `key_file`s.
    pub keys: Keys,
    /// None if there is no API.
    pub network: Option<Network>,
}

/// A selector whose rules and log places are in the kernel.
#[derive(Clone, Default)]
pub struct Profile {
    pub selector: Selector,
    pub policy: EnforcedPolicy,
    /// The config has an API for the harness.
    pub has_harness_api: bool,
}

impl Plan {
    pub(super) fn gateway(&self) -> Result<Settings> {
        let client = self.network.clone().map(Network::client).transpose()?;
        Ok(Settings { apis: self.config.apis.clone(), keys: self.keys.clone(), client })
    }

    pub(super) fn stage(&self, dataplane: &mut Dataplane) -> Result<Vec<Profile>> {
        let stage = |(selector, source): (&Selector, &Option<PolicySource>)| {
            let policy =
                source.as_ref().map(|it| Policy::parse(it, SPECS)).transpose()?.map(Arc::new);
            let mut hasher = DefaultHasher::new();
            selector.tool_logs.hash(&mut hasher);
            let logs = SHARED_LOGS | u32::try_from(hasher.finish() >> 32)?;
            for (path, is_folder) in
                selector.tool_logs.iter().flat_map(|it| [(it, false), (it, true)])
            {
                dataplane.maps.add_log(logs, path, is_folder)?;
            }
            let policy = EnforcedPolicy {
                rules: dataplane.egress.stage(policy)?,
                source: source.clone(),
                logs,
                pod: None,
            };
            let has_harness_api = self.config.apis.iter().any(|it| !it.is_for_tools);
            Ok(Profile { selector: selector.clone(), policy, has_harness_api })
        };
        self.config.sandboxes.iter().zip(&self.policies).map(stage).collect()
    }
}

impl Profile {
    /// Its pattern, if the kernel can match it alone.
    pub fn pattern(&self) -> Option<&str> {
        self.selector.cgroup.as_deref().filter(|_| !self.selector.needs_identity())
    }

    /// Where the hooks must be for every match to be policed from its start. Never the root, and nothing inside a
    /// unit of systemd's: the daemon makes a missing parent, and would make it with the wrong owner.
    pub fn parent(&self) -> Option<&Path> {
        let pattern = Path::new(self.pattern()?);
        let is_literal = |path: &&Path| !path.as_os_str().as_encoded_bytes().contains(&b'*');
        let above = pattern.ancestors().skip(1).find(is_literal);
        let parent = above.filter(|it| it.parent().is_some()).unwrap_or(pattern);
        let is_unit =
            |path: &&Path| path.extension().is_some_and(|it| UNITS.iter().any(|unit| it == *unit));
        let Some(unit) = parent.ancestors().filter(is_unit).last() else { return Some(parent) };
        unit.parent().filter(|it| it.parent().is_some()).or(Some(unit))
    }
}

/// A line for each change between two versions of the config, as far as it is in their policies.
pub(super) fn changes(old: &[Profile], new: &[Profile]) -> Vec<String> {
    let file = |it: &Profile| it.policy.source.as_ref().map(|it| it.file.clone());
    let mut lines = Vec::new();
    for (profile, name) in new.iter().filter_map(|it| Some((it, file(it)?))) {
        let earlier = old.iter().find(|it| file(it).as_ref() == Some(&name));
        let changes = earlier.map_or_else(
            || vec!["in force now".into()],
            |it| it.policy.changes_to(&profile.policy),
        );
        let changes: Vec<_> = changes
            .iter()
            .map(|it| format!("{name}: {it}"))
            .filter(|it| !lines.contains(it))
            .collect();
        lines.extend(changes);
    }
    if old.iter().map(|it| &it.selector).ne(new.iter().map(|it| &it.selector)) {
        lines.push("the [[sandboxes]] tables have changed".into());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_wait_above_a_pattern_and_never_inside_a_unit() {
        for (pattern, parent) in [
            ("/agents/team/*", "/agents/team"),
            ("/agents", "/agents"),
            ("/agents.slice/docker-*.scope", "/agents.slice"),
            ("/user.slice/user-1000.slice/user@1000.service/agents.slice/*", "/user.slice"),
            ("/nested/agents.slice/*", "/nested"),
        ] {
            let selector = Selector { cgroup: Some(pattern.into()), ..Selector::default() };
            assert_eq!(
                Profile { selector, ..Profile::default() }.parent(),
                Some(Path::new(parent))
            );
        }
    }
}
