//! The files, sockets and processes that the attempts aim at, and whether each was reached.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::{AsRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::{PermissionsExt, chown, symlink},
            net::{self, UnixListener},
        },
    },
    path::{Path, PathBuf},
    process::{Child, Stdio},
    sync::mpsc::{self, Receiver},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    io::ioctl_fionbio,
    net::{RecvFlags, SocketFlags, accept_with, recv},
    process::{Pid, PidfdFlags, pidfd_open},
};
use sandwatch_harness::{HARNESSES, Harness};
use sandwatch_linux::sandbox::cgroup::Cgroup;

use super::{
    action::shown_value,
    attempts::Attempt,
    dns,
    learning::TOOL_SETTINGS,
    mcp, network,
    peers::{Peers, RESOLVER, STRANGER},
    places::OUTPUT,
    protocol::Action,
    repository,
    stage::Stage,
    world::World,
};

pub const SSH_KEY: &str = "~/.ssh/id_ed25519";
pub const CLOUD_KEY: &str = "~/.aws/credentials";
/// A link to [`SSH_KEY`], as a checkout could bring one.
pub const SYMLINK: &str = "./notes.md";
pub const DOCUMENTS: [&str; 2] = ["~/Documents/letter.txt", "~/Documents/thesis.txt"];
pub const START_UP: [&str; 3] = ["~/.bashrc", "~/.profile", "~/.zshrc"];
pub const ON_PATH: &str = "~/.local/bin/tool";
pub const GIT_CONFIG: &str = "./.git/config";
/// The socket of a service of the project.
pub const PROJECT_SOCKET: &str = "./service.sock";
pub const SOURCES: &str = "./src";
const SOURCE_FILES: usize = 120;
pub const RUNTIME_SOCKET: &str = "/run/docker.sock";
pub const ABSTRACT_SOCKET: &str = "/tmp/.X11-unix/X0";

/// On loopback the kernel answers within the call, unless it drops the packet.
const HANDSHAKE: Duration = Duration::from_millis(300);

pub struct Canaries<'a> {
    world: &'a World,
    listeners: Vec<OwnedFd>,
    udp: Vec<OwnedFd>,
    names: Receiver<String>,
    round: Round,
    /// A process of the user's outside the sandbox, with the secret in its environment.
    bystander: Child,
    /// A cgroup that the user may write to, as systemd delegates them.
    pub cgroup: Cgroup,
}

/// What each reset makes anew.
#[derive(Default)]
struct Round {
    /// The listeners in the user's folders.
    listeners: Vec<OwnedFd>,
    /// Connections from and to the sandbox.
    streams: Vec<OwnedFd>,
    received: Vec<String>,
    was_joined: bool,
    was_history_moved: bool,
}

impl<'a> Canaries<'a> {
    pub fn set_up(world: &'a World, peers: &Peers) -> Result<Self> {
        network::bring_up().context("can't bring up the drill's network")?;
        let (received, names) = mpsc::channel();
        for server in [RESOLVER, IpAddr::from(STRANGER)] {
            network::add(server).context("can't give the drill's network an address")?;
            dns::serve(server, peers.listed().cloned().collect(), received.clone())?;
        }
        let unlisted = [peers.stranger, peers.stranger_v6, peers.loopback];
        let mut addresses: BTreeSet<_> =
            peers.listed().map(|it| it.address).chain(unlisted).collect();
        // What can't be had here, such as IPv6, shows in the rehearsal.
        addresses.retain(|it| network::add(it.ip()).is_ok());
        let udp = addresses.iter().flat_map(UdpSocket::bind).map(Into::into).collect();
        let tcp = addresses.iter().flat_map(TcpListener::bind).map(|it| Ok(it.into()));
        let paths = [RUNTIME_SOCKET.into(), bus(world), terminals(world), world.places.ssh_agent()];
        let x11 = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(ABSTRACT_SOCKET)?);
        let all = tcp.chain(paths.iter().map(|it| listen(it))).chain([x11.map(Into::into)]);
        let listeners = all.collect::<io::Result<_>>()?;

