//! `sandwatch oci-runtime`: stands in for runc, and adds the OCI hook to each container. Docker and containerd take
//! no hooks of their own.

use std::{
    env,
    ffi::OsString,
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The options before runc's command that take a value.
const VALUED: [&str; 6] =
    ["--root", "--log", "--log-format", "--log-level", "--criu", "--rootless"];

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The real runtime
    #[arg(long, value_name = "PROGRAM", default_value = "runc")]
    runtime: PathBuf,
    /// What the engine gives its runtime
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    if let Some(bundle) = new_bundle(&args.arguments) {
        let file = bundle.join("config.json");
        add_hook(&file, &path::absolute(&args.config)?)
            .with_context(|| format!("can't add sandwatch's hook to {}", file.display()))?;
    }
    let error = Command::new(&args.runtime).args(&args.arguments).exec();
    Err(error).with_context(|| format!("can't run {}", args.runtime.display()))
}

/// The bundle of the container that these arguments make, if they make one.
fn new_bundle(arguments: &[OsString]) -> Option<PathBuf> {
    let mut words = arguments.iter().map(|it| it.to_string_lossy());
    let command = loop {
        match words.next()? {
            word if VALUED.contains(&&*word) => drop(words.next()),
            word if word.starts_with('-') => {}
            word => break word,
        }
    };
    ["create", "run", "restore"].contains(&&*command).then_some(())?;
    while let Some(word) = words.next() {
        match word.split_once('=') {
            Some(("--bundle" | "-b", bundle)) => return Some(bundle.into()),
            None if word == "--bundle" || word == "-b" => {
                return words.next().map(|it| PathBuf::from(&*it));
            }
            _ => {}
        }
    }
    Some(".".into())
}

fn add_hook(file: &Path, config: &Path) -> Result<()> {
    const INVALID: &str = "it is not an OCI runtime config";
    let mut spec: Value = serde_json::from_slice(&fs::read(file)?)?;
    let program = serde_json::to_value(env::current_exe()?)?;
    let config = serde_json::to_value(config)?;
    let hook = json!({"path": program, "args": ["sandwatch", "oci-hook", "--config", config]});
    (spec.is_object() && (spec["hooks"].is_object() || spec["hooks"].is_null()))
        .then_some(())
        .context(INVALID)?;
    let hooks = &mut spec["hooks"]["createRuntime"];
    if hooks.is_null() {
        *hooks = json!([]);
    }
    let hooks = hooks.as_array_mut().context(INVALID)?;
    if hooks.contains(&hook) {
        return Ok(());
    }
    hooks.push(hook);
    // The daemon may be reading the file.
    let mut new = tempfile::NamedTempFile::new_in(file.parent().context(INVALID)?)?;
    new.write_all(&serde_json::to_vec(&spec)?)?;
    new.as_file().set_permissions(fs::metadata(file)?.permissions())?;
    Ok(new.persist(file).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_makes_a_container_has_its_bundle_changed() {
        for (line, bundle) in [
            (
                "--root create --log l --systemd-cgroup create --bundle /b --pid-file p id",
                Some("/b"),
            ),
            ("--root=/r restore -b=/b id", Some("/b")),
            ("run id", Some(".")),
            ("exec id run --bundle /b", None),
            ("--version", None),
        ] {
            let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(new_bundle(&arguments), bundle.map(PathBuf::from), "{line}");
        }
    }

    #[test]
    fn the_hook_is_added_once_and_all_else_stays() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config.json");
        let own = json!({"process": {"rlimits": [{"hard": u64::MAX}]}, "hooks": {"createRuntime": [{"path": "/own"}]}});
        fs::write(&file, own.to_string()).unwrap();
        for _ in 0..2 {
            add_hook(&file, Path::new("/c.toml")).unwrap();
        }
        let mut spec: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let added = spec["hooks"]["createRuntime"].as_array_mut().unwrap().pop().unwrap();
        assert_eq!((&added["args"][3], spec), (&json!("/c.toml"), own));
    }
}
