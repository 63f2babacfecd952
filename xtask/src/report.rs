//! `cargo xtask screenshot` and `cargo xtask bench report`: scripts in `tests/browser` that look at a real report.

use std::process::Command;

use anyhow::Result;

use crate::{
    places,
    setup::{apt, browser, harnesses},
    shell::{Run, cargo, env_as_root, say},
};

const PICTURE: &str = "docs/report.png";

pub fn screenshot() -> Result<()> {
    apt::programs(&[("pngquant", "pngquant")])?;
    let taken = places::target().join("report.png");
    script("screenshot.mjs", true)?.arg(&taken).run()?;
    let mut shrink = Command::new("pngquant");
    shrink.args(["--force", "--strip", "--nofs", "--output", PICTURE, "128"]).arg(taken);
    shrink.current_dir(places::workspace()).run()?;
    say(format!("wrote {PICTURE}"));
    Ok(())
}

pub fn measure(is_debug: bool) -> Result<()> {
    script("measure.mjs", is_debug)?.run()
}

/// Builds sandwatch, and gives the command that runs a script on it: as root, with no uplink.
fn script(name: &str, is_debug: bool) -> Result<Command> {
    apt::programs(&[
        ("cc", "build-essential"),
        ("chromium", "chromium"),
        ("ip", "iproute2"),
        ("unshare", "util-linux"),
    ])?;
    harnesses::install()?;
    let (profile, folder) = if is_debug { ("dev", "debug") } else { ("release", "release") };
    say("building sandwatch");
    cargo().args(["build", "--locked", "--profile", profile, "--package", "sandwatch"]).run()?;
    let mut command = env_as_root();
    // The scripts work in folders of root's, where sandwatch could write nothing for the caller.
    command.args(["-u", "SUDO_UID", "unshare", "--net"]);
    command.args(["sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]).arg(browser::node());
    command.arg(places::workspace().join(browser::DRIVER).join(name));
    command.arg(places::target().join(folder).join("sandwatch"));
    Ok(command)
}
