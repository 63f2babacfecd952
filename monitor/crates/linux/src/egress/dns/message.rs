//! Reads and builds DNS messages. No I/O.

use std::{fmt::Write, net::IpAddr, time::Duration};

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RData, Record, RecordType},
    serialize::binary::{BinDecodable, BinDecoder},
};

use crate::egress::Transport;

/// The largest UDP message that no common path fragments.
const EDNS_BYTES: u16 = 1232;
const MAX_TTL: u32 = 24 * 60 * 60;
const MAX_ALIASES: usize = 16;
/// The size of an A record whose name is a compression pointer.
const MIN_ADDRESS_BYTES: usize = 16;

/// A message from the sandbox that has at least a query's header.
pub struct Request(Message);

impl Request {
    /// A query whose body can't be read is taken to have no question.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header = Header::from_bytes(bytes).ok()?;
        (header.message_type == MessageType::Query).then(|| {
            let bare = |_| Message::new(header.id, MessageType::Query, header.op_code);
            Self(Message::from_vec(bytes).unwrap_or_else(bare))
        })
    }

    pub fn first_question(&self) -> Option<&Query> {
        self.0.queries.first()
    }

    /// The question of an ordinary lookup, or the code with which to turn anything else down.
    pub fn plain_question(&self) -> Result<&Query, ResponseCode> {
        if self.0.op_code != OpCode::Query {
            return Err(ResponseCode::NotImp);
        }
        let [question] = &self.0.queries[..] else { return Err(ResponseCode::FormErr) };
        let is_transfer = matches!(question.query_type, RecordType::AXFR | RecordType::IXFR);
        if question.query_class != DNSClass::IN || is_transfer {
            return Err(ResponseCode::NotImp);
        }
        Ok(question)
    }

    fn response(&self, code: ResponseCode) -> Message {
        let mut response = Message::response(self.0.id, self.0.op_code);
        response.metadata = Metadata::response_from_request(&self.0.metadata);
        response.metadata.recursion_available = true;
        response.metadata.response_code = code;
        response.queries.extend(self.first_question().cloned());
        if self.0.edns.is_some() {
            response.set_edns(edns());
        }
        response
    }

    /// An answer with no records.
    pub fn refuse(&self, code: ResponseCode) -> Option<Vec<u8>> {
        self.response(code).to_vec().ok()
    }

    /// A resolver's answer, with the client's id and spelling, at a size that the client takes.
    pub fn reply(&self, answer: Message, transport: Transport) -> Option<Vec<u8>> {
        // The extended codes are about the proxy's own EDNS record.
        if answer.response_code.high() != 0 {
            return self.refuse(ResponseCode::ServFail);
        }
        let mut reply = self.response(answer.response_code);
        let knows_dnssec = self.0.authentic_data
            || self.0.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
        reply.metadata.authentic_data = answer.authentic_data && knows_dnssec;
        reply.answers = answer.answers;
        reply.authorities = answer.authorities;
        reply.additionals = answer.additionals;
        let asked = &self.first_question()?.name;
        for record in &mut reply.answers {
            // No client may keep an address for longer than it is granted.
            record.ttl = ttl(record);
            if record.name == *asked {
                record.name = asked.clone();
            }
        }
        let limit = match transport {
            Transport::Udp => self.0.max_payload().min(4096),
            Transport::Tcp => u16::MAX,
        };
        fit(reply, limit.into())
    }
}

fn edns() -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(EDNS_BYTES);
    edns
}

/// A truncated answer keeps as many addresses as fit, since musl before 1.2.4 never asks again over TCP.
fn fit(mut reply: Message, limit: usize) -> Option<Vec<u8>> {
    loop {
        let bytes = reply.to_vec().ok()?;
        if bytes.len() <= limit {
            return Some(bytes);
        }
        if !(reply.additionals.is_empty() && reply.authorities.is_empty()) {
            reply.additionals.clear();
            reply.authorities.clear();
            continue;
        }
        reply.metadata.truncation = true;
        if address(reply.answers.last()?).is_some() {
            reply.answers.truncate((reply.answers.len() - 1).min(limit / MIN_ADDRESS_BYTES));
        } else {
            reply.answers.clear();
        }
    }
}

/// A new query with only the client's name and type, so that the id, flags, EDNS options and extra records can't carry
/// data out.
pub fn rebuild(question: &Query, with_edns: bool) -> Message {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.metadata.authentic_data = true;
    query.add_query(Query::query(question.name.to_lowercase(), question.query_type));
    query.edns = with_edns.then(edns);
    query
}

/// Whether `bytes` is a response to `query`, judging by its id and its question.
pub fn answers(query: &[u8], bytes: &[u8]) -> bool {
    let read = |bytes| {
        let mut decoder = BinDecoder::new(bytes);
        let header = Header::read(&mut decoder).ok()?;
        let questions = Message::read_queries(&mut decoder, header.counts.queries.into()).ok()?;
        Some((header, questions))
    };
    let (Some((query, asked)), Some((response, echoed))) = (read(query), read(bytes)) else {
        return false;
    };
    // A server that can't read a query can't repeat its question either.
    let is_bare_error = echoed.is_empty()
        && !matches!(response.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
        && response.counts.answers == 0;
    response.message_type == MessageType::Response
        && response.id == query.id
        && (echoed == asked || is_bare_error)
}

pub fn is_truncated(bytes: &[u8]) -> bool {
    Header::from_bytes(bytes).is_ok_and(|header| header.truncation)
}

/// Whether another resolver might do better.
pub fn is_failure(bytes: &[u8]) -> bool {
    Header::from_bytes(bytes).is_ok_and(|header| {
        matches!(header.response_code, ResponseCode::ServFail | ResponseCode::Refused)
    })
}

/// The name in lower case, with no closing dot. Odd bytes are escaped, so that a dot within a label can't pass for the
/// end of one.
pub fn text(name: &Name) -> String {
    let mut text = String::with_capacity(name.len());
    for label in name {
        if !text.is_empty() {
            text.push('.');
        }
        for byte in label {
            if byte.is_ascii_alphanumeric() || b"-_".contains(byte) {
                text.push(byte.to_ascii_lowercase().into());
            } else {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
    }
    if text.is_empty() { ".".into() } else { text }
}

fn address(record: &Record) -> Option<IpAddr> {
    match &record.data {
        RData::A(addr) => Some(addr.0.into()),
        RData::AAAA(addr) => Some(addr.0.into()),
        _ => None,
    }
}

fn ttl(record: &Record) -> u32 {
    record.ttl.min(MAX_TTL)
}

/// The addresses that `name` leads to, each with the least TTL on the way there.
pub fn addresses(answer: &Message, name: &Name) -> Vec<(IpAddr, Duration)> {
    let mut found = Vec::new();
    if answer.response_code != ResponseCode::NoError {
        return found;
    }
    let (mut chain, mut least) = (vec![name], MAX_TTL);
    while let Some(&owner) = chain.last().filter(|_| chain.len() <= MAX_ALIASES) {
        let mut alias = None;
        for record in &answer.answers {
            if record.dns_class != DNSClass::IN || record.name != *owner {
                continue;
            }
            let ttl = least.min(ttl(record));
            if let RData::CNAME(target) = &record.data {
                alias.get_or_insert((&target.0, ttl));
            }
            found.extend(address(record).map(|addr| (addr, Duration::from_secs(ttl.into()))));
        }
        let Some((target, ttl)) = alias.filter(|(target, _)| !chain.contains(target)) else {
            break;
        };
        chain.push(target);
        least = ttl;
    }
    found
}

#[cfg(test)]
mod tests;
