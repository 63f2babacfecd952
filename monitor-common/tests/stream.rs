//! The reader of what TCP clients send, as the kernel drives it.
#![cfg(test)]

use std::net::Ipv6Addr;

use monitor_common::stream::{HostKind, Opener, Problem, Reader, Step};

/// Each host that is named, and last any problem, when the bytes come in packets of `size`.
fn read(opener: Opener, port: u16, bytes: &[u8], size: usize) -> Vec<String> {
    let (mut reader, mut found) = (Reader::default(), Vec::new());
    reader.begin(opener, port);
    for mut packet in bytes.chunks(size) {
        while !reader.is_done() {
            packet = &packet[reader.skip(packet.len().try_into().unwrap()) as usize..];
            let Some(byte) = packet.split_off_first() else { break };
            match reader.read(*byte) {
                Step::More => {}
                Step::Problem => return [found, vec![problem(reader.problem)]].concat(),
                Step::Host => {
                    found.push(host(&reader));
                    reader.judged(Opener::Name);
                }
            }
        }
    }
    found
}

fn problem(number: u8) -> String {
    let all = [Problem::NoName, Problem::Malformed, Problem::Http2, Problem::NoTarget];
    format!("{:?}", all.iter().find(|it| **it as u8 == number).unwrap())
}

fn host(reader: &Reader) -> String {
    let host = &reader.host;
    let octets: [u8; 16] = bytemuck::cast(host.address());
    match host.kind {
        HostKind::Odd => "odd".into(),
        HostKind::Name => format!("{} {}", host.text[..host.len.into()].escape_ascii(), host.port),
        HostKind::Address => format!("[{}] {}", Ipv6Addr::from(octets).to_canonical(), host.port),
    }
}

const REQUESTS: &[(&str, &[&str])] = &[
    ("GET / HTTP/1.1\r\nhOsT:\t A.example. \r\n\r\n", &["a.example 80"]),
    (
        "\r\n\r\nbrew  /  HTTP/1.1\nHost: a:81\n\nGET / HTTP/1.1\r\nHost: b\r\n\r\n",
        &["a 80", "b 80"],
    ),
    ("GET / HTTP/1.1\r\nX-Host: b\r\nHost: a\r\n\r\n", &["a 80"]),
    ("GET https://b/x HTTP/1.1\r\nHost: a\r\n\r\n", &["b 443", "a 443"]),
    (
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nabcGET / HTTP/1.1\r\nHost: b\r\n",
        &["a 80", "b 80"],
    ),
    (
        "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nA;x\r\nHost: c\r\n!\r\n0\r\nHost: d\r\n\r\n\
         GET / HTTP/1.1\r\nHost: b\r\n",
        &["a 80", "b 80"],
    ),
    // The server may have refused the upgrade.
    (
        "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\nGET / HTTP/1.1\r\nHost: b\r\n",
        &["a 80", "b 80"],
    ),
    ("GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\n\u{81}frame", &["a 80"]),
    ("GET / HTTP/1.1\r\nHost: a\r\n\r\n\0", &["a 80", "Malformed"]),
    ("GET / HTTP/1.1\r\nHost: a\r\n b\r\n\r\n", &["a 80", "Malformed"]),
    ("GET / HTTP/1.1\r\nHost : b\r\n", &["Malformed"]),
    ("GET / HTTP/1.1\r\nHost: a b\r\n", &["Malformed"]),
    ("GET / HTTP/1.1\r\nX: y\nHost: b\r\n", &["Malformed"]),
    ("GET / HTTP/1.1\r\nX: y\rHost: b\r\n", &["Malformed"]),
    ("PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1\r\n", &["Malformed"]),
    ("PUT / HTTP/1.1\r\nContent-Length: +1\r\n", &["Malformed"]),
    ("PUT / HTTP/1.1\r\nTransfer-Encoding: xchunked\r\n", &["Malformed"]),
    ("PUT / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n", &["Malformed"]),
    ("GET /\r\n", &["NoName"]),
    ("PRI * HTTP/2.0\r\n", &["Http2"]),
    ("CONNECT {\"verbose\":false}\r\nPING\r\n", &[]),
    ("USER me\r\nGET / HTTP/1.1\r\n", &[]),
];

#[test]
fn requests_name_the_same_hosts_in_packets_of_any_size() {
    for (text, expected) in REQUESTS {
        for size in [1, 2, 7, 1500] {
            assert_eq!(
                read(Opener::Name, 80, text.as_bytes(), size),
                *expected,
                "{text:?} by {size}"
            );
        }
    }
}

#[test]
fn a_target_is_a_name_or_an_address_only_as_every_proxy_would_take_it() {
    for (target, expected) in [
        ("a-b_c.example:8", "a-b_c.example 8"),
        ("a.example", "a.example 443"),
        ("192.0.2.1:22", "[192.0.2.1] 22"),
        ("[::ffff:c000:201]:22", "[192.0.2.1] 22"),
        ("[2001:DB8::1:2]:22", "[2001:db8::1:2] 22"),
        ("[1:2:3:4:5:6:7:8]:22", "[1:2:3:4:5:6:7:8] 22"),
        // No entry has such a name, so these are denied.
        ("192.0.2.01:22", "192.0.2.01 22"),
        ("3221225985:22", "3221225985 22"),
        ("a..example:22", "odd"),
        ("a@b:22", "odd"),
        ("a%2eb:22", "odd"),
        ("a:65558", "odd"),
        ("a:0", "odd"),
        ("[1::2::3]:22", "odd"),
        ("[::1%lo]:22", "odd"),
    ] {
        let request = format!("CONNECT {target} HTTP/1.1\r\n\r\n");
        assert_eq!(read(Opener::Address, 3128, request.as_bytes(), 1500), [expected], "{target}");
    }
}

#[test]
fn mutated_streams_never_overflow_and_do_not_depend_on_their_packets() {
    let hello = b"\x16\x03\x01\0\x39\x01\0\0\x35\x03\x03abcdefghijklmnopqrstuvwxyz012345\0\0\x02\x13\x01\x01\0\0\x0a\0\0\0\x06\0\x04\0\0\x01a";
    assert_eq!(read(Opener::Name, 443, hello, 1500), ["a 443"]);
    let mut seeds: Vec<Vec<u8>> = REQUESTS.iter().map(|(text, _)| text.as_bytes().into()).collect();
    let tunnels: [&[u8]; 3] = [
        &hello[..],
        b"\x05\x01\0\x05\x01\0\x03\x01a\x01\xbb",
        b"CONNECT [::1]:443 HTTP/1.1\r\n\r\n",
    ];
    seeds.extend(tunnels.iter().cycle().take(21).map(|it| [*it, hello].concat()));
    let mut state = 1_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        usize::try_from(state >> 33).unwrap() % limit
    };
    for _ in 0..20_000 {
        let mut bytes = seeds[below(seeds.len())].clone();
        for _ in 0..below(4) {
            let at = below(bytes.len());
            bytes[at] = [0, 1, 0xff, b'\n', below(256).try_into().unwrap()][below(5)];
        }
        let opener = [Opener::Name, Opener::Address, Opener::Proxy][below(3)];
        let whole = read(opener, 443, &bytes, 1500);
        assert_eq!(read(opener, 443, &bytes, 1 + below(9)), whole, "{}", bytes.escape_ascii());
    }
}
