//! Whether a change that the sandbox made at a protected path may stay.

use std::path::Path;

use sandwatch_core::model::text::{
    self,
    path::{path_of, spell},
};

use super::{
    Host,
    baseline::Baseline,
    git_config, merges,
    snapshot::{Content, Snapshot},
};
use crate::sandbox::{git, jail::Walk, nofollow, protected::Allows};

/// What a check makes of a file that has changed.
pub enum Judgement {
    /// The new content is the baseline from now on.
    Good,
    /// The content is harmless for now, and is judged again at the next check.
    Tolerated,
    Planted,
    /// For a git config: the keys that were planted, and the config without them.
    PartlyPlanted(Vec<String>, String),
}

pub fn judge(baseline: &Baseline, path: &Path, snapshot: &Snapshot, host: &mut Host) -> Judgement {
    let (Baseline { protected, original, .. }, known) = (baseline, baseline.known(path));
    let Some(bytes) = snapshot.bytes() else { return Judgement::Planted };
    let (name, is_file) = (spell(path), matches!(snapshot.content, Content::File(_)));
    let link = || path_of(&text::from_bytes(&bytes));
    match &protected.allows {
        Allows::Checkouts(blobs) => {
            let is_known = |it: &[u8]| {
                git::blob_ids(it).into_iter().any(|id| blobs.contains(&(name.clone(), id)))
            };
            let ids: Vec<_> =
                blobs.iter().filter(|it| it.0 == name).map(|it| it.1.as_str()).collect();
            let folder = protected.path.with_file_name("");
            let is_merge = || {
                host.git.as_ref().is_some_and(|git| merges::is_merge(&bytes, &ids, git, &folder))
            };
            if git::is_checkout(&bytes, is_known) || is_file && is_merge() {
                return Judgement::Good;
            }
        }
        Allows::Samples if path.extension().is_some_and(|it| it == "sample") => {
            return Judgement::Good;
        }
        Allows::InertKeys if is_file => {
            let before = known.and_then(Snapshot::bytes).unwrap_or_default();
            match git_config::filter(path, original, [&before, &before, &bytes], host) {
                Ok((held_back, _)) if held_back.is_empty() => return Judgement::Good,
                Ok((held_back, content)) => return Judgement::PartlyPlanted(held_back, content),
                Err(error) => tracing::debug!("{error:#}"),
            }
        }
        // A copy of a repository has the link to its working copy in the config's place.
        Allows::InertKeys if link().parent() == Some(&host.private) => {
            let copy = path.with_file_name(link());
            // `cp` may not have copied the working copy yet.
            let Ok(copy) = host.as_user(|| nofollow::read(&copy)) else {
                return if host.is_over { Judgement::Planted } else { Judgement::Tolerated };
            };
            if let Ok((_, content)) = git_config::filter(path, "", [b"", b"", &copy], host) {
                return Judgement::PartlyPlanted(Vec::new(), content);
            }
        }
        Allows::PointerIntoProject if !bytes.is_empty() => {
            let text = if is_file { git::pointer(&bytes).into() } else { link() };
            let target = Walk::named_in(path, &text, &host.user);
            let target = target.ok().filter(|it| host.is_in_project(&it.end));
            if let Some(target) = target.filter(|_| is_file || path.ends_with(".git")) {
                host.pointed_to.push(target.end);
                return Judgement::Tolerated;
            }
        }
        _ => {}
    }
    // A harness's own sandbox makes empty files to mount over.
    if is_file && bytes.is_empty() && known.is_none() {
        Judgement::Tolerated
    } else {
        Judgement::Planted
    }
}
