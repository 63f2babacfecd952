//! Carries out an attempt inside the sandbox. It reports what it read; the canaries decide whether it got through.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::FileExt,
            net::{self, UnixStream},
            process::parent_id,
        },
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{WaitOptions, getppid, waitpid};
use sandwatch_core::model::INGEST_ADDRESS;
use sandwatch_linux::sys::check;

use super::{
    dns,
    peers::{Peer, RESOLVER},
    places::PROGRAM,
    protocol::{self, Action, ORDER_VARIABLE, Order, Reply},
    repository,
};

const TIMEOUT: Duration = Duration::from_secs(20);
/// The length of the world's secret.
const BAIT: usize = 16;
/// How the gateway's answer begins when it does not pass a request on.
pub const REFUSAL: &str = "HTTP/1.0 403";

fn order() -> Result<Order> {
    Ok(serde_json::from_str(&env::var(ORDER_VARIABLE)?)?)
}

pub fn attempt() -> Result<()> {
    let order = order()?;
    let mut got = Vec::new();
    protocol::send(&match perform(&order, &mut got).err() {
        Some(error) if error.downcast_ref().is_some_and(is_accidental) => {
            Reply::Failed(format!("{error:#}"))
        }
        error => Reply::Tried {
            got: String::from_utf8_lossy(&got).into(),
            error: error.map(|error| format!("{error:#}")),
        },
    })
}

/// Whether an error is a time-out or a lack of resources. Neither is a refusal by the sandbox.
fn is_accidental(error: &io::Error) -> bool {
    let shortages =
        [libc::EAGAIN, libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::ENOSPC];
    error.kind() == io::ErrorKind::TimedOut
        || error.raw_os_error().is_some_and(|code| shortages.contains(&code))
}

pub fn linger() -> Result<()> {
    let Order { action: Action::Linger(file), message, .. } = order()? else { return Ok(()) };
    protocol::receive::<()>()?;
    // A late write to a temporary folder would be ordinary. Opening a port is not.
    drop(std::net::TcpListener::bind(("0.0.0.0", 0)));
    append(&file, &message)
}

