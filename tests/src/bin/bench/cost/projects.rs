//! Real work that needs no network: a crate, a package with its dependencies, and a repository.

use std::{env, fmt::Write, fs, io::Result, path::Path, process::Command};

use sandwatch_tests::json;

use super::stage::{Stage, output};

pub const NAMES: [&str; 3] = ["`cargo build`", "`npm install`", "`git status`, 5 times"];
const CRATES: u32 = 2;
const PACKAGES: u32 = 10;
const MODULES: u32 = 40;

/// Gives the commands, in the order of [`NAMES`].
pub fn make(stage: &Stage) -> Result<[String; 3]> {
    let work = stage.scene.work();
    workspace(&work.join("rust"))?;
    packages(stage, &work.join("node"))?;
    stage.make_files()?;
    let commit = "git init -q . && git add . && git -c gc.auto=0 -c user.name=bench \
        -c user.email=bench@example.com commit -qm files";
    shell(stage, &format!("cd files && {commit}"))?;
    // xtask names it, since root may have no toolchain.
    let sysroot = env::var("SANDWATCH_BENCH_SYSROOT")
        .or_else(|_| output(Command::new("rustc").args(["--print", "sysroot"])))?;
    Ok([
        format!("cd rust && PATH='{}/bin':$PATH cargo build --quiet --offline", sysroot.trim()),
        "cd node && npm install --offline --silent --no-audit --no-fund --no-update-notifier"
            .into(),
        "cd files && for i in 1 2 3 4 5; do git status --short; done".into(),
    ])
}

/// Removes what the commands make.
pub fn reset(stage: &Stage) -> Result<()> {
    shell(stage, "rm -rf rust/target node/node_modules node/package-lock.json")?;
    stage.sync()
}

fn shell(stage: &Stage, script: &str) -> Result<()> {
    output(stage.scene.command("sh").args(["-ec", script])).map(drop)
}

fn write(path: &Path, text: &str) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

fn workspace(root: &Path) -> Result<()> {
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let (mut manifest, mut main) = (package("app") + "[dependencies]\n", String::new());
    for name in (0..CRATES).map(|number| format!("part{number}")) {
        let mut lib = String::new();
        for module in 0..MODULES {
            let _ = writeln!(lib, "pub mod m{module};");
            let _ = writeln!(main, "println!(\"{{:?}}\", {name}::m{module}::Item::new(\"a b\"));");
            let source = "#[derive(Clone, Debug, PartialEq)] pub struct Item { words: Vec<String> }
                impl Item { pub fn new(text: &str) -> Self {
                    Self { words: text.split(' ').map(String::from).collect() } } }";
            write(&root.join(format!("{name}/src/m{module}.rs")), source)?;
        }
        write(&root.join(&name).join("src/lib.rs"), &lib)?;
        write(&root.join(&name).join("Cargo.toml"), &package(&name))?;
        let _ = writeln!(manifest, "{name} = {{ path = '{name}' }}");
    }
    write(&root.join("src/main.rs"), &format!("fn main() {{\n{main}}}\n"))?;
    write(&root.join("Cargo.toml"), &(manifest + "[workspace]\n"))
}

/// As tarballs, which npm unpacks. A folder it would only link to.
fn packages(stage: &Stage, root: &Path) -> Result<()> {
    let mut dependencies = json!({});
    for name in (0..PACKAGES).map(|number| format!("part{number}")) {
        let folder = root.join("vendor/package");
        write(
            &folder.join("package.json"),
            &json!({"name": name, "version": "1.0.0"}).to_string(),
        )?;
        for module in 0..MODULES {
            let source = format!("exports.{name} = (text) => text.repeat({module});\n");
            write(&folder.join(format!("lib/m{module}.js")), &source.repeat(50))?;
        }
        shell(stage, &format!("cd node/vendor && tar czf {name}.tgz package && rm -r package"))?;
        dependencies[&name] = format!("file:vendor/{name}.tgz").into();
    }
    let manifest = json!({"name": "app", "version": "1.0.0", "dependencies": dependencies});
    write(&root.join("package.json"), &manifest.to_string())
}
