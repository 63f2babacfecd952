//! A call or an unexplained process opens a secret.

use super::{Check, Finding, Scene, words};
use crate::{
    engine::lineage::Attribution,
    model::{Detail, Event, FileAccess, FileOp, Method, Origin, Rule},
    policy::secrets::{HOME_SWEEP, environ_of, is_login, is_work_env},
};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct SecretRead;

pub struct Opened<'a> {
    file: &'a FileAccess,
    name: &'a str,
    /// Why it is harmless.
    excuse: Option<&'static str>,
}

impl Check for SecretRead {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Some(opened) = judge(event, scene) else { return };
        let ending = opened.excuse.unwrap_or("it was not blocked");
        let summary =
            format!("{} for {}; {ending}.", opened.action(event), words::owner(event, scene));
        // One `grep` through /proc is one alert, and so is all of a program's ordinary use.
        let name = if environ_of(opened.name).is_some() { "environ" } else { opened.name };
        let calls = if opened.excuse.is_some() { String::new() } else { scene.calls_key() };
        let key = format!("{calls} {} {name}", words::program(event));
        let finding = Finding::warning(Rule::SecretRead, event, key, summary);
        found.push(finding.harmless_if(opened.excuse.is_some()));
    }
}

impl Opened<'_> {
    pub fn is_warning(&self) -> bool {
        self.excuse.is_none()
    }

    /// `/usr/bin/cat read the secret ~/.netrc`.
    pub fn action(&self, event: &Event) -> String {
        // An open for writing may be for reading too.
        let verb = if self.file.op == FileOp::Read { "read" } else { "opened" };
        let (program, name) = (words::program(event), words::shown(self.name));
        if self.name == HOME_SWEEP {
            return format!(
                "{program} read through many folders of a home, as far as {}",
                words::shown(&self.file.path)
            );
        }
        if environ_of(self.name).is_some() {
            return format!("{program} {verb} another process's environment, {name}");
        }
        if self.file.path.ends_with(self.name.trim_start_matches(['~', '.'])) {
            return format!("{program} {verb} the secret {name}");
        }
        format!("{program} {verb} the secret {name} as {}", words::shown(&self.file.path))
    }
}

/// What the file alone says.
fn opened(detail: &Detail) -> Option<Opened<'_>> {
    let Detail::File(file) = detail else { return None };
    let secret = file.secret.as_ref()?;
    let excuse = if secret.own {
        Some("that is part of the program's own work")
    } else {
        is_work_env(&secret.name).then_some("it belongs to the work folder")
    };
    (file.op != FileOp::Truncate).then_some(Opened { file, name: &secret.name, excuse })
}

/// Whether this is a warning if it turns out to be a tool's doing.
pub fn may_warn(detail: &Detail) -> bool {
    opened(detail).is_some_and(|it| it.is_warning())
}

/// The secret that the event opened, if that is worth an alert.
pub fn judge<'a>(event: &'a Event, scene: &Scene) -> Option<Opened<'a>> {
    let opened = opened(&event.detail)?;
    let lineage = scene.lineage?;
    // The harness's own opens fall into any call's window, so only a file tool that names the file counts.
    let is_harness = matches!(lineage.attribution, Some(Attribution::Harness))
        && event.call.as_ref().map_or(event.candidates.is_empty(), |it| it.method != Method::Path);
    // A generic harness may run a command with no exec, so its wrapper is not told from the tool.
    let is_wrapper = event.plumbing && !lineage.is_generic();
    let excuse = match event.origin? {
        // A harness is not known for one until it opens its log.
        Origin::Infrastructure => return None,
        origin if origin == Origin::Harness || is_harness || is_wrapper => {
            if is_login(opened.name, scene.policy.harnesses()) || opened.excuse.is_some() {
                return None;
            }
            Some("no call asked the harness for that")
        }
        Origin::Hook | Origin::Server => Some("no call asked for that"),
        _ => scene
            .judged
            .is_some_and(|it| it.is_own_history)
            .then_some("that is the shell's own history"),
    };
    Some(Opened { excuse: opened.excuse.or(excuse), ..opened })
}
