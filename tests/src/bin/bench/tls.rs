//! What the check of the server name adds to TLS.
//!
//! A virtual machine's speed drifts by more than that within seconds, and after any start-up. So a client in a sandbox
//! and one outside both stay up, and take many short turns.

use std::{
    io::{self, BufRead, BufReader, Error, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    process::Stdio,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use sandwatch_tests::{Network, Scene, Zone, resolv_conf, tls::certify};

use crate::table::quartiles;

const HOST: &str = "server.example.com";
const ROUNDS: usize = 80;
const HANDSHAKES: u32 = 100;
const BULK_TIME: Duration = Duration::from_millis(400);
const CHUNK: u32 = 128 * 1024;

pub fn run() -> io::Result<()> {
    let scene = Scene::new().policy(&format!("egress.allow = ['{HOST}:443']"));
    let (config, far) = (certify(&scene, &[HOST]), Network::joined());
    let _dns = far.within(|| {
        serve(config).map(|()| Zone::new().host(HOST, Network::FAR).serve_on(Network::FAR))
    })?;
    resolv_conf(&format!("nameserver {}", Network::FAR));
    let start = |is_watched| {
        let mut command = crate::client(&scene, is_watched);
        command
            .args(["tls-client", "../ca.pem"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
    };
    let mut clients = [start(false)?, start(true)?];
    let mut rounds = vec![[[0.0; 2]; 2]; ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        for setting in [number % 2, 1 - number % 2] {
            round[setting] =
                take_turn(&mut clients[setting]).ok_or_else(|| Error::other("a client failed"))?;
        }
    }
    clients.iter_mut().try_for_each(|it| it.wait().map(drop))?;
    println!("| Median (middle half) | Bare | sandwatch |\n| --- | --- | --- |");
    for (index, measure) in
        ["Open a connection, µs", "One connection, Gbit/s"].into_iter().enumerate()
    {
        let [_, bare, _] = quartiles(rounds.iter().map(|[bare, _]| bare[index]).collect());
        let percents =
            rounds.iter().map(|[bare, watched]| (watched[index] / bare[index] - 1.0) * 100.0);
        let [low, median, high] = quartiles(percents.collect());
        println!("| {measure} | {bare:.1} | {median:+.1}% ({low:+.1} to {high:+.1}) |");
    }
    Ok(())
}

fn take_turn(client: &mut std::process::Child) -> Option<[f64; 2]> {
    client.stdin.as_mut()?.write_all(b"\n").ok()?;
    let line = BufReader::new(client.stdout.as_mut()?).lines().next()?.ok()?;
    line.split(' ').flat_map(str::parse).collect::<Vec<f64>>().try_into().ok()
}

fn pin_to(cpu: usize) {
    // SAFETY: all zeroes are an empty set, and the pointer is to a set of that size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &raw const set);
    }
}

/// The server's socket, read in large parts.
struct Buffered(BufReader<TcpStream>);

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Greets each client with a byte, and closes once it has read everything.
fn serve(config: ServerConfig) -> io::Result<()> {
    let (listener, config) = (TcpListener::bind((Network::FAR, 443))?, Arc::new(config));
    let mut buffer = vec![0; CHUNK as usize];
    let mut answer = move |socket: TcpStream| -> io::Result<()> {
        socket.set_nodelay(true)?;
        let connection = ServerConnection::new(Arc::clone(&config)).map_err(Error::other)?;
        let mut stream =
            StreamOwned::new(connection, Buffered(BufReader::with_capacity(64 << 10, socket)));
        stream.write_all(b".")?;
        stream.read_exact(&mut [0])?;
        // Like a server on another machine, it is then never woken by the client's own CPU.
        stream.sock.0.get_ref().set_nonblocking(true)?;
        loop {
            match stream.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    };
    thread::spawn(move || {
        pin_to(1);
        listener.incoming().flatten().for_each(|it| drop(answer(it)));
    });
    Ok(())
}

/// For each line of input, prints microseconds for a connection, and gigabits in a second. `authority` is the file of the server's.
pub fn client(authority: &str) -> io::Result<()> {
    let client = Client::new(authority)?;
    for _ in io::stdin().lines() {
        pin_to(0);
        let throughput = client.throughput()?;
        // The two ends take turns, and waking another CPU would cost more than all that is measured.
        pin_to(1);
        let handshake = client.handshake_cost()?;
        // Lets the monitor finish with these events before the other client's turn.
        thread::sleep(Duration::from_millis(60));
        println!("{handshake} {throughput}");
    }
    Ok(())
}

struct Client {
    server: SocketAddr,
    config: Arc<ClientConfig>,
}

impl Client {
    fn new(authority: &str) -> io::Result<Self> {
        let server =
            (HOST, 443).to_socket_addrs()?.next().ok_or_else(|| Error::other("no address"))?;
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(authority).map_err(Error::other)?)
            .map_err(Error::other)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config =
            config.map_err(Error::other)?.with_root_certificates(roots).with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok(Self { server, config: config.into() })
    }

    /// Returns once the server's first byte has come.
    fn open(&self) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let name = HOST.try_into().map_err(Error::other)?;
        let connection =
            ClientConnection::new(Arc::clone(&self.config), name).map_err(Error::other)?;
        let mut stream = StreamOwned::new(connection, TcpStream::connect(self.server)?);
        stream.sock.set_nodelay(true)?;
        stream.read_exact(&mut [0]).map(|()| stream)
    }

    fn handshake_cost(&self) -> io::Result<f64> {
        let start = Instant::now();
        for _ in 0..HANDSHAKES {
            // Closes with a reset: sockets left in TIME_WAIT would slow later rounds.
            socket2::SockRef::from(&self.open()?.sock).set_linger(Some(Duration::ZERO))?;
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(HANDSHAKES))
    }

    fn throughput(&self) -> io::Result<f64> {
        let mut stream = self.open()?;
        let (chunk, mut bytes, start) = (vec![1; CHUNK as usize], 0.0, Instant::now());
        while start.elapsed() < BULK_TIME {
            stream.write_all(&chunk)?;
            bytes += f64::from(CHUNK);
        }
        stream.conn.send_close_notify();
        stream.flush()?;
        stream.sock.read_to_end(&mut Vec::new())?;
        Ok(bytes * 8.0 / 1e9 / start.elapsed().as_secs_f64())
    }
}
