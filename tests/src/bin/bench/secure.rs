//! The timed client's work over TLS, and its server.

use std::{
    io::{self, Error, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Instant,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use sandwatch_tests::Network;

use crate::work::{BULK_TIME, CHUNK, DOMAIN, TLS_PORT};

const HANDSHAKES: u32 = 1000;

/// Greets each client with a byte, and closes once it has read everything.
pub fn serve(config: ServerConfig) -> io::Result<()> {
    let (listener, config) = (TcpListener::bind((Network::FAR, TLS_PORT))?, Arc::new(config));
    let mut buffer = vec![0; CHUNK as usize];
    let mut answer = move |socket: TcpStream| -> io::Result<()> {
        socket.set_nodelay(true)?;
        let connection = ServerConnection::new(Arc::clone(&config)).map_err(Error::other)?;
        let mut stream = StreamOwned::new(connection, socket);
        stream.write_all(b".")?;
        while stream.read(&mut buffer)? > 0 {}
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(answer(it))));
    Ok(())
}

pub struct Client {
    server: SocketAddr,
    config: Arc<ClientConfig>,
}

impl Client {
    pub fn new(server: SocketAddr, authority: &str) -> io::Result<Self> {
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
        let name = format!("server.{DOMAIN}").try_into().map_err(Error::other)?;
        let connection =
            ClientConnection::new(Arc::clone(&self.config), name).map_err(Error::other)?;
        let mut stream = StreamOwned::new(connection, TcpStream::connect(self.server)?);
        stream.sock.set_nodelay(true)?;
        stream.read_exact(&mut [0]).map(|()| stream)
    }

    pub fn handshake_cost(&self) -> io::Result<f64> {
        let start = Instant::now();
        for _ in 0..HANDSHAKES {
            // Closes with a reset: sockets left in TIME_WAIT would slow later rounds.
            socket2::SockRef::from(&self.open()?.sock)
                .set_linger(Some(std::time::Duration::ZERO))?;
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(HANDSHAKES))
    }

    pub fn throughput(&self) -> io::Result<f64> {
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
