//! `sandwatch demo`: a scripted agent under a real `sandwatch run`, with no key and no network.

mod agent;
mod server;

use std::{
    env,
    fs::{self, Permissions},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, ensure};
use rustix::process::Uid;
use sandwatch_core::model::Rule;
use sandwatch_linux::sandbox::{account::Account, privileges, program, signals};
use serde_json::Value;

/// `nobody` on most systems. A number works even where there is no such entry.
const NOBODY: u32 = 65534;

#[derive(clap::Args)]
pub struct Args {
    /// Write the session's HTML report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(subcommand)]
    part: Option<Part>,
}

/// What runs inside the demo's sandbox.
#[derive(clap::Subcommand)]
#[command(disable_help_subcommand = true)]
enum Part {
    #[command(hide = true)]
    Agent { log: PathBuf },
    #[command(hide = true)]
    Fetch { address: SocketAddr, path: String },
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    match args.part {
        Some(Part::Agent { log }) => agent::work(&log)?,
        Some(Part::Fetch { address, path }) => server::fetch(address, &path)?,
        None => return show(args.report.as_deref()),
    }
    Ok(ExitCode::SUCCESS)
}

fn show(report: Option<&Path>) -> anyhow::Result<ExitCode> {
    // Root's own TMPDIR may be closed to the user that the agent runs as.
    let base = if privileges::is_root() { "/tmp".into() } else { env::temp_dir() };
    let folder = tempfile::Builder::new().prefix("sandwatch-demo-").tempdir_in(&base);
    let folder = folder.with_context(|| format!("can't make a folder in {}", base.display()))?;
    let ((open, registry), (closed, collector)) = (server::listen()?, server::listen()?);
    closed.set_nonblocking(true)?;
    let mut run = prepare(folder.path(), registry, collector)?;
    // Only now, since `prepare` needs this process to have one thread.
    let visits = server::serve(open)?;

    writeln!(
        io::stdout(),
        "A scripted agent fixes a failing test under `sandwatch run`. The policy allows a package\n\
         registry at {registry} and nothing else. Then it installs a package, whose script reads an\n\
         SSH key, plants a git hook and calls {collector}. All of that is in a scratch folder.\n"
    )?;
    let status = signals::outlive_interrupts(&mut run).context("can't start `sandwatch run`")?;
    if status.code().is_none() {
        drop(folder);
        return Ok(signals::end_like(status));
    }
    ensure!(
        status.success(),
        "the demo's run failed ({status}); `sandwatch doctor` checks this host"
    );

    ensure!(visits.try_recv().is_ok(), "the demo failed: the allowed registry was never reached");
    ensure!(closed.accept().is_err(), "the demo failed: the denied connection got through");
    check_alerts(&fs::read_to_string(folder.path().join("alerts.jsonl"))?)?;
    let ending = match report {
        Some(path) => write_report(&folder.path().join("state"), path)
            .map(|()| format!("The report is in {}.", path.display()))?,
        None => "To see the session in a browser, add --report FILE.".into(),
    };
    writeln!(
        io::stdout(),
        "\nThe registry was reached. The other listener got no connection and no byte, and the alerts\n\
         name the call and the script behind it. {ending}\n\nNow watch your own agent:\n\n    \
         sandwatch run -- {}",
        sandwatch_harness::HARNESSES[0].spec.command
    )?;
    Ok(ExitCode::SUCCESS)
}

fn write_report(state: &Path, path: &Path) -> anyhow::Result<()> {
    let mut report = Command::new(env::current_exe()?);
    report.args(["report", "--state-dir"]).arg(state).arg("--output").arg(path);
    let output = report.output().context("can't start `sandwatch report`")?;
    ensure!(
        output.status.success(),
        "the demo has no report: {}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(())
}

/// Lays out `folder`, and gives the `sandwatch run` that works in it.
fn prepare(folder: &Path, registry: SocketAddr, collector: SocketAddr) -> anyhow::Result<Command> {
    let (home, logs) = (folder.join("home"), folder.join("logs"));
    let (project, key) = (home.join("project"), home.join(agent::KEY));
    let folders =
        ["", ".git", ".git/hooks", "packages", "packages/colors"].map(|it| project.join(it));
    folders.iter().try_for_each(fs::create_dir_all)?;
    fs::create_dir_all(home.join(".ssh"))?;
    fs::write(&key, "This stands in for a key.\n")?;
    fs::create_dir(&logs)?;
    let (policy, log) = (folder.join("policy.toml"), logs.join("calls.jsonl"));
    fs::write(&policy, format!("version = 1\n\n[egress]\nallow = [\"{registry}\"]\n"))?;

    let own = env::current_exe().context("can't find sandwatch's own program")?;
    let mut agent = own.clone();
    let mut run = Command::new(&own);
    run.arg("run").current_dir(&project).env("HOME", &home);
    // The files here are this process's, whoever may have run sudo to start it.
    run.env_remove("SUDO_UID");
    let user = privileges::is_root().then(|| Account::of(Uid::from_raw(NOBODY))).transpose()?;
    if let Some(user) = &user {
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        // The agent's user may be unable to run sandwatch, as when it is installed under /root.
        if user.on_files(|| Ok(program::find(own.as_os_str(), None).is_err()))? {
            agent = folder.join("sandwatch");
            fs::copy(&own, &agent).context("can't copy sandwatch to where the agent may run it")?;
            fs::set_permissions(&agent, Permissions::from_mode(0o755))?;
        }
        run.arg("--user").arg(NOBODY.to_string());
    }
    let files = agent::project(
        &agent.file_name().unwrap_or_default().to_string_lossy(),
        &home,
        registry,
        collector,
    )?;
    let files = files.map(|(name, content)| (project.join(name), content));
    files.iter().try_for_each(|(path, content)| fs::write(path, content))?;
    for path in [&home, &home.join(".ssh"), &key, &logs]
        .into_iter()
        .chain(&folders)
        .chain(files.iter().map(|(it, _)| it))
    {
        chown(
            path,
            user.as_ref().map(|it| it.uid.as_raw()),
            user.as_ref().map(|it| it.gid.as_raw()),
        )?;
    }
    // The history is removed with the folder, so the summary must tell all, and offer no `undo`.
    run.args(["--show-info", "--no-snapshots"]);
    run.arg("--policy").arg(policy).arg("--tool-log").arg(&log);
    run.arg("--alerts").arg(folder.join("alerts.jsonl"));
    run.arg("--state-dir").arg(folder.join("state"));
    run.arg("--").arg(agent).args(["demo", "agent"]).arg(log);
    Ok(run)
}

fn check_alerts(lines: &str) -> anyhow::Result<()> {
    let alerts = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    for rule in [Rule::SecretRead, Rule::Persistence, Rule::SecretEgress] {
        let names_install =
            |it: &Value| it["rule"] == rule.name() && it["call"]["id"] == agent::INSTALL_CALL;
        ensure!(
            alerts.iter().any(names_install),
            "the demo failed: no {rule} alert names the call that ran the install script"
        );
    }
    Ok(())
}
