//! Debian's Docker and containerd, unpacked and never installed, so that the machine's own are left alone.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{
    apt, conda,
    harnesses::{SHARED, own_folder},
};
use crate::shell::{Run, say, which};

/// Since Debian 13 the client is a package of its own. The engine gets the iptables that needs no nftables.
const UNPACK: &str = r#"
    apt-get download -qq docker.io containerd $(apt-cache pkgnames docker-cli | grep -x docker-cli)
    for package in ./*.deb; do dpkg-deb --extract "$package" all; done
    mkdir bin
    mv all/usr/bin/* all/usr/sbin/* bin
    ln -s /usr/sbin/xtables-legacy-multi bin/iptables
    ln -s /usr/sbin/xtables-legacy-multi bin/ip6tables
"#;

pub fn install() -> Result<()> {
    apt::programs(&[("/usr/sbin/xtables-legacy-multi", "iptables")])?;
    let folder = Path::new(SHARED).join("engines");
    own_folder(Path::new(SHARED))?;
    if folder.exists() {
        return own_folder(&folder);
    }
    say(format!("downloading Docker, containerd and Compose, to {}", folder.display()));
    apt::update()?;
    let scratch = tempfile::tempdir_in(SHARED)?;
    Command::new("sh").args(["-ec", UNPACK]).current_dir(&scratch).run()?;
    let (prefix, own) = (scratch.path().join("compose"), which("docker-compose"));
    if own.is_none() {
        conda::install(&prefix, &["docker-compose=2"], "docker-compose")?;
    }
    let compose = own.unwrap_or_else(|| prefix.join("bin/docker-compose"));
    fs::copy(compose, scratch.path().join("bin/docker-compose"))?;
    Command::new("chmod").args(["-R", "a+rX,go-w"]).arg(scratch.path().join("bin")).run()?;
    Ok(fs::rename(scratch.path().join("bin"), folder)?)
}
