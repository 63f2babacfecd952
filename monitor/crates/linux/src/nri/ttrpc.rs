//! NRI's transport: a ttrpc connection in each direction, multiplexed over one socket.

use std::{
    collections::HashMap,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use anyhow::{Result, ensure};
use prost::Message;

/// The connection on which the runtime asks, and the one on which the plugin does.
pub const PLUGIN_SERVICE: u32 = 1;
pub const RUNTIME_SERVICE: u32 = 2;
const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;
/// A message's length, its stream, its type and its flags.
const HEADER_BYTES: usize = 10;
const MAX_BYTES: usize = HEADER_BYTES + (4 << 20);
/// The runtime can't read a longer piece.
const MAX_PIECE: usize = 4096;

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes, tag = "3")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(bytes, tag = "2")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

pub enum Received {
    /// With its stream.
    Request(u32, Request),
    Response(Response),
}

pub struct Connection {
    pub socket: UnixStream,
    /// What has come of each connection's next message.
    partial: HashMap<u32, Vec<u8>>,
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, partial: HashMap::new() }
    }

    /// A plugin asks only once, to register.
    pub fn ask(&mut self, connection: u32, request: &Request) -> Result<()> {
        self.send(connection, 1, REQUEST, &request.encode_to_vec())
    }

    pub fn answer(&mut self, stream: u32, payload: Vec<u8>) -> Result<()> {
        let response = Response { status: Some(Status::default()), payload };
        self.send(PLUGIN_SERVICE, stream, RESPONSE, &response.encode_to_vec())
    }

    fn send(&mut self, connection: u32, stream: u32, kind: u8, body: &[u8]) -> Result<()> {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).map(u32::to_be_bytes);
        let message = [&length(body)?[..], &stream.to_be_bytes(), &[kind, 0], body].concat();
        for piece in message.chunks(MAX_PIECE) {
            self.socket
                .write_all(&[&connection.to_be_bytes()[..], &length(piece)?, piece].concat())?;
        }
        Ok(())
    }

    /// Reads one piece, and gives the messages that it completes.
    pub fn read(&mut self) -> Result<Vec<Received>> {
        let mut head = [[0; 4]; 2];
        self.socket.read_exact(head.as_flattened_mut())?;
        let [connection, length] = head.map(u32::from_be_bytes);
        let partial = self.partial.entry(connection).or_default();
        ensure!(
            partial.len().max(length as usize) <= MAX_BYTES,
            "a message of the runtime's is over 4 MiB"
        );
        (&self.socket).take(length.into()).read_to_end(partial)?;
        let mut received = Vec::new();
        while let Some((length, stream)) = number(partial, 0).zip(number(partial, 4))
            && let Some(body) = partial.get(HEADER_BYTES..HEADER_BYTES + length as usize)
        {
            received.push(match partial[8] {
                REQUEST => Received::Request(stream, Request::decode(body)?),
                _ => Received::Response(Response::decode(body)?),
            });
            partial.drain(..HEADER_BYTES + length as usize);
        }
        Ok(received)
    }
}
