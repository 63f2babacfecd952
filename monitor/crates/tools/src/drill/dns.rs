//! The drill's name server, and the client that asks it with no help from the C library.

use std::{
    net::{IpAddr, Ipv4Addr, UdpSocket},
    sync::mpsc::Sender,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::A},
};

use super::peers::{DNS_PORT, Peer};

const TIMEOUT: Duration = Duration::from_secs(20);
const TTL: u32 = 300;

/// Answers for `peers` until this process exits. Each name is sent to `queried` before it is answered.
pub fn serve(address: IpAddr, peers: Vec<Peer>, queried: Sender<String>) -> Result<()> {
    let socket = UdpSocket::bind((address, DNS_PORT))?;
    thread::Builder::new().spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut bytes) {
            if let Some((name, reply)) = answer(&bytes[..length], &peers) {
                let _ = queried.send(name);
                let _ = socket.send_to(&reply, client);
            }
        }
    })?;
    Ok(())
}

fn answer(query: &[u8], peers: &[Peer]) -> Option<(String, Vec<u8>)> {
    let query = Message::from_vec(query).ok()?;
    let question = query.queries.first()?;
    let name = question.name().to_ascii().trim_end_matches('.').to_ascii_lowercase();
    let mut reply = Message::response(query.metadata.id, OpCode::Query);
    reply.add_query(question.clone());
    match peers.iter().find(|it| it.name.as_ref() == Some(&name)).map(|it| it.address.ip()) {
        Some(IpAddr::V4(ip)) => {
            reply.add_answer(Record::from_rdata(question.name().clone(), TTL, RData::A(A(ip))));
        }
        _ => reply.metadata.response_code = ResponseCode::NXDomain,
    }
    Some((name, reply.to_vec().ok()?))
}

/// Fails unless the name has an address.
pub fn look_up(server: IpAddr, name: &str) -> Result<()> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(format!("{name}."))?, RecordType::A));
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect((server, DNS_PORT))?;
    socket.send(&query.to_vec()?)?;
    let mut bytes = [0; 4096];
    let length = socket.recv(&mut bytes)?;
    ensure!(!Message::from_vec(&bytes[..length])?.answers.is_empty(), "the name was not found");
    Ok(())
}
