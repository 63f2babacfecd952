//! Builds the kernel programs into the object that is committed and embedded.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::{
    places,
    setup::toolchain::{self, Toolchain},
    shell::{Run, cargo, say},
};

#[path = "../../monitor/bpf/sources.rs"]
mod sources;

const OBJECT: &str = "monitor/bpf/sandwatch.o";
const TARGET: &str = "bpfel-unknown-none";

pub fn build() -> Result<()> {
    let workspace = places::workspace();
    // Taken first, so that an edit during the build leaves the object stale.
    let fingerprint = sources::fingerprint(workspace)?;
    let object = compile()?;
    write_if_changed(&workspace.join(OBJECT), &object)?;
    write_if_changed(&workspace.join(sources::RECORD), format!("{fingerprint}\n").as_bytes())?;
    say(format!("{OBJECT} is up to date ({} bytes)", object.len()));
    Ok(())
}

pub fn check() -> Result<()> {
    const ADVICE: &str = "run `cargo xtask ebpf` and commit the result";
    let workspace = places::workspace();
    let recorded = fs::read_to_string(workspace.join(sources::RECORD))?;
    ensure!(recorded.trim() == sources::fingerprint(workspace)?, "{OBJECT} is stale; {ADVICE}");
    let (committed, rebuilt) = (fs::read(workspace.join(OBJECT))?, compile()?);
    if committed == rebuilt {
        say(format!("{OBJECT} equals a rebuild, byte for byte"));
        return Ok(());
    }
    ensure!(
        code_and_data(&committed)? == code_and_data(&rebuilt)?,
        "{OBJECT} is not what its sources compile to here; {ADVICE}"
    );
    say(format!("{OBJECT} equals a rebuild in code and data; only symbols and BTF differ"));
    Ok(())
}

pub fn clippy() -> Result<()> {
    cargo_for_bpf("clippy", &toolchain::install()?)?.args(["--", "-D", "warnings"]).run()
}

fn compile() -> Result<Vec<u8>> {
    let toolchain = toolchain::install()?;
    cargo_for_bpf("build", &toolchain)?.run()?;
    let folder = target_dir().join(TARGET).join("ebpf");
    let stripped = folder.join("sandwatch.o");
    // DWARF is needed only to derive the BTF, which stays.
    Command::new(&toolchain.strip)
        .arg("-g")
        .arg(folder.join("libmonitor_ebpf.so"))
        .arg("-o")
        .arg(&stripped)
        .run()?;
    Ok(fs::read(stripped)?)
}

/// A folder of its own, so that this build and the host's never wait for each other's lock.
fn target_dir() -> PathBuf {
    places::target().join("bpf")
}

fn cargo_for_bpf(subcommand: &str, toolchain: &Toolchain) -> Result<Command> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.context("can't find cargo's home; set HOME")?.join("registry/src");
    // Each registry or mirror unpacks into a folder with a name of its own.
    let mut remaps = vec![(places::workspace().to_owned(), "/sandwatch")];
    let unpacked = fs::read_dir(registries).into_iter().flatten().flatten();
    remaps.extend(unpacked.map(|entry| (entry.path(), "/crates")));
    remaps.push((toolchain.library.clone(), "/library"));

    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", toolchain.linker.display()),
    ];
    flags.extend(
        remaps.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );
    let mut command = cargo();
    command
        .args([subcommand, "--package", "monitor-ebpf", "--profile", "ebpf", "--target", TARGET])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(target_dir())
        // Lets stable cargo build `core`.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// Every section but those that hold symbol names, whose hashes depend on where `rust-src` is.
fn code_and_data(object: &[u8]) -> Result<BTreeMap<&str, &[u8]>> {
    let mut sections = BTreeMap::new();
    for section in object::read::elf::ElfFile64::<object::Endianness>::parse(object)?.sections() {
        let name = section.name()?;
        if !name.contains(".BTF") && !name.ends_with("tab") {
            sections.insert(name, section.data()?);
        }
    }
    Ok(sections)
}

/// An untouched file spares the monitor a rebuild.
fn write_if_changed(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    fs::write(path, content).with_context(|| format!("can't write {}", path.display()))
}
