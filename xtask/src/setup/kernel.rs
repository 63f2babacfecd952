//! Debian's kernels, unpacked and never installed.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::{apt, arm64};
use crate::{
    places,
    shell::{Run, say},
};

/// The modules that the tests need, each after those that it depends on.
pub const MODULES: [&str; 6] = ["inet_diag", "tcp_diag", "udp_diag", "veth", "vsock", "overlay"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// As Debian spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    fn apt(self, program: &str) -> Result<Command> {
        match self {
            Self::Amd64 => Ok(Command::new(program)),
            Self::Arm64 => arm64::apt(program),
        }
    }
}

pub struct Kernel {
    /// Such as `6.1`.
    pub series: &'static str,
    pub image: PathBuf,
    /// The files of [`MODULES`], in the same order.
    pub modules: [PathBuf; MODULES.len()],
}

/// The newest of a series that Debian had when it was first wanted.
pub fn get(series: &'static str, arch: Arch) -> Result<Kernel> {
    let cache = places::cache()?.join("kernels");
    let folder = cache.join(format!("{series}-{}", arch.name()));
    let kernel = Kernel {
        series,
        image: folder.join("vmlinuz"),
        modules: MODULES.map(|name| folder.join(format!("{name}.ko"))),
    };
    if kernel.image.exists() && kernel.modules.iter().all(|module| module.exists()) {
        return Ok(kernel);
    }
    // A module fits only the image that it was built with, so all are replaced together.
    match arch {
        Arch::Amd64 => apt::update()?,
        Arch::Arm64 => arm64::update()?,
    }
    apt::programs(&[("xz", "xz-utils")])?;
    let package = newest_package(series, arch)?;
    say(format!("downloading {package} with apt-get, to {}", folder.display()));
    fs::create_dir_all(&cache)?;
    let scratch = tempfile::tempdir_in(&cache)?;
    arch.apt("apt-get")?.args(["download", "-qq", &package]).current_dir(&scratch).run()?;
    Command::new("sh").args(["-ec", UNPACK, "unpack"]).args(MODULES).current_dir(&scratch).run()?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::rename(scratch.path().join("kept"), &folder)?;
    Ok(kernel)
}

const UNPACK: &str = r#"
    dpkg-deb --extract ./*.deb all
    mkdir kept
    mv all/boot/vmlinuz-* kept/vmlinuz
    for name; do
        find all -name "$name.ko.xz" -exec xz --decompress {} +
        mv "$(find all -name "$name.ko")" kept
    done
"#;

fn newest_package(series: &str, arch: Arch) -> Result<String> {
    let name = arch.name();
    let pattern =
        format!(r"^linux-image-{}\..*-cloud-{name}-unsigned$", series.replace('.', r"\."));
    let found = arch.apt("apt-cache")?.args(["search", "--names-only", &pattern]).read()?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let newest = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    newest.map(str::to_owned).with_context(|| {
        format!(
            "apt knows no Debian cloud kernel {series}, as Debian 12 does; put one in \
             ~/.cache/sandwatch-dev/kernels/{series}-{name}, as vmlinuz and {}.ko",
            MODULES.join(".ko, ")
        )
    })
}
