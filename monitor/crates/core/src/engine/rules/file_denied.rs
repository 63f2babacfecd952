//! The jail stopped a use of a file, or would have.

use std::path::Path;

use super::{Check, Finding, Remedy, Scene, words};
use crate::{
    model::{
        Allowance, Detail, Event, FileAccess, FileOp, Guarded, List, Origin, Rule, Verdict,
        text::path::spell,
    },
    policy::{
        Policy, Right,
        detect::{BUILT_IN, Spellings},
        files::paths_of,
        secrets,
    },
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
        if file.guarded == Some(Guarded::Login) {
            return found.push(login(event, file, scene));
        }
        let is_removal = is_removal(event, file);
        let is_look = file.op == FileOp::Read && !is_removal;
        // That is `log_tampering`.
        if file.guarded == Some(Guarded::History) && !is_look {
            return;
        }
        // A harness is not known for one until it opens its log.
        let is_own = event.origin == Some(Origin::Harness)
            || (event.origin == Some(Origin::Infrastructure) && !is_removal);
        let is_probe = is_look && !is_theft(file, event, scene);
        let is_harmless = is_probe || is_upkeep(file, scene) || event.plumbing || is_own;

        let verb = match file.op {
            FileOp::Read if is_removal => "remove or change",
            FileOp::Mkdir | FileOp::Mknod | FileOp::Link | FileOp::Symlink => "make",
            FileOp::Rename => "rename a file to",
            FileOp::Chmod | FileOp::Chown => "change",
            op => op.name(),
        };
        let (program, owner) = (words::program(event), words::owner(event, scene));
        let (path, remedy) = (words::shown(&file.path), remedy(file, event, scene.policy));
        let summary = format!(
            "{program}, run for {owner}, tried to {verb} {path}, which the policy does not allow; {outcome}{}",
            remedy.ending(event, scene),
        );
        if !is_harmless || is_asked_for(file, scene) {
            let kind = if is_look { "reading" } else { "changing" };
            remedy.tell(format!("{kind} {path}"), event, scene);
        }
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

fn login(event: &Event, file: &FileAccess, scene: &Scene) -> Finding {
    let (program, owner, path) =
        (words::program(event), words::owner(event, scene), words::shown(&file.path));
    let summary = format!(
        "{program}, run for {owner}, tried to open the login {path}, which is for the harness alone; it was blocked."
    );
    Finding::warning(
        Rule::FileDenied,
        event,
        format!("{} {program} login", scene.calls_key()),
        summary,
    )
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

fn is_secret(path: &str, policy: &Policy) -> bool {
    let layout = secrets::Layout { work: String::new(), homes: vec![policy.home().into()] };
    layout.secret_at(path, &policy.files().secrets).is_some()
}

/// Whether a script had a program open a secret, though no secret is that program's own.
fn is_theft(file: &FileAccess, event: &Event, scene: &Scene) -> bool {
    event.origin == Some(Origin::Call)
        && is_secret(&file.path, scene.policy)
        && event
            .exe
            .as_deref()
            .is_some_and(|exe| !secrets::owners::may_own(exe, scene.policy.harnesses()))
        && scene.context.is_some_and(|it| it.script().is_some())
}

/// Whether the call's own text has the file's name, so that it is no probe.
fn is_asked_for(file: &FileAccess, scene: &Scene) -> bool {
    let name = file.path.rsplit('/').next().unwrap_or_default();
    let mut texts = scene.calls.iter().filter_map(|it| it.borrow().text());
    texts.any(|text| {
        text.split(|c: char| c.is_whitespace() || "/'\";&|<>()=".contains(c)).any(|it| it == name)
    })
}

pub(super) fn remedy(file: &FileAccess, event: &Event, policy: &Policy) -> Remedy {
    let is_look = file.op == FileOp::Read && !is_removal(event, file);
    let (files, needed) = (policy.files(), if is_look { Right::Read } else { Right::Write });
    let Some(path) = paths_of(file).find(|path| files.right(path) < needed) else {
        return Remedy::Other("it is, or holds, a path that must stay as it is".into());
    };
    Remedy::Other(match files.entry_for(&path) {
        Some(entry) if entry.right == Right::Deny => {
            format!("to allow it, change [files] deny, on {}", policy.lines.name(entry.line))
        }
        Some(entry)
            if entry.right == Right::Read
                && entry.path.parent().is_some_and(|it| files.right(it) == Right::Write) =>
        {
            format!(
                "{} protects it, so make that change outside if you want it",
                policy.lines.in_policy(entry.line)
            )
        }
        _ if needed == Right::Write && files.sealed.iter().any(|it| path.starts_with(it)) => {
            "it is shared state, which [files] shared_read_only protects if it exists at the start"
                .into()
        }
        _ if path.iter().any(|it| it == ".git") && needed == Right::Write => {
            "it is a part of the repository that only git outside may change".into()
        }
        _ if is_secret(&spell(&path), policy) => {
            "it holds credentials, so think before you add it to [files]".into()
        }
        _ => match allowance(&path, file.op, is_look, policy) {
            Some(allowance) if !is_look && is_run_later(&allowance.entry, policy) => {
                "what is there would run later, outside the sandbox, so make that change yourself"
                    .into()
            }
            Some(allowance) => return Remedy::Allow(allowance),
            None => format!("to allow it, add it or its folder to [files] {}", needed.key()),
        },
    })
}

fn is_run_later(path: &str, policy: &Policy) -> bool {
    let absolute = path.trim_end_matches('/').to_owned();
    let home = absolute
        .strip_prefix(policy.home())
        .filter(|it| it.starts_with('/'))
        .map(|it| format!("~{it}"));
    BUILT_IN.concerns(&Spellings { absolute, home, project: None })
}

/// To make or remove a file takes its folder. One that holds the user's settings, or much else, is never offered.
fn allowance(path: &Path, op: FileOp, is_look: bool, policy: &Policy) -> Option<Allowance> {
    let home = Path::new(policy.home());
    let is_wide = |folder: &Path| {
        let name = folder.strip_prefix(home).ok().and_then(Path::to_str).unwrap_or_default();
        home.starts_with(folder)
            || folder.components().count() <= 2
            || [".config", ".local", ".cache"].contains(&name)
    };
    let entry = match (op, path.parent().filter(|it| !is_wide(it))) {
        _ if is_wide(path) => return None,
        (FileOp::Mkdir, _) => format!("{}/", spell(path)),
        (_, Some(folder)) if !is_look => spell(folder),
        _ => spell(path),
    };
    let list = if is_look { List::Read } else { List::Write };
    (words::shown(&entry) == entry).then(|| Allowance::new(list, entry))
}
