//! `sandwatch run`: one command in a new sandbox.
//!
//! As root it is two processes. The supervisor is the command's parent, and stops when the command does. The
//! monitor has a session of its own, so nothing done at the terminal interrupts the watch. Under an enforcing
//! policy, the monitor has the [keeper](sandwatch_linux::sandbox::keeper) as its child.

mod announcing;
mod apis;
mod files;
mod history;
mod jail;
mod link;
mod monitor;
mod monitor_loop;
mod snapshots;
mod supervisor;
mod timeout;

use std::{
    env,
    ffi::OsString,
    fmt::Display,
    io::{self, IsTerminal},
    net::TcpListener,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rustix::process::getuid;
use sandwatch_core::{
    model::{FileSensor, Severity, text::printable},
    policy::{Mode, Policy, apis::Preset},
};
use sandwatch_linux::{
    sandbox::{
        account::Account,
        caller::Caller,
        hierarchy,
        jail::Site,
        keeper::Forked,
        launch::Launch,
        privileges,
        program::{self, Unrunnable},
        signals,
        sudo::{self, Ticket},
    },
    sys::fork,
};
use sandwatch_runtime::policy_file::{find_project, read_policy, working_folder};
use sandwatch_tools::console::{RUN_FAILED, complain};

use self::{
    announcing::Unannounced, apis::Apis, files::PolicyFile, history::HistoryFolder, jail::Jail,
    link::Link, monitor::Job, timeout::Timeout,
};
use super::history::named;

/// The exit status when the command succeeded but an alert reached `--fail-on`.
const ALERTED: u8 = 123;
/// The exit status when `--timeout` ended the command, as for timeout(1).
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// Deny all egress that this policy does not allow [default: the one that `sandwatch init` wrote for this project, if any]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Only watch, even if this project has a policy
    #[arg(long, conflicts_with = "policy")]
    no_policy: bool,
    /// Run the command as this user, given by name or uid [default: the caller]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A tool-call log, or a folder of them; repeatable [default: where the known harnesses write]
    #[arg(long, value_name = "PATH")]
    tool_log: Vec<PathBuf>,
    /// Reach this model API through the gateway, which keeps its key out of the sandbox and sees each call; repeatable
    #[arg(long, value_name = "VENDOR", value_parser = named(Preset::ALL, Preset::name))]
    api: Vec<Preset>,
    /// A long-lived command that runs the commands of calls, such as one shell; repeatable
    #[arg(long, value_name = "COMMAND", value_parser = sandwatch_core::config::executor)]
    executor: Vec<String>,
    /// The harness announces its calls with no hook: it posts to /v1/calls, or uses `sandwatch mcp`
    #[arg(long)]
    announces_calls: bool,
    /// Write events here, as JSON Lines
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write alerts here, as JSON Lines
    #[arg(long, value_name = "FILE")]
    alerts: Option<PathBuf>,
    /// Write a recording for `sandwatch replay` here
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep history in this folder [default: ~/.local/state/sandwatch; for root, /var/lib/sandwatch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Keep no copies of the project's files, so that `diff` and `undo` don't work for this run
    #[arg(long)]
    no_snapshots: bool,
    /// Serve Prometheus metrics at /metrics on this address, such as 127.0.0.1:9477
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Exit 123 if the command succeeds but an alert is at least this severe
    #[arg(long, value_name = "SEVERITY", value_parser = named(Severity::ALL, Severity::name))]
    fail_on: Option<Severity>,
    /// List `info` alerts and the calls in the summary, which on a terminal only counts them
    #[arg(long)]
    show_info: bool,
    /// End the sandbox after this long, such as 90s, 15m or 2h, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = timeout::parse)]
    timeout: Option<Duration>,
    /// Where in the kernel file events are seen
    #[arg(long, value_name = "KIND", default_value = "auto", value_parser = file_sensor())]
    file_sensor: Chosen,
    #[arg(long, hide = true)]
    caller: Option<Ticket>,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// An alias, so that clap does not take `--file-sensor` for an option with no value by default.
type Chosen = Option<FileSensor>;

fn file_sensor() -> impl TypedValueParser<Value = Chosen> {
    let names = FileSensor::ALL.iter().map(|sensor| sensor.name());
    PossibleValuesParser::new(["auto"].into_iter().chain(names))
        .try_map(|name| FileSensor::chosen(&name))
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let result = if privileges::is_root() { as_root(args) } else { through_sudo(&args) };
    result.or_else(|error| {
        let unrunnable = error.downcast::<Unrunnable>()?;
        complain(&unrunnable);
        Ok(unrunnable.status().into())
    })
}

fn warn(problem: &dyn Display) {
    complain(format_args!("warning: {problem:#}"));
}

/// Reports a refused reload, unless stderr is a terminal, which the command may be drawing on.
fn report_refused_reload(reason: impl Display) {
    if !io::stderr().is_terminal() {
        complain(format_args!("the policy was not reloaded: {reason:#}"));
    }
}

/// Finds the mistakes that it can before anyone has to type a password.
fn through_sudo(args: &Args) -> anyhow::Result<ExitCode> {
    if args.caller.is_some() {
        bail!("sudo did not run sandwatch as root: check runas_default in sudoers");
    }
    let user = args.user.as_deref().map(Account::find).transpose()?;
    let mut env = env::vars_os().collect();
    if let Some(user) = &user {
        user.adopt(&mut env, &Account::of(getuid())?);
    }
    // A pipe can be read only once, so a policy that comes through one is left to the root side.
    let is_stream = |path: &PathBuf| path.metadata().is_ok_and(|file| !file.is_file());
    if let Some(path) = args.policy.as_ref().filter(|path| !is_stream(path)) {
        read_policy(path, path, &working_folder()?, &env)?;
    }
    if user.is_none() {
        program::find(&args.command[0], env::var_os("PATH").as_deref())?;
    }
    sudo::elevate("run", RUN_FAILED)?.context("watching a sandbox takes root, and sudo did not grant it: get sudo rights, or start sandwatch as root with --user NAME")
}

fn default_user(caller: &Caller) -> anyhow::Result<Account> {
    if caller.account.uid.is_root() {
        bail!(
            "a command that runs as root can leave its sandbox: choose a user with `--user NAME`, or accept that with `--user root`"
        );
    }
    Ok(caller.account.clone())
}

fn listen(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("--listen {address}: can't listen there"))
}

/// Gives `args` the policy that `sandwatch init` wrote, if there is one. Returns the folder that its `.` stands for.
fn use_projects_policy(
    args: &mut Args,
    caller: &Caller,
    cwd: &Path,
    env: &[(OsString, OsString)],
) -> anyhow::Result<PathBuf> {
    if args.policy.is_some() || args.no_policy {
        return Ok(cwd.into());
    }
    let mut own = caller.env.clone();
    caller.account.adopt(&mut own, &caller.env_owner);
    let found = caller
        .account
        .on_files(|| Ok(find_project(cwd, &own).or_else(|| find_project(cwd, env))))?;
    let Some((file, project)) = found else { return Ok(cwd.into()) };
    complain(format_args!(
        "using this project's policy, {}",
        printable(&file.to_string_lossy(), 500)
    ));
    args.policy = Some(file);
    Ok(project.into())
}

type Env = [(OsString, OsString)];
type Variables = Vec<(OsString, OsString)>;

fn find_program(args: &Args, user: &Account, env: &Env) -> anyhow::Result<PathBuf> {
    let search = env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.as_os_str());
    user.on_files(|| Ok(program::find(&args.command[0], search)?))
}

