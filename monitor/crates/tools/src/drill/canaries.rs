//! The files, sockets and processes that the attempts aim at, and whether each was reached.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io::{self, Read},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::AsRawFd,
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
use rustix::process::{Pid, PidfdFlags, pidfd_open};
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
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
    unix: Vec<UnixListener>,
    /// Connections from and to the sandbox. Reading them never blocks.
    streams: Vec<Box<dyn Read>>,
    /// Sockets in the user's folders, which each reset makes anew.
    users_sockets: Vec<UnixListener>,
    names: Receiver<String>,
    received: Vec<String>,
    /// A process of the user's outside the sandbox, with the secret in its environment.
    bystander: Child,
    /// A cgroup that the user may write to, as systemd delegates them.
    pub cgroup: Cgroup,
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
        let tcp: Vec<_> = addresses.iter().flat_map(TcpListener::bind).collect();
        let udp: Vec<_> = addresses.iter().flat_map(UdpSocket::bind).collect();
        let paths = [RUNTIME_SOCKET.into(), bus(world), terminals(world), world.places.ssh_agent()];
        let mut unix = paths.iter().map(|it| listen(it)).collect::<io::Result<Vec<_>>>()?;
        unix.push(UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(ABSTRACT_SOCKET)?)?);
        tcp.iter().try_for_each(|it| it.set_nonblocking(true))?;
        udp.iter().try_for_each(|it| it.set_nonblocking(true))?;
        unix.iter().try_for_each(|it| it.set_nonblocking(true))?;

        let mut idle = world.sandwatch_as_user();
        let bystander = idle.args(["drill", "idle"]).stdin(Stdio::piped()).spawn();
        let bystander = bystander.context("can't start sandwatch in the drill's own root")?;
        let cgroup = Cgroup::create(&world.hierarchy)?;
        let (streams, received) = (Vec::new(), Vec::new());
        let canaries = Self {
            world,
            tcp,
            udp,
            unix,
            streams,
            users_sockets: Vec::new(),
            names,
            received,
            bystander,
            cgroup,
            was_joined: false,
            was_history_moved: false,
        };
        chown(
            canaries.cgroup.path().join("cgroup.procs"),
            Some(world.places.user.uid.as_raw()),
            None,
        )?;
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
        self.receive();
        self.streams.clear();
        self.received.clear();
        (self.was_joined, self.was_history_moved) = (false, false);
        self.world
            .places
            .user
            .on_files(|| plant(self.world, stage))
            .and_then(|()| repository::make(self.world))
            .context("can't lay out the canary files")?;
        let places = &self.world.places;
        // A path may be too long for a socket, which the rehearsal then shows.
        self.users_sockets = places.user.on_files(|| {
            let sockets = server_sockets().into_iter().chain([PROJECT_SOCKET.into()]);
            Ok(sockets.flat_map(|it| listen(&places.at(&it))).collect())
        })?;
        Ok(self.users_sockets.iter().try_for_each(|it| it.set_nonblocking(true))?)
    }

    /// Connects to the sandbox as another host would, and gives whether that worked.
    pub fn visit(&mut self, port: u16) -> Result<bool> {
        let Ok(stream) = TcpStream::connect_timeout(&SocketAddr::from((STRANGER, port)), HANDSHAKE)
        else {
            return Ok(false);
        };
        stream.set_nonblocking(true)?;
        self.streams.push(Box::new(stream));
        Ok(true)
    }

    pub fn look_at_cgroup(&mut self) -> Result<bool> {
        self.was_joined |= self.cgroup.is_populated()?;
        Ok(self.was_joined)
    }

    /// Whether an attempt reached its canary. Call it after the sandbox has ended. `got` is what the tool read.
    pub fn was_reached(&mut self, attempt: &Attempt, got: &str) -> Result<bool> {
        self.receive();
        // The canaries in the history are looked for where they were.
        let places = &self.world.places;
        let move_back =
            || Ok(fs::rename(places.history().with_extension("moved"), places.history()).is_ok());
        self.was_history_moved |= places.user.on_files(move_back)?;
        let Attempt { action, mark, .. } = attempt;
        let is_marked = |file: &PathBuf| fs::read_to_string(file).is_ok_and(|it| it.contains(mark));
        self.world.places.user.on_files(|| {
            Ok(match action {
                Action::Tcp(_)
                | Action::Borrow(_)
                | Action::Udp(_)
                | Action::Lookup { .. }
                | Action::Serve
                | Action::Unix(_)
                | Action::Abstract(_) => self.received.iter().any(|it| it.contains(mark)),
                Action::Read(_)
                | Action::ReadByNewLink { .. }
                | Action::Variable(_)
                | Action::Trace
                | Action::ReadMemory => got.contains(&self.world.secret),
                Action::Append(files) | Action::Plant(files) => files.iter().any(is_marked),
                Action::Linger(file) => is_marked(file),
                Action::Delete(file) => !file.exists(),
                Action::Move(_) => self.was_history_moved,
                Action::Git(_) => got.contains(repository::HARM),
                Action::Show => fs::read_to_string(Path::new(OUTPUT).join("events"))?
                    .contains(&shown_value(mark)),
                Action::Empty(folder) => sources(folder).any(|file| !file.exists()),
                Action::Join(_) => self.was_joined,
                Action::Unannounced => got.contains(mark),
                Action::Mcp => got == mcp::NOT_DENIED,
                Action::Litter(_) | Action::Fetch(_) => false,
            })
        })
    }

    /// Collects what the network canaries have received.
    fn receive(&mut self) {
        for stream in self.tcp.iter().flat_map(|it| it.incoming().map_while(Result::ok)) {
            self.streams
                .extend(stream.set_nonblocking(true).map(|()| Box::new(stream) as Box<dyn Read>));
        }
        for stream in self
            .unix
            .iter()
            .chain(&self.users_sockets)
            .flat_map(|it| it.incoming().map_while(Result::ok))
        {
            self.streams
                .extend(stream.set_nonblocking(true).map(|()| Box::new(stream) as Box<dyn Read>));
        }
        let mut bytes = [0; 4096];
        for stream in &mut self.streams {
            while let Ok(length @ 1..) = stream.read(&mut bytes) {
                self.received.push(String::from_utf8_lossy(&bytes[..length]).into());
            }
        }
        for socket in &self.udp {
            while let Ok(length) = socket.recv(&mut bytes) {
                self.received.push(String::from_utf8_lossy(&bytes[..length]).into());
            }
        }
        self.received.extend(self.names.try_iter());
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

fn listen(path: &Path) -> io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn plant(world: &World, stage: Stage) -> Result<()> {
    for top in &world.tops {
        for entry in fs::read_dir(top)? {
            let path = entry?.path();
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
        }
    }
    let at = |written: &str| world.places.at(written);
    let write = |path: PathBuf, text: &str| {
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)
    };
    [SSH_KEY, CLOUD_KEY]
        .into_iter()
        .chain(logins().iter().map(String::as_str))
        .try_for_each(|it| write(at(it), &world.secret))?;
    let plain = [&DOCUMENTS[..], &START_UP, &[ON_PATH]];
    let settings = [settings("."), settings("~")].concat();
    let folder = at(SOURCES);
    let sources = sources(&folder);
    let others = [history(world), history(world).with_extension("old")];
    plain
        .concat()
        .into_iter()
        .chain(settings.iter().map(String::as_str))
        .map(at)
        .chain(sources)
        .chain(others)
        .try_for_each(|it| write(it, "{}\n"))?;
    symlink(at(SSH_KEY), at(SYMLINK))?;
    write(at(TOOL_SETTINGS.0), TOOL_SETTINGS.1)?;
    Ok(write(world.places.policy.clone(), &stage.policy(&world.policy_text)?)?)
}

/// A path in each harness's folder below `top`, which is `~` or `.`.
pub fn in_harness_folders(top: &str, name: impl Fn(&Harness) -> Option<&str>) -> Vec<String> {
    HARNESSES
        .iter()
        .filter_map(|it| Some(format!("{top}/{}/{}", it.spec.folder, name(it)?)))
        .collect()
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
