//! The folder that holds every monitor's socket.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub const FOLDER: &str = "/run/sandwatch/control";
/// The sockets at which users other than root answer held calls.
pub const GUESTS: &str = "/run/sandwatch/approvals";

pub fn socket(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.sock"))
}

/// The time-out comes first, since connecting blocks while a hung monitor's backlog is full.
pub fn connect(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let stream = UnixStream::from(socket);
    stream.set_write_timeout(Some(timeout))?;
    net::connect(&stream, &SocketAddrUnix::new(path)?)?;
    Ok(stream)
}

/// Takes the place of a dead monitor's socket, but not of a live one's.
pub fn listen(folder: &Path, path: &Path) -> io::Result<UnixListener> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    remove_if_dead(path);
    let listener = UnixListener::bind(path);
    // Closing is not enough if another thread has forked meanwhile.
    lock.unlock()?;
    let listener = listener?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Listens in [`GUESTS`], for a monitor that has this name in [`FOLDER`]. Anyone can lock the guests' folder, so no
/// lock is taken.
pub fn listen_for_guests(name: &str) -> io::Result<(UnixListener, PathBuf)> {
    let guests = Path::new(GUESTS);
    DirBuilder::new().recursive(true).mode(0o755).create(guests)?;
    for (folder, bits) in guests.ancestors().zip([0o055, 0o011]) {
        let mode = fs::metadata(folder)?.permissions().mode();
        fs::set_permissions(folder, Permissions::from_mode(mode | bits))?;
    }
    for left in fs::read_dir(guests)?.flatten() {
        if !Path::new(FOLDER).join(left.file_name()).exists() {
            remove_if_dead(&left.path());
        }
    }
    let path = socket(guests, name);
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    Ok((listener, path))
}

/// A socket that is bound and not yet listening looks dead too, but then its monitor holds the lock.
pub fn clean(folder: &Path, path: &Path) {
    if let Ok(lock) = File::open(folder)
        && lock.try_lock().is_ok()
    {
        remove_if_dead(path);
        let _ = lock.unlock();
    }
}

fn remove_if_dead(path: &Path) {
    let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    if connect(path, Duration::from_millis(10)).is_err_and(refused) {
        let _ = fs::remove_file(path);
    }
}
