//! The guest's whole file system: busybox, kernel modules, the tests, and the programs that they run.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    setup::kernel::Kernel,
    shell::{Run, which},
    suite::Test,
};

/// Programs of this machine that the guest gets too. Busybox's `ip` can't name a veth's peer.
const HOST_PROGRAMS: &[&str] = &["dnsmasq", "ip"];

/// Builds the archive in `folder`, and gives its path.
pub fn build(
    folder: &Path,
    kernels: &[Kernel],
    programs: &[PathBuf],
    tests: &[&Test],
    filter: &str,
) -> Result<PathBuf> {
    let root = folder.join("root");
    add_program(&root, Path::new("/bin/busybox"), "bin/busybox")?;
    for name in HOST_PROGRAMS {
        let program = which(name).with_context(|| format!("can't find {name}"))?;
        add_program(&root, &program, &format!("usr/bin/{name}"))?;
    }
    for kernel in kernels {
        // They are loaded in the order of their names.
        for (index, module) in kernel.modules.iter().enumerate() {
            let name = module.file_name().unwrap_or_default().display();
            copy(module, &root.join(format!("modules/{}/{index:02}-{name}", kernel.series)))?;
        }
    }
    for program in programs {
        let name = program.file_name().unwrap_or_default().display();
        add_program(&root, program, &format!("programs/{name}"))?;
    }
    for test in tests {
        add_program(&root, &test.executable, &format!("tests/{}", test.name))?;
    }
    // The guest copies all this twice, and each test copies the programs that it runs.
    let strip = "strip --strip-debug programs/* tests/*";
    Command::new("sh").args(["-c", strip]).current_dir(&root).run()?;
    fs::create_dir_all(root.join("etc"))?;
    fs::write(root.join("etc/test-filter"), filter)?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let pack = "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 >../initramfs";
    Command::new("sh").args(["-c", pack]).current_dir(&root).run()?;
    Ok(folder.join("initramfs"))
}

/// Copies a program to `place`, and each of its shared libraries to the path that it has here.
fn add_program(root: &Path, program: &Path, place: &str) -> Result<()> {
    copy(program, &root.join(place))?;
    // ldd fails on a static program, and then lists nothing.
    let libraries = Command::new("ldd").arg(program).output().context("can't run ldd")?.stdout;
    for word in String::from_utf8_lossy(&libraries).split_whitespace() {
        if let Some(relative) = word.strip_prefix('/') {
            copy(Path::new(word), &root.join(relative))?;
        }
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::copy(from, to).with_context(|| format!("can't copy {}", from.display()))?;
    Ok(())
}
