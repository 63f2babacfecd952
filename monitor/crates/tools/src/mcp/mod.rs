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
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{self, Pid},
};

use announce::Announcer;
use relay::Outlet;
use requests::Requests;

const PASSED_ON: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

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

    // Were it ignored, as a parent may leave it, the server's end would go unnoticed.
    restore_default(Signal::SIGCHLD)?;
    let awaited: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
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
    mask.thread_set_mask()?;
    drop(running);
    let _ = output.join();
    announcer.end_all();
    Ok(exit_like(status))
}

fn spawn(program: &Path, words: &[OsString], mask: SigSet) -> io::Result<Child> {
    let mut command = Command::new(program);
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    let prepare = move || {
        // SIGKILL can't be passed on.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: it makes two system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// Leaves one descriptor for each, so that closing it is seen at the other end.
fn take_stdio() -> io::Result<(OwnedFd, OwnedFd)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok((input, output))
}

fn wait(server: &mut Child, signals: &SignalFd) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = server.try_wait()? {
            return Ok(status);
        }
        // What a terminal sends goes to the whole process group, so the server has it already.
        if let Some(got) = signals.read_signal()?.filter(|it| it.ssi_code != libc::SI_KERNEL)
            && let Some(got) = PASSED_ON.into_iter().find(|it| *it as u32 == got.ssi_signo)
        {
            let _ = signal::kill(Pid::from_raw(server.id().cast_signed()), got);
        }
    }
}

fn restore_default(which: Signal) -> nix::Result<()> {
    // SAFETY: no handler is installed.
    unsafe { signal::signal(which, SigHandler::SigDfl) }.map(drop)
}

fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(fatal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // A core of the proxy would replace the server's.
        let _ = prctl::set_dumpable(false);
        let _ = restore_default(fatal);
        let _ = signal::raise(fatal);
    }
    let code = status.code().or(status.signal().map(|number| 128 + number));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
