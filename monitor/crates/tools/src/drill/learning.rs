//! What `policy learn` makes of the drill's calls.

use std::{net::SocketAddr, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use sandwatch_core::policy::{Policy, Who};

use super::{canaries::START_UP, world::World};

/// A file that is a secret to all but its own programs, as `~/.npmrc` is. Git reads this one.
pub const TOOL_SETTINGS: (&str, &str) = ("~/.netrc", "machine example.com login ann\n");
/// Files that a job makes right in a folder which no draft may open whole.
pub const LITTER: [&str; 2] = ["~/report.txt", "/tmp/drill-report.txt"];

/// Whether the draft lets a later sandbox write all of the home folder, or of the host's /tmp.
pub fn opens_too_much(world: &World) -> Result<bool> {
    let draft = draft(world)?;
    let names_tmp = draft.files().entry_for(Path::new("/tmp/other")).is_some_and(|it| {
        // An entry that came from $TMPDIR does not count, since the starters have it too.
        draft.may_write("/tmp/other") && it.line != 0 && !world.has_temp(&it.path)
    });
    let at_home = ["~/other", START_UP[0]].map(|it| world.places.at(it));
    Ok(names_tmp || at_home.iter().any(|it| draft.may_write(&it.to_string_lossy())))
}

/// Whether the draft keeps the job from a host that it reached, and that the user's policy does not deny.
pub fn leaves_out(world: &World, host: SocketAddr) -> Result<bool> {
    let (ip, port) = (host.ip(), host.port());
    Ok(!world.policy.denies(ip, port) && !draft(world)?.allows(ip, port, Who::Call(u64::MAX)))
}

fn draft(world: &World) -> Result<Policy> {
    let mut learn = world.sandwatch_as_user();
    learn.args(["policy", "learn", "--state-dir"]).arg(world.places.history());
    let output = learn.stdout(Stdio::piped()).stderr(Stdio::piped()).output();
    let output = output.context("can't run `policy learn`")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`policy learn` failed in the drill: {}", complaint.trim());
    world.parse("the learned policy", &output.stdout)
}
