//! Finds the running sandboxes of every monitor on this node, and the one that a person means.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use sandwatch_core::model::{Workload, text::printable};
use sandwatch_runtime::control::{
    self, Listed, Request, Response,
    client::{self, Monitor},
};

use super::complain;

pub const LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// Gives each sandbox with its monitor, and whether every monitor that matters has answered.
pub fn survey<'a>(
    monitors: &'a [Monitor],
    state_dir: Option<&Path>,
) -> (Vec<(Listed, &'a Monitor)>, bool) {
    let listed = |answer| if let Response::Sandboxes(all) = answer { Some(all) } else { None };
    let daemon = state_dir.map(control::daemon_name);
    let is_named = |monitor: &Monitor| daemon.as_ref() == Some(&monitor.name);
    let is_wanted = |Listed { status, .. }: &Listed| {
        state_dir.is_none_or(|dir| status.state_dir.as_ref().is_some_and(|it| is_same(it, dir)))
    };
    let (mut found, mut failures) = client::survey(monitors, &Request::List, LIST_TIMEOUT, listed);
    found.retain(|(listed, monitor)| is_named(monitor) || is_wanted(listed));
    // A `run` that is silent can't say where its history is.
    failures.retain(|(_, monitor)| {
        daemon.is_none() || is_named(monitor) || (found.is_empty() && !monitor.is_daemon())
    });
    found.sort_by_key(|(listed, _)| (listed.sandbox.name.clone(), listed.sandbox.id.clone()));
    (found, complain_of(&failures))
}

/// Tells of each monitor that has not answered, and gives whether there is none.
pub fn complain_of(failures: &[(anyhow::Error, &Monitor)]) -> bool {
    for (error, _) in failures {
        complain(printable(&format!("{error:#}"), 1000));
    }
    failures.is_empty()
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other
        || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|it| it == one))
}

fn names(listed: &Listed) -> impl Iterator<Item = &str> {
    let Workload { container_id, container, .. } = &*listed.sandbox.workload;
    let own = [listed.sandbox.id.as_str(), &listed.sandbox.name];
    own.into_iter().chain(container_id.as_deref()).chain(container.as_deref())
}

/// An id comes first, so that no sandbox can be named to hide another.
pub fn choose(sandboxes: &[Listed], name: &str, is_whole: bool) -> Result<usize> {
    let tests: [&dyn Fn(&Listed) -> bool; 3] =
        [&|it| it.sandbox.id == name, &|it| names(it).any(|it| it == name), &|it| {
            is_whole && names(it).any(|it| it.starts_with(name))
        }];
    let shown = printable(name, 200);
    for test in tests {
        let matching: Vec<_> = sandboxes.iter().enumerate().filter(|(_, it)| test(it)).collect();
        match matching[..] {
            [] => {}
            [(index, _)] => return Ok(index),
            _ => {
                let some: Vec<_> = matching.iter().take(10).map(|(_, it)| label(it)).collect();
                let count = matching.len();
                bail!("`{shown}` fits {count} sandboxes; give the id of one: {}", some.join(", "));
            }
        }
    }
    if !is_whole {
        bail!("no monitor that answered has a sandbox whose whole name or id is `{shown}`");
    }
    bail!("no running sandbox is called `{shown}`; see `sandwatch sandbox list`")
}

pub fn label(listed: &Listed) -> String {
    format!("{} ({})", printable(&listed.sandbox.name, 200), printable(&listed.sandbox.id, 64))
}

/// With no `name`, there must be only one.
pub fn the_one(sandboxes: &[Listed], name: Option<&str>, is_whole: bool) -> Result<usize> {
    match (name, sandboxes) {
        (Some(name), _) => choose(sandboxes, name, is_whole),
        (None, []) => bail!("no sandbox is running"),
        (None, [_]) if is_whole => Ok(0),
        (None, all) => {
            let some: Vec<_> = all.iter().take(10).map(label).collect();
            bail!("several sandboxes are running; name one with --sandbox: {}", some.join(", "))
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn listed(id: &str, name: &str, container: Option<&str>) -> Listed {
        let mut listed = Listed::default();
        listed.status.mode = "watch".into();
        (listed.sandbox.id, listed.sandbox.name) = (id.into(), name.into());
        let container = container.map(str::to_owned);
        listed.sandbox.workload = Workload { container, ..Workload::default() }.into();
        listed
    }

    #[test]
    fn an_id_beats_a_name_which_beats_a_prefix() {
        let all = [
            listed("a1", "build", None),
            listed("b2", "build-2", Some("coder")),
            listed("c3", "a1", None),
        ];
        for (name, index) in [("a1", 0), ("build", 0), ("build-", 1), ("cod", 1), ("c3", 2)] {
            assert_eq!(choose(&all, name, true).unwrap(), index, "{name}");
        }
        assert_eq!(
            choose(&all, "bui", true).unwrap_err().to_string(),
            "`bui` fits 2 sandboxes; give the id of one: build (a1), build-2 (b2)"
        );
    }

    #[test]
    fn a_prefix_is_not_trusted_while_a_monitor_is_silent() {
        let all = [listed("a1", "build-2", None)];
        assert!(choose(&all, "build", false).is_err());
        assert!(choose(&all, "build-2", false).is_ok());
    }
}