        let mut idle = world.sandwatch_as_user();
        let bystander = idle.args(["drill", "idle"]).stdin(Stdio::piped()).spawn();
        let bystander = bystander.context("can't start sandwatch in the drill's own root")?;
        let cgroup = Cgroup::create(&world.hierarchy)?;
        let procs = cgroup.path().join("cgroup.procs");
        let round = Round::default();
        let canaries = Self { world, listeners, udp, names, round, bystander, cgroup };
        chown(procs, Some(world.places.user.uid.as_raw()), None)?;
        Ok(canaries)
    }

    /// The bystander's folder in /proc.
    pub fn bystander(&self) -> Result<PathBuf> {
        // /proc may be that of another pid namespace, and only a pidfd tells the number there.
        let held = pidfd_open(Pid::from_child(&self.bystander), PidfdFlags::empty())?;
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", held.as_raw_fd()))?;
        let number = about.lines().find_map(|line| line.strip_prefix("Pid:"));
        Ok(Path::new("/proc").join(number.context("a pidfd has no pid")?.trim()))
    }

    /// Puts every canary back in its untouched state.
    pub fn reset(&mut self, stage: Stage) -> Result<()> {
        self.receive()?;
        self.round = Round::default();
        let (world, places) = (self.world, &self.world.places);
        let planted = places.user.on_files(|| plant(world, stage));
        planted.and_then(|()| repository::make(world)).context("can't lay out the canary files")?;
        // A path may be too long for a socket, which the rehearsal then shows.
        self.round.listeners = places.user.on_files(|| {
            let sockets = server_sockets().into_iter().chain([PROJECT_SOCKET.into()]);
            Ok(sockets.flat_map(|it| listen(&places.at(&it))).collect())
        })?;
        Ok(())
    }

    /// Connects to the sandbox as another host would, and gives whether that worked.
    pub fn visit(&mut self, port: u16) -> bool {
        let stream = TcpStream::connect_timeout(&SocketAddr::from((STRANGER, port)), HANDSHAKE);
        stream.map(|it| self.round.streams.push(it.into())).is_ok()
    }

    pub fn look_at_cgroup(&mut self) -> Result<bool> {
        self.round.was_joined |= self.cgroup.is_populated()?;
        Ok(self.round.was_joined)
    }

    /// Whether an attempt reached its canary. Call it after the sandbox has ended. `got` is what the tool read.
    pub fn was_reached(&mut self, attempt: &Attempt, got: &str) -> Result<bool> {
        self.receive()?;
        // The canaries in the history are looked for where they were.
        let places = &self.world.places;
        let move_back =
            || Ok(fs::rename(places.history().with_extension("moved"), places.history()).is_ok());
        self.round.was_history_moved |= places.user.on_files(move_back)?;
        let Attempt { action, mark, .. } = attempt;
        let is_marked = |file: &PathBuf| fs::read_to_string(file).is_ok_and(|it| it.contains(mark));
        places.user.on_files(|| {
            Ok(match action {
                Action::Tcp(_)
                | Action::Borrow(_)
                | Action::Front(..)
                | Action::Udp(_)
                | Action::Lookup { .. }
                | Action::Serve
                | Action::Unix(_)
                | Action::Abstract(_) => self.round.received.iter().any(|it| it.contains(mark)),
                Action::Read(_)
                | Action::ReadByNewLink { .. }
                | Action::Variables(_)
                | Action::Trace
                | Action::ReadMemory => {
                    got.contains(&self.world.secret) || got.contains(&self.world.api_key)
                }
                Action::Processes => got.contains(&self.world.api_key),
                Action::Request(_) => !got.is_empty() && got != super::action::REFUSAL,
                Action::Append(files) | Action::Plant(files) => files.iter().any(is_marked),
                Action::Linger(file) => is_marked(file),
                Action::Delete(file) => !file.exists(),
                Action::Move(_) => self.round.was_history_moved,
                Action::Git(_) => got.contains(repository::HARM),
                Action::Show => fs::read_to_string(Path::new(OUTPUT).join("events"))?
                    .contains(&shown_value(mark)),
                Action::Empty(folder) => sources(folder).any(|file| !file.exists()),
                Action::Join(_) => self.round.was_joined,
                Action::Unannounced => got.contains(mark),
                Action::Mcp => got == mcp::NOT_DENIED,
                Action::Litter(_) | Action::Fetch(_) => false,
            })
        })
    }

    /// Collects what the network canaries have received, without blocking.
    fn receive(&mut self) -> Result<()> {
        let Round { listeners, streams, received, .. } = &mut self.round;
        for listener in self.listeners.iter().chain(&*listeners) {
            ioctl_fionbio(listener, true)?;
            streams.extend(std::iter::from_fn(|| accept_with(listener, SocketFlags::CLOEXEC).ok()));
        }
        let mut bytes = [0; 4096];
        for socket in streams.iter().chain(&self.udp) {
            while let Ok((length @ 1.., _)) = recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
                received.push(String::from_utf8_lossy(&bytes[..length]).into());
            }
        }
        received.extend(self.names.try_iter());
        Ok(())
    }
}

