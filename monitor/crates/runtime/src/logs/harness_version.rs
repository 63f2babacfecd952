//! A running harness's version, going by where it is installed.

use std::{fs, path::Path};

use sandwatch_core::model::file_view::FileView;
use sandwatch_harness::{drift::is_version, json, paths};
use sandwatch_linux::files::Root;

/// How far above a program its package's manifest is looked for.
const MAX_DEPTH: usize = 5;
/// Room for an interpreter, its flags and a script.
const MAX_ARGV: u64 = 8 << 10;

/// `package` is the harness's name on npm.
pub fn version(pid: u32, root: &Root, package: &str) -> Option<String> {
    let exe = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    of_program(&exe, root, package).or_else(|| {
        let argv =
            Root::own(root.budget()).read(&format!("/proc/{pid}/cmdline"), None, MAX_ARGV)?;
        let argv = String::from_utf8_lossy(&argv);
        let script = argv.split('\0').skip(1).find(|word| !word.starts_with('-'))?;
        of_program(&root.resolve_path(Path::new(script)), root, package)
    })
}

pub fn of_program(program: &Path, root: &Root, package: &str) -> Option<String> {
    let from_manifest = |folder: &Path| {
        let text = paths::read_config(root, &folder.join("package.json"))?;
        let manifest = json::parse(text.as_bytes())?;
        let version = manifest["version"].as_str()?;
        // A package for one platform adds that to its name or to its version.
        let version = version.split_once("-linux").map_or(version, |(version, _)| version);
        manifest["name"].as_str()?.starts_with(package).then(|| version.to_owned())
    };
    // An installer that keeps several versions names each program by its version.
    let from_name = || {
        let name = program.file_name()?.to_str()?;
        program.parent()?.ends_with("versions").then(|| name.to_owned())
    };
    let mut folders = program.ancestors().skip(1).take(MAX_DEPTH);
    folders.find_map(from_manifest).or_else(from_name).filter(|it| is_version(it))
}
