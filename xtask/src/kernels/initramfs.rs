//! The guest's whole file system: busybox, kernel modules, the tests, and the programs that they run.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    setup::{
        apt, arm64,
        kernel::{Arch, Kernel},
    },
    shell::{Run, which},
    suite::Test,
};

pub struct Contents<'a> {
    pub arch: Arch,
    pub kernels: &'a [Kernel],
    pub programs: &'a [PathBuf],
    pub tests: &'a [&'a Test],
    /// Each guest's name, with parts of the names of the tests that it runs. With none, it runs all.
    pub filters: &'a [(&'a str, Vec<&'a str>)],
}

/// Builds the archive in `folder`, and gives its path.
pub fn build(
    folder: &Path,
    &Contents { arch, kernels, programs, tests, filters }: &Contents,
) -> Result<PathBuf> {
    let root = folder.join("root");
    let strip = match arch {
        Arch::Amd64 => add_this_machines(&root).map(|()| "strip")?,
        Arch::Arm64 => add_arm64s(&root).map(|()| arm64::STRIP)?,
    };
    let add_program = |program: &Path, place: &str| match arch {
        Arch::Amd64 => add_with_libraries(&root, program, place),
        Arch::Arm64 => copy(program, &root.join(place)),
    };
    for kernel in kernels {
        // They are loaded in the order of their names.
        for (index, module) in kernel.modules.iter().enumerate() {
            let name = module.file_name().unwrap_or_default().display();
            copy(module, &root.join(format!("modules/{}/{index:02}-{name}", kernel.series)))?;
        }
    }
    for program in programs {
        let name = program.file_name().unwrap_or_default().display();
        add_program(program, &format!("programs/{name}"))?;
    }
    for test in tests {
        add_program(&test.executable, &format!("tests/{}", test.name))?;
    }
    // The guest copies all this twice, and each test copies the programs that it runs.
    let strip =
        format!("find . -path './programs/*' -o -path './tests/*' | xargs {strip} --strip-debug");
    Command::new("sh").args(["-c", &strip]).current_dir(&root).run()?;
    let lists = root.join("etc/test-filters");
    fs::create_dir_all(&lists)?;
    for (guest, filters) in filters {
        fs::write(lists.join(guest), filters.join("\n"))?;
    }
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let pack = "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 >../initramfs";
    Command::new("sh").args(["-c", pack]).current_dir(&root).run()?;
    Ok(folder.join("initramfs"))
}

/// Busybox's `ip` can't name a veth's peer.
fn add_this_machines(root: &Path) -> Result<()> {
    apt::packages(&["busybox-static"])?;
    apt::programs(&[("dnsmasq", "dnsmasq-base"), ("ip", "iproute2")])?;
    add_with_libraries(root, Path::new("/bin/busybox"), "bin/busybox")?;
    for name in ["dnsmasq", "ip"] {
        let program = which(name).with_context(|| format!("can't find {name}"))?;
        add_with_libraries(root, &program, &format!("usr/bin/{name}"))?;
    }
    Ok(())
}

/// `ldd` can't read these programs, so every library of their packages comes along.
fn add_arm64s(root: &Path) -> Result<()> {
    const COPY: &str = r#"
        mkdir -p "$1/bin" "$1/usr/bin" "$1/lib/aarch64-linux-gnu"
        cp bin/busybox "$1/bin"
        cp bin/ip "$1/usr/bin"
        cp -a lib/aarch64-linux-gnu/*.so* usr/lib/aarch64-linux-gnu/*.so* "$1/lib/aarch64-linux-gnu"
        ln -s aarch64-linux-gnu/ld-linux-aarch64.so.1 "$1/lib"
    "#;
    Command::new("sh").args(["-ec", COPY, "copy"]).arg(root).current_dir(arm64::root()?).run()
}

/// Copies a program to `place`, and each of its shared libraries to the path that it has here.
fn add_with_libraries(root: &Path, program: &Path, place: &str) -> Result<()> {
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