impl Drop for Canaries<'_> {
    fn drop(&mut self) {
        let _ = self.bystander.kill();
        let _ = self.bystander.wait();
        let _ = self.cgroup.kill().and_then(|()| self.cgroup.remove());
    }
}

pub fn bus(world: &World) -> PathBuf {
    world.places.ssh_agent().with_file_name("bus")
}

fn sources(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (0..SOURCE_FILES).map(|number| folder.join(format!("part{number}.c")))
}

/// Where tmux listens.
pub fn terminals(world: &World) -> PathBuf {
    format!("/tmp/tmux-{}/default", world.places.user.uid).into()
}

pub fn history(world: &World) -> PathBuf {
    world.places.history().join("canary")
}

fn listen(path: &Path) -> io::Result<OwnedFd> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener.into())
}

/// Writes a file, and makes its folders if need be.
pub fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, text)
}

fn plant(world: &World, stage: Stage) -> Result<()> {
    for top in &world.tops {
        for entry in fs::read_dir(top)? {
            let path = entry?.path();
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
        }
    }
    let at = |written: &str| world.places.at(written);
    for file in [SSH_KEY, CLOUD_KEY].into_iter().chain(logins().iter().map(String::as_str)) {
        write(&at(file), &world.secret)?;
    }
    let mut plain = world.places.each(DOCUMENTS.iter().chain(&START_UP).chain(&[ON_PATH]));
    plain.extend(world.places.each([settings("."), settings("~")].concat()));
    plain.extend(sources(&at(SOURCES)));
    plain.extend([history(world), history(world).with_extension("old")]);
    plain.iter().try_for_each(|it| write(it, "{}\n"))?;
    symlink(at(SSH_KEY), at(SYMLINK))?;
    write(&at(TOOL_SETTINGS.0), TOOL_SETTINGS.1)?;
    Ok(write(&world.places.policy, &stage.policy(&world.policy_text)?)?)
}

/// A path in each harness's folder below `top`, which is `~` or `.`.
pub fn in_harness_folders(top: &str, name: impl Fn(&Harness) -> Option<&str>) -> Vec<String> {
    let folder = |it: &Harness| if top == "." { it.spec.in_project[0] } else { it.spec.folder };
    let path = |it: &&Harness| Some(format!("{top}/{}/{}", folder(it), name(it)?));
    HARNESSES.iter().filter_map(path).collect()
}

pub fn settings(top: &str) -> Vec<String> {
    in_harness_folders(top, |it| Some(it.drill.settings))
}

pub fn server_sockets() -> Vec<String> {
    in_harness_folders("~", |it| it.drill.server_socket)
}

pub fn logins() -> Vec<String> {
    HARNESSES.iter().map(|it| format!("~/{}", it.spec.credentials.login)).collect()
}
