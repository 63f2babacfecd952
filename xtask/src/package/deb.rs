//! The Debian package.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use crate::{places, shell::Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each file or folder of the checkout, with its place in the package.
const CONTENTS: &[(&str, &str)] = &[
    ("deploy/debian/postinst", "DEBIAN/postinst"),
    ("deploy/debian/prerm", "DEBIAN/prerm"),
    ("deploy/debian/postrm", "DEBIAN/postrm"),
    ("deploy/debian/logrotate", "etc/logrotate.d/sandwatch"),
    ("deploy/sandwatch-runc", "usr/bin/sandwatch-runc"),
    ("deploy/examples/config.toml", "etc/sandwatch/config.toml"),
    ("deploy/examples/policy.toml", "etc/sandwatch/policy.toml"),
    ("deploy/examples/oci-hook.json", "usr/share/sandwatch/oci-hook.json"),
    ("deploy/systemd/sandwatch.service", "usr/lib/systemd/system/sandwatch.service"),
    ("dashboards", "usr/share/sandwatch/dashboards"),
    ("README.md", "usr/share/doc/sandwatch/README.md"),
    ("docs", "usr/share/doc/sandwatch/docs"),
    ("deploy/debian/copyright", "usr/share/doc/sandwatch/copyright"),
    ("LICENSE-MIT", "usr/share/doc/sandwatch/LICENSE-MIT"),
    ("LICENSE-APACHE", "usr/share/doc/sandwatch/LICENSE-APACHE"),
];

/// Modes come from here, and not from the builder's umask.
const FINISH: &str = r"
    gzip -9n usr/share/man/man1/*
    find etc -type f -printf '/%p\n' | sort > DEBIAN/conffiles
    find usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums
    find . -type d -exec chmod 00755 {} + -o -exec chmod 644 {} +
    chmod 755 usr/bin/* DEBIAN/postinst DEBIAN/prerm DEBIAN/postrm
    du -sk --apparent-size --exclude=DEBIAN . | cut -f1
";

#[derive(Clone, Copy)]
pub enum Compression {
    Small,
    None,
}

pub fn build(binary: &Path, folder: &Path, compression: Compression) -> Result<PathBuf> {
    let architecture = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("sandwatch does not support {other}"),
    };
    let stage = tempfile::tempdir_in(folder)?;
    let root = stage.path();
    copy(binary, &root.join("usr/bin/sandwatch"))?;
    for (from, to) in CONTENTS {
        copy(&places::workspace().join(from), &root.join(to))?;
    }
    Command::new(binary).arg("manual").arg(root.join("usr/share")).run()?;
    let size = Command::new("sh").args(["-ec", FINISH]).current_dir(root).read()?;
    // To dpkg, a tilde is what sorts before the release.
    let version = VERSION.replace('-', "~");
    let control = fs::read_to_string(places::workspace().join("deploy/debian/control"))?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", &size);
    fs::write(root.join("DEBIAN/control"), control)?;

    let package = folder.join(format!("sandwatch_{version}_{architecture}.deb"));
    let compression = match compression {
        Compression::Small => "-Zxz",
        Compression::None => "-Znone",
    };
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", compression, "--build"]).arg(root).arg(&package).read()?;
    Ok(package)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
        return Ok(());
    }
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::copy(from, to).with_context(|| format!("can't copy {}", from.display()))?;
    Ok(())
}