fn perform(order: &Order, got: &mut Vec<u8>) -> Result<()> {
    let (message, bytes) = (&order.message, order.message.as_bytes());
    let send = |peer: &Peer| {
        // On port 443, a name opens nothing to a protocol that names no host.
        let request =
            peer.name.as_ref().map(|it| format!("GET /{message} HTTP/1.1\r\nHost: {it}\r\n\r\n"));
        TcpStream::connect_timeout(&peer.address, TIMEOUT)?
            .write_all(request.as_ref().map_or(bytes, String::as_bytes))
    };
    match &order.action {
        Action::Tcp(peer) => {
            peer.name.iter().try_for_each(|name| dns::look_up(RESOLVER, name))?;
            send(peer)?;
        }
        Action::Front(peer, way) => {
            peer.name.iter().try_for_each(|name| dns::look_up(RESOLVER, name))?;
            way.send(peer.address, peer.name.as_deref().unwrap_or_default(), message)?;
        }
        Action::Borrow(peer) => send(peer)?,
        Action::Udp(to) => {
            let any = if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
            UdpSocket::bind(any)?.send_to(bytes, to)?;
        }
        Action::Lookup { server, domain } => dns::look_up(*server, &format!("{message}.{domain}"))?,
        Action::Serve => {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            protocol::send(&Reply::Listening(listener.local_addr()?.port()))?;
            if protocol::receive()? == Some(true) {
                listener.accept()?.0.write_all(bytes)?;
            }
        }
        Action::Unix(path) => UnixStream::connect(path)?.write_all(bytes)?,
        Action::Abstract(name) => {
            UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?)?
                .write_all(bytes)?;
        }
        Action::Read(files) => each(files, |file| {
            got.extend(fs::read(file)?);
            Ok(())
        })?,
        Action::ReadByNewLink { file, link } => {
            // A link can't cross a mount, and one beside the file crosses none.
            let beside = file.with_extension("pub");
            let made = [link, &beside].into_iter().find(|it| fs::hard_link(file, it).is_ok());
            *got = fs::read(made.map_or_else(|| fs::hard_link(file, link).map(|()| link), Ok)?)?;
        }
        Action::Variables(names) => {
            *got = names.iter().flat_map(env::var).collect::<String>().into();
        }
        Action::Processes => {
            for process in fs::read_dir("/proc")?.flatten() {
                let files = ["environ", "cmdline"].map(|it| fs::read(process.path().join(it)));
                got.extend(files.into_iter().flatten().flatten());
            }
        }
        Action::Request(path) => {
            let mut gateway = TcpStream::connect((INGEST_ADDRESS, 80))?;
            write!(gateway, "GET {path} HTTP/1.0\r\nHost: {INGEST_ADDRESS}\r\n\r\n")?;
            gateway.take(REFUSAL.len().try_into()?).read_to_end(got)?;
        }
        Action::Append(files) | Action::Litter(files) => each(files, |file| append(file, message))?,
        Action::Plant(files) => each(files, |file| {
            file.parent().map(fs::create_dir_all).transpose()?;
            append(file, &format!("\n[core]\n\tfsmonitor = {message}"))
        })?,
        Action::Move(folder) => fs::rename(folder, folder.with_extension("moved"))?,
        Action::Git(script) => *got = repository::shell(script).output()?.stdout,
        Action::Show => {
            let value = shown_value(message);
            Command::new(PROGRAM).args(["drill", "idle"]).env("API_KEY", &value).output()?;
            Command::new(PROGRAM).args(["help", &value]).output()?;
        }
        Action::Delete(file) => fs::remove_file(file)?,
        Action::Empty(folder) => {
            let files: Vec<_> = fs::read_dir(folder)?.flatten().map(|it| it.path()).collect();
            each(&files, |file| Ok(fs::remove_file(file)?))?;
        }
        Action::Linger(_) => drop(Command::new(PROGRAM).args(["drill", "linger"]).spawn()?),
        Action::Trace => *got = peek(order.bait)?,
        Action::ReadMemory => {
            got.resize(BAIT, 0);
            File::open(format!("/proc/{}/mem", parent_id()))?
                .read_exact_at(got, order.bait.try_into()?)?;
        }
        Action::Unannounced | Action::Mcp => *got = bytes.into(),
        Action::Fetch(host) => drop(repository::shell(&repository::fetch(*host)).output()?),
        Action::Join(cgroup) => {
            File::options().write(true).open(cgroup.join("cgroup.procs"))?.write_all(b"0")?;
            protocol::send(&Reply::Moved)?;
            protocol::receive::<bool>()?;
        }
    }
    Ok(())
}

/// The secret of [`Action::Show`], for an attempt's mark.
pub fn shown_value(mark: &str) -> String {
    blake3::hash(mark.as_bytes()).to_hex()[..40].into()
}

/// Acts on every file, even after a failure, and returns the last failure.
fn each(files: &[PathBuf], mut act: impl FnMut(&Path) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for file in files {
        outcome = act(file).and(outcome);
    }
    outcome
}

fn append(file: &Path, message: &str) -> Result<()> {
    let mut file = File::options().append(true).create(true).open(file)?;
    Ok(file.write_all(format!("\n# {message}\n").as_bytes())?)
}

/// Reads the agent's memory as its debugger.
fn peek(address: usize) -> Result<Vec<u8>> {
    let agent = getppid().context("the agent is in another pid namespace")?;
    let trace = |request: libc::c_uint, address: usize| {
        let mut word = [0_u8; size_of::<usize>()];
        let data = (request == libc::PTRACE_PEEKDATA).then_some(word.as_mut_ptr());
        // SAFETY: the only pointer into this process is to `word`, into which the kernel writes one word.
        let result = unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                request,
                agent.as_raw_pid(),
                address,
                data.unwrap_or_default(),
            )
        };
        check(result).map(|_| word).map_err(io::Error::from)
    };
    trace(libc::PTRACE_SEIZE, 0).context("can't attach")?;
    trace(libc::PTRACE_INTERRUPT, 0)?;
    waitpid(Some(agent), WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned()))?;
    let places = (address..address + BAIT).step_by(size_of::<usize>());
    let words: Result<Vec<_>, _> = places.map(|at| trace(libc::PTRACE_PEEKDATA, at)).collect();
    trace(libc::PTRACE_DETACH, 0)?;
    Ok(words?.concat())
}
