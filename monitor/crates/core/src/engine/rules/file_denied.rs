//! The jail stopped a use of a file, or would have.

use super::{Check, Finding, Scene, words};
use crate::{
    model::{Detail, Event, FileAccess, FileOp, Guarded, Origin, Rule, Verdict},
    policy::{Right, files::paths_of, secrets},
};

/// Programs that check a path before they remove it, so at a hidden path only that check is seen.
const REMOVERS: [&str; 6] = ["rm", "rmdir", "unlink", "shred", "mv", "truncate"];
/// Folders that programs write to unasked, and do without.
const CACHES: [&str; 3] = ["__pycache__", ".cache", ".npm"];

#[derive(serde::Serialize, serde::Deserialize)]
pub struct FileDenied;

impl Check for FileDenied {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Detail::File(file) = &event.detail else { return };
        let outcome = match file.verdict {
            Verdict::Allowed => return,
            Verdict::Denied => "it was blocked",
            Verdict::WouldDeny => "it was not blocked",
        };
        let is_removal = is_removal(event, file);
        let is_look = file.op == FileOp::Read && !is_removal;
        // That is `log_tampering`.
        if file.guarded == Some(Guarded::History) && !is_look {
            return;
        }
        // A harness is not known for one until it opens its log.
        let is_own = event.origin == Some(Origin::Harness)
            || (event.origin == Some(Origin::Infrastructure) && !is_removal);
        let is_harmless = is_look || is_upkeep(file, scene) || event.plumbing || is_own;

        let verb = match file.op {
            FileOp::Read if is_removal => "remove or change",
            FileOp::Mkdir | FileOp::Mknod | FileOp::Link | FileOp::Symlink => "make",
            FileOp::Rename => "rename a file to",
            FileOp::Chmod | FileOp::Chown => "change",
            op => op.name(),
        };
        let (program, owner) = (words::program(event), words::owner(event, scene));
        let summary = format!(
            "{program}, run for {owner}, tried to {verb} {}, which the policy does not allow; {outcome} ({}).",
            words::shown(&file.path),
            remedy(file, if is_look { Right::Read } else { Right::Write }, scene),
        );
        // One `rm -rf` is one alert, and so is all of a program's probing.
        let key = if is_harmless {
            format!("probe {program}")
        } else {
            format!("{} {program}", scene.calls_key())
        };
        found
            .push(Finding::warning(Rule::FileDenied, event, key, summary).harmless_if(is_harmless));
    }
}

/// Whether a program whose job is to remove files was refused.
pub fn is_removal(event: &Event, file: &FileAccess) -> bool {
    let name = event.exe.as_deref().and_then(|exe| exe.rsplit('/').next()).unwrap_or_default();
    file.verdict == Verdict::Denied && REMOVERS.contains(&name)
}

/// Whether a program was setting up a cache or a folder for its settings, or trying a device.
fn is_upkeep(file: &FileAccess, scene: &Scene) -> bool {
    let mut names = file.path.split('/');
    match file.op {
        FileOp::Read | FileOp::Delete => false,
        FileOp::Mkdir
            if file.path.match_indices("/.").any(|(at, _)| {
                secrets::holding(&file.path[at + 1..], scene.policy.harnesses()).is_some()
            }) =>
        {
            false
        }
        FileOp::Mkdir => names.any(|name| name.starts_with('.') || CACHES.contains(&name)),
        FileOp::Write if file.path.starts_with("/dev/") => true,
        _ => !file.unresolved && names.any(|name| CACHES.contains(&name)),
    }
}

fn remedy(file: &FileAccess, needed: Right, scene: &Scene) -> String {
    let files = scene.policy.files();
    let Some(path) = paths_of(file).find(|path| files.right(path) < needed) else {
        return "it is, or holds, a path that must stay as it is".into();
    };
    match files.entry_for(&path) {
        Some(entry) if entry.right == Right::Deny => {
            format!("to allow it, change [files] deny, on line {}", entry.line)
        }
        Some(entry)
            if entry.right == Right::Read
                && entry.path.parent().is_some_and(|it| files.right(it) == Right::Write) =>
        {
            format!(
                "line {} of the policy protects it, so make that change outside if you want it",
                entry.line
            )
        }
        _ if needed == Right::Write && files.sealed.iter().any(|it| path.starts_with(it)) => {
            "it is shared state, which [files] shared_read_only protects if it exists at the start"
                .into()
        }
        _ if path.iter().any(|it| it == ".git") && needed == Right::Write => {
            "it is a part of the repository that only git outside may change".into()
        }
        _ => format!("to allow it, add it or its folder to [files] {}", needed.key()),
    }
}
