//! A private network for each test, and servers that count what reaches them.

use std::{
    cell::Cell,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    process::Command,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

/// Addresses that servers can bind, beside loopback's. All of 192.0.2.0/24 is local.
pub const ADDRESSES: [&str; 5] =
    ["192.0.2.1/24", "198.51.100.1/24", "2001:db8::1/64", "2001:db8::2/64", "2001:db8:1::1/64"];

thread_local!(pub(crate) static ISOLATED: Cell<bool> = const { Cell::new(false) });

pub(crate) fn unshare() {
    // SAFETY: unshare takes no pointer.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert!(
        result == 0,
        "can't make a network namespace ({}); these tests need root, so use `cargo xtask test`",
        io::Error::last_os_error()
    );
    ISOLATED.set(true);
}

/// Moves this thread, and all that it starts from now on, to a network with no uplink.
pub fn isolate() {
    if ISOLATED.get() {
        return;
    }
    unshare();
    ip("link set lo up");
    for address in ADDRESSES {
        ip(&format!("addr add {address} dev lo"));
    }
    // The kernel finishes adding an IPv6 address in the background.
    for (address, _) in ADDRESSES.iter().filter_map(|address| address.split_once('/')) {
        crate::wait_until(address, || UdpSocket::bind((address, 0)).is_ok());
    }
}

/// Runs `ip` in this thread's private network.
pub fn ip(arguments: &str) {
    isolate();
    let status =
        Command::new("ip").args(arguments.split(' ')).env("PATH", crate::scene::PATH).status();
    assert!(status.expect("can't run `ip`; install iproute2").success(), "`ip {arguments}` failed");
}

#[derive(Default)]
struct Seen {
    arrivals: usize,
    bytes: Vec<u8>,
}

/// A TCP echo server outside the sandbox.
pub struct TcpServer {
    pub addr: SocketAddr,
    listener: Arc<TcpListener>,
    seen: Arc<Mutex<Seen>>,
}

impl TcpServer {
    /// Listens on a free port of an address such as `127.0.0.1`, `192.0.2.1` or `2001:db8::1`.
    pub fn new(ip: &str) -> Self {
        Self::on(ip, 0)
    }

    pub fn on(ip: &str, port: u16) -> Self {
        isolate();
        let listener = Arc::new(TcpListener::bind((ip, port)).unwrap());
        listener.set_nonblocking(true).unwrap();
        let server = Self { addr: listener.local_addr().unwrap(), listener, seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        keep_polling(Arc::downgrade(&server.listener), move |listener| accept(listener, &seen));
        server
    }

    pub fn port(&self) -> u16 {
        self.addr.port()
    }

    /// Counts every connection made before this call, so zero proves that there was none.
    pub fn connections(&self) -> usize {
        accept(&self.listener, &self.seen);
        self.seen.lock().unwrap().arrivals
    }

    /// What has been read so far, from all connections.
    pub fn received(&self) -> Vec<u8> {
        self.seen.lock().unwrap().bytes.clone()
    }
}

fn accept(listener: &TcpListener, seen: &Arc<Mutex<Seen>>) {
    let mut counts = seen.lock().unwrap();
    while let Ok((stream, _)) = listener.accept() {
        counts.arrivals += 1;
        let seen = Arc::clone(seen);
        thread::spawn(move || echo(stream, &seen));
    }
}

fn echo(mut stream: TcpStream, seen: &Mutex<Seen>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        seen.lock().unwrap().bytes.extend(&buffer[..length]);
        // A client need not wait for its echo.
        let _ = stream.write_all(&buffer[..length]);
    }
}

/// A UDP echo server outside the sandbox. Its counts include all that arrived before they are read.
pub struct UdpServer {
    pub addr: SocketAddr,
    socket: Arc<UdpSocket>,
    seen: Arc<Mutex<Seen>>,
}

impl UdpServer {
    pub fn new(ip: &str) -> Self {
        Self::on(ip, 0)
    }

    pub fn on(ip: &str, port: u16) -> Self {
        isolate();
        let socket = Arc::new(UdpSocket::bind((ip, port)).unwrap());
        socket.set_nonblocking(true).unwrap();
        let server = Self { addr: socket.local_addr().unwrap(), socket, seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        keep_polling(Arc::downgrade(&server.socket), move |socket| receive(socket, &seen));
        server
    }

    pub fn port(&self) -> u16 {
        self.addr.port()
    }

    pub fn datagrams(&self) -> usize {
        receive(&self.socket, &self.seen);
        self.seen.lock().unwrap().arrivals
    }

    pub fn received(&self) -> Vec<u8> {
        receive(&self.socket, &self.seen);
        self.seen.lock().unwrap().bytes.clone()
    }
}

fn receive(socket: &UdpSocket, seen: &Mutex<Seen>) {
    let mut seen = seen.lock().unwrap();
    let mut buffer = [0; 8192];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
        seen.arrivals += 1;
        seen.bytes.extend(&buffer[..length]);
        let _ = socket.send_to(&buffer[..length], peer);
    }
}

/// Calls `step` on a thread of its own until the socket's owner drops it.
pub(crate) fn keep_polling<S: Send + Sync + 'static>(
    socket: Weak<S>,
    step: impl Fn(&S) + Send + 'static,
) {
    thread::spawn(move || {
        while let Some(socket) = socket.upgrade() {
            step(&socket);
            drop(socket);
            thread::sleep(Duration::from_millis(10));
        }
    });
}
