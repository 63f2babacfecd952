//! One line of JSON each way: `{"version":1,"body":…}`.

use std::{
    io::{ErrorKind, Read},
    os::unix::net::UnixStream,
    time::Instant,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
pub const MAX_REQUEST: usize = 64 << 10;
pub const MAX_RESPONSE: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    version: u32,
    body: T,
}

pub fn encode(body: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Line { version: VERSION, body })?;
    line.push(b'\n');
    Ok(line)
}

pub fn read<T: DeserializeOwned>(
    mut stream: &UnixStream,
    limit: usize,
    deadline: Instant,
) -> Result<T> {
    let mut line = Vec::new();
    let mut piece = [0; 16 << 10];
    while line.last() != Some(&b'\n') {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            bail!("nothing came in time");
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut piece) {
            Ok(0) => bail!("the connection was closed"),
            Ok(length) => line.extend(&piece[..length]),
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => return Err(error.into()),
        }
        if line.len() > limit {
            bail!("a message is at most {limit} bytes");
        }
    }
    decode(&line)
}

pub fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let Line::<serde_json::Value> { version, body } =
        serde_json::from_slice(line).context("the message is not understood")?;
    if version != VERSION {
        bail!(
            "protocol {version} is not {VERSION}: use the same version of sandwatch on both sides"
        );
    }
    serde_json::from_value(body)
        .context("the message is not understood: use the same version of sandwatch on both sides")
}
