//! Debian's kernels, unpacked and never installed.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::apt;
use crate::{
    places,
    shell::{Run, say},
};

/// The image of a series such as `6.1`: the newest that Debian had when it was first wanted.
pub fn image(series: &str) -> Result<PathBuf> {
    let folder = places::cache()?.join("kernels");
    let image = folder.join(format!("vmlinuz-{series}"));
    if image.exists() {
        return Ok(image);
    }
    apt::update()?;
    let package = newest_package(series)?;
    say(format!("downloading {package} with apt-get, to {}", folder.display()));
    fs::create_dir_all(&folder)?;
    let scratch = tempfile::tempdir_in(&folder)?;
    Command::new("apt-get").args(["download", "-qq", &package]).current_dir(&scratch).run()?;
    let unpack = "dpkg-deb --fsys-tarfile ./*.deb | tar -x ./boot && mv boot/vmlinuz-* \"$0\"";
    Command::new("sh").args(["-c", unpack]).arg(&image).current_dir(&scratch).run()?;
    Ok(image)
}

fn newest_package(series: &str) -> Result<String> {
    let pattern = format!(r"^linux-image-{}\..*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let found = Command::new("apt-cache").args(["search", "--names-only", &pattern]).read()?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let newest = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    newest.map(str::to_owned).with_context(|| {
        format!(
            "apt knows no Debian cloud kernel {series}, as Debian 12 does; put an image of one at \
             ~/.cache/sandwatch-dev/kernels/vmlinuz-{series}"
        )
    })
}