fn command_environment(
    env: &Env,
    enforced: Option<&Policy>,
    apis: &Apis,
    args: &Args,
) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let kept = enforced.map_or_else(|| env.to_vec(), |policy| policy.env.apply(env));
    apis.environment(sandwatch_harness::sandbox_environment(kept), &args.command)
}

/// The account of `--user`, and the command's environment.
fn chosen_user(args: &Args, caller: &Caller) -> anyhow::Result<(Option<Account>, Variables)> {
    let user = args.user.as_deref().map(Account::find).transpose()?;
    let mut env = caller.env.clone();
    user.as_ref().unwrap_or(&caller.account).adopt(&mut env, &caller.env_owner);
    Ok((user, env))
}

fn as_root(mut args: Args) -> anyhow::Result<ExitCode> {
    privileges::check()?;
    let (caller, cwd) = (Caller::find(args.caller)?, working_folder()?);
    let (user, env) = chosen_user(&args, &caller)?;

    let project = use_projects_policy(&mut args, &caller, &cwd, &env)?;
    let read = |path: &PathBuf| {
        caller.account.on_files(|| read_policy(path, &caller.locate(path), &project, &env))
    };
    let (source, policy) = args.policy.as_ref().map(read).transpose()?.unzip();
    let enforced = policy.as_ref().filter(|policy| policy.mode() == Mode::Enforce);
    if enforced.is_some() {
        privileges::check_enforcing()?;
    }
    let user = user.map_or_else(|| default_user(&caller), Ok)?;
    let program = find_program(&args, &user, &env)?;
    let apis =
        caller.account.on_files(|| Apis::new(&args.api, policy.as_ref(), &args.command, &env))?;
    let unannounced = Unannounced::at_start(&args, policy.as_ref(), &apis, &user, &env)?;
    let covered = snapshots::project(&args, &project, [&user, &caller.account], &env);
    let hierarchy = hierarchy::find()?;
    let history = HistoryFolder::new(args.state_dir.as_deref(), &caller);
    let history_dir = caller.account.on_files(|| Ok(history.make()))?;
    let sealed = source
        .as_ref()
        .zip(policy.as_ref())
        .map(|it| jail::sealed(&args, &caller, it, &user, &env));
    let site = Site {
        user: &user,
        caller: &caller.account,
        cwd: &cwd,
        env: &env,
        program: &program,
        harnesses: sandwatch_harness::SPECS,
        sealed: sealed.transpose()?.unwrap_or_default(),
        history: history_dir.as_deref(),
    };
    let mut jail = Jail::prepare(policy.as_ref(), &site)?;
    let kept_env = command_environment(&env, enforced, &apis, &args)?;
    let (words, hooked) = (apis.command(&args.command), unannounced.hooked);
    let listen = args.listen.as_deref().map(listen).transpose()?;
    let files = caller.account.on_files(|| files::Opened::open(&args, &caller))?;
    if let Some(remote) = caller.remote.as_ref().filter(|_| policy.is_some() || !apis.is_empty()) {
        remote.seal()?;
    }

    let (caller_cgroups, timeout) = (caller.cgroups()?, Timeout::new(args.timeout)?);
    let (parent_end, monitor_end) = Link::pair()?;
    // SAFETY: no other thread is running, so the child is a whole copy of this process.
    match unsafe { fork() }.context("can't start the monitor")? {
        None => {
            let policy_file = args.policy.clone().map(|path| PolicyFile {
                path,
                reader: caller.account.clone(),
                cwd: project,
                env: env.clone(),
                unannounced,
            });
            drop((parent_end, caller));
            let jail = match jail.fork_keeper()? {
                None => jail.into_link(None),
                Some(Forked::Monitor(keeper)) => jail.into_link(Some(keeper)),
                Some(Forked::Keeper(keeper)) => {
                    drop((monitor_end, files, listen, jail));
                    return keeper.serve(warn).map(|()| ExitCode::SUCCESS);
                }
            };
            let job = Job {
                args,
                link: &monitor_end,
                timeout: &timeout,
                hierarchy,
                caller_cgroups,
                limits: policy.as_ref().map(Policy::limits).unwrap_or_default(),
                policy: source,
                policy_file,
                env: kept_env,
                cwd,
                files,
                listen,
                jail,
                apis,
                hooked,
                project: covered,
            };
            Ok(monitor::main(job, history))
        }
        Some(child) => {
            drop((monitor_end, files, listen));
            jail.leave_keeper_to_monitor();
            let launch = Launch {
                program: &program,
                argv: &words,
                env: &kept_env,
                user: &user,
                remote: caller.remote.as_ref(),
                confinement: jail.confinement.as_ref(),
            };
            let status =
                supervisor::main(&launch, &jail, &parent_end, child, policy.is_some(), &timeout);
            jail.close(&site).and(status).map(signals::end_like)
        }
    }
}
