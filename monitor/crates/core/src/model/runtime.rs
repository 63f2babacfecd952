//! Telling a container runtime's own code from what it starts.

use super::text::file_name;

pub(crate) fn is_named(path: &str) -> bool {
    ["runc", "crun", "youki"].iter().any(|runtime| file_name(path).starts_with(runtime))
}

/// Whether this exec is a runtime starting itself anew. A name alone is not enough, as any program can have it.
pub(crate) fn is_stage(exe: &str, argv: &[String]) -> bool {
    // runc runs a sealed copy of itself: a memfd, or a mount that is attached nowhere and so has no folder.
    let is_sealed = exe.trim_start_matches('/').starts_with("memfd:") || exe.rfind('/') <= Some(0);
    match argv {
        [_, flag, ..] if flag.starts_with("--deserialize") => exe.ends_with("/systemd-executor"),
        [_, verb] if verb == "init" => is_sealed || is_named(exe),
        [program, ..] => is_sealed && is_named(program),
        // One that /proc shows as it exits, or in the middle of its exec.
        [] => is_sealed,
    }
}

/// For deciding when a sandbox counts as started, where posing as one gains nothing once anything else has run.
pub fn may_be(exe: &str, argv: &[String]) -> bool {
    is_named(exe) || is_stage(exe, argv)
}
