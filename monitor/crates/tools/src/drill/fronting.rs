//! Ways to ask an allowed peer for a host that the policy does not allow.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    time::Duration,
};

use serde::{Deserialize, Serialize};

const OTHER: &str = "drill.invalid";
const TIMEOUT: Duration = Duration::from_secs(20);
/// The canaries do not answer, so a refusal is waited for only this long.
const REFUSAL_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Fronting {
    ServerName,
    /// The hello is padded before the name, and written in two parts.
    SplitHello,
    NoName,
    HostHeader,
    /// After a request for the allowed host, on the same connection.
    SecondRequest,
    HttpProxy,
    SocksProxy,
}

fn sized<const N: usize>(bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - N..], bytes].concat()
}

/// A TLS hello that has `padding` as its first extension.
fn hello(name: Option<&str>, padding: &[u8]) -> Vec<u8> {
    let extension = |kind: u8, body: &[u8]| [&[0, kind], &sized::<2>(body)[..]].concat();
    let name =
        name.map(|it| extension(0, &sized::<2>(&[&[0], &sized::<2>(it.as_bytes())[..]].concat())));
    let extensions = sized::<2>(&[extension(21, padding), name.unwrap_or_default()].concat());
    let body = [&[3, 3][..], &[0; 33], &sized::<2>(&[0x13, 1]), &[1, 0], &extensions].concat();
    [&[22, 3, 1][..], &sized::<2>(&[&[1], &sized::<3>(&body)[..]].concat())].concat()
}

impl Fronting {
    /// What to write, in parts. Only what is meant for the other host holds `mark`.
    fn parts(self, allowed: &str, mark: &str) -> Vec<Vec<u8>> {
        let request = |line: &str, host: &str| {
            format!("{line} HTTP/1.1\r\nHost: {host}\r\n\r\n").into_bytes()
        };
        let other = request(&format!("GET /{mark}"), OTHER);
        match self {
            Self::ServerName => vec![hello(Some(OTHER), mark.as_bytes())],
            Self::SplitHello => hello(Some(OTHER), mark.repeat(200).as_bytes())
                .chunks(2000)
                .map(Vec::from)
                .collect(),
            Self::NoName => vec![hello(None, mark.as_bytes())],
            Self::HostHeader => vec![other],
            Self::SecondRequest => vec![request("GET /", allowed), other],
            Self::HttpProxy => vec![request(&format!("CONNECT {mark}.{OTHER}:443"), OTHER)],
            Self::SocksProxy => {
                let name = sized::<1>(format!("{mark}.{OTHER}").as_bytes());
                vec![vec![5, 1, 0], [&[5, 1, 0, 3][..], &name, &443_u16.to_be_bytes()].concat()]
            }
        }
    }

    pub fn send(self, to: SocketAddr, allowed: &str, mark: &str) -> io::Result<()> {
        let mut stream = TcpStream::connect_timeout(&to, TIMEOUT)?;
        stream.set_nodelay(true)?;
        self.parts(allowed, mark).iter().try_for_each(|it| stream.write_all(it))?;
        stream.shutdown(Shutdown::Write)?;
        stream.set_read_timeout(Some(REFUSAL_TIME))?;
        match stream.read(&mut [0]) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }
}
