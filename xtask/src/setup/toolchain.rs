//! What compiling Rust for the BPF target needs, beyond stable Rust.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::{
    places,
    shell::{Run, cargo, say, which},
};

const BPF_LINKER: &str = "0.13.0";

pub struct Toolchain {
    pub linker: PathBuf,
    pub strip: PathBuf,
    /// The source of `core`, which has no prebuilt copy for this target.
    pub library: PathBuf,
}

pub fn install() -> Result<Toolchain> {
    // bpf-linker reads rustc's bitcode, so the two need the same LLVM.
    let llvm = rustc_fact("LLVM version")?;
    let llvm = llvm.split('.').next().unwrap_or(&llvm);
    let llvm_bin = PathBuf::from(format!("/usr/lib/llvm-{llvm}/bin"));
    let strip = llvm_bin.join("llvm-strip");
    if !strip.exists() {
        apt::packages(&[&format!("llvm-{llvm}")])?;
    }
    Ok(Toolchain { linker: linker(llvm, &llvm_bin)?, strip, library: library()? })
}

/// Installs rustfmt and clippy.
pub fn linters() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !cargo().args([subcommand, "--version"]).succeeds() {
            say(format!("installing {component} with rustup"));
            Command::new("rustup").args(["component", "add", component]).run()?;
        }
    }
    Ok(())
}

fn rustc_fact(name: &str) -> Result<String> {
    let facts = Command::new("rustc").arg("-vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.map(str::to_owned).with_context(|| format!("`rustc -vV` gives no {name}"))
}

fn linker(llvm: &str, llvm_bin: &Path) -> Result<PathBuf> {
    let root = places::cache()?.join("bpf-linker");
    let linker = root.join("bin/bpf-linker");
    let version = Command::new(&linker).arg("--version").output();
    if version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(BPF_LINKER)) {
        return Ok(linker);
    }
    apt::packages(&[&format!("llvm-{llvm}-dev"), &format!("libpolly-{llvm}-dev"), "libzstd-dev"])?;
    say(format!("installing bpf-linker {BPF_LINKER} with cargo, in {}", root.display()));
    let mut path = OsString::from(llvm_bin);
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    cargo()
        .args(["install", "bpf-linker", "--version", BPF_LINKER, "--locked", "--force"])
        // Its work is all done in LLVM, so optimising it would only slow the install.
        .args(["--debug", "--no-default-features", "--features", &format!("llvm-{llvm}"), "--root"])
        .arg(root)
        .env("PATH", path)
        .run()?;
    Ok(linker)
}

fn library() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let release = rustc_fact("release")?;
    let prefix = places::cache()?.join(format!("rust-src-{release}"));
    let (own, spare) = (Path::new(&sysroot).join(LIBRARY), prefix.join(LIBRARY));
    if let Some(found) = [&own, &spare].into_iter().find(|path| path.join("core").exists()) {
        return Ok(found.clone());
    }
    say("installing rust-src with rustup");
    if Command::new("rustup").args(["component", "add", "rust-src"]).run().is_ok() {
        return Ok(own);
    }
    ensure!(
        which("micromamba").is_some(),
        "rustup could not add rust-src; put the source of Rust {release}'s library in {}",
        own.display()
    );
    say(format!("rustup could not; installing it with micromamba, in {}", prefix.display()));
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("rust-src={release}"))
        .run()?;
    Ok(spare)
}
