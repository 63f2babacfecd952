//! `sandwatch mcp`: stands between a harness and a stdio MCP server, and tells the monitor of each tool call.

mod announce;
mod relay;
mod requests;
pub(super) mod skim;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};

use announce::Announcer;
use relay::Outlet;
use requests::Requests;
use rustix::{
    process::{Pid, Signal, kill_process, set_parent_process_death_signal},
    stdio::{dup2_stdin, dup2_stdout},
};
use sandwatch_linux::{
    sandbox::signals::end_like,
    sys::{
        first_readable,
        signal::{Disposition, SigSet, SignalFd},
    },
};

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
pub struct Args {
    /// What the harness calls this server [default: the program's file name]
    #[arg(long)]
    name: Option<String>,
    /// The server's command
    #[arg(required = true, last = true, value_name = "SERVER")]
    server: Vec<OsString>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let (program, words) = args.server.split_first().context("name the server after `--`")?;
    let program = Path::new(program);
    let file_name = || program.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let announcer = Arc::new(Announcer::start(args.name.unwrap_or_else(file_name)));

    // A parent may have left SIGCHLD ignored, and the server's exit would then go unnoticed.
    Disposition::DEFAULT.set(libc::SIGCHLD);
    let awaited = SigSet::of(PASSED_ON.into_iter().chain([Signal::CHILD]));
    let mask = awaited.block()?;
    let signals = SignalFd::new(&awaited)?;
    let mut server = match spawn(program, words, mask) {
        Ok(server) => server,
        Err(error) => {
            crate::console::complain(format_args!(
                "can't run the server {}: {error}",
                program.display()
            ));
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let (to_server, from_server) =
        server.stdin.take().zip(server.stdout.take()).context("the server has no pipes")?;
    let (from_client, to_client) = take_stdio().context("can't take over stdin and stdout")?;
    let (has_exited, running) = io::pipe()?;

    let to_client = Outlet::new(to_client);
    let requests = Requests {
        announcer: Arc::clone(&announcer),
        to_server: Outlet::new(to_server.into()),
        to_client: Arc::clone(&to_client),
    };
    thread::spawn(move || requests.relay(from_client));
    let responses = Arc::clone(&announcer);
    let output = thread::spawn(move || {
        relay::copy(from_server.into(), &to_client, has_exited.into(), |it| {
            responses.server_sent(it);
        });
    });

    let status = wait(&mut server, &signals).context("can't wait for the server")?;
    // A client that has stopped reading must still be able to end this process.
    mask.set_mask()?;
    drop(running);
    let _ = output.join();
    announcer.end_all();
    Ok(end_like(status))
}

fn spawn(program: &Path, words: &[OsString], mask: SigSet) -> io::Result<Child> {
    let mut command = Command::new(program);
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    let prepare = move || {
        // SIGKILL can't be passed on.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(mask.set_mask()?)
    };
    // SAFETY: it makes two system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Moves stdin and stdout to new descriptors, so that the client notices when those are closed.
fn take_stdio() -> io::Result<(OwnedFd, OwnedFd)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok((input, output))
}

fn wait(server: &mut Child, signals: &SignalFd) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = server.try_wait()? {
            return Ok(status);
        }
        first_readable(&[signals.as_fd()], None)?;
        // What a terminal sends goes to the whole process group, so the server has it already.
        if let Some(got) =
            signals.read()?.filter(|it| it.code != libc::SI_KERNEL && it.signal != Signal::CHILD)
        {
            let _ = kill_process(Pid::from_child(server), got.signal);
        }
    }
}
