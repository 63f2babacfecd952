//! Just enough of the DNS format to ask a question. It shares no code with the proxy under test.

pub const A: u16 = 1;
pub const TXT: u16 = 16;
pub const AAAA: u16 = 28;

/// A query with recursion desired. The name keeps its letter case.
pub fn query(name: &str, kind: u16) -> Vec<u8> {
    let mut message = vec![0x5a, 0x17, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split_terminator('.') {
        message.push(label.len().try_into().unwrap());
        message.extend(label.bytes());
    }
    message.push(0);
    message.extend(kind.to_be_bytes());
    message.extend([0, 1]);
    message
}

/// `Ok` if the reply answers this query with a record, or else one word for what it is.
pub fn outcome(query: &[u8], reply: &[u8]) -> Result<(), &'static str> {
    if reply.get(12..query.len()) != Some(&query[12..]) || reply[..2] != query[..2] {
        return Err("mismatched");
    }
    match reply[3] & 0xf {
        0 if reply[6..8] == [0, 0] => Err("empty"),
        0 => Ok(()),
        2 => Err("servfail"),
        3 => Err("nxdomain"),
        5 => Err("refused"),
        _ => Err("failed"),
    }
}
