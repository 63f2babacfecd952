//! Finds the hosts that a TCP client names in what it sends: a TLS server name, each HTTP request's host, and the
//! targets that it asks a proxy for.
//!
//! The kernel runs this on each packet. So it takes a byte at a time, has no loop, and starts from all zeroes.

mod host;
mod http;
mod socks;
mod tls;

pub use host::{Host, HostKind};
use http::Http;
use socks::Socks;
use tls::Tls;

const HTTPS_PORT: u16 = 443;
const HTTP_PORT: u16 = 80;
const SSH_BANNER: u32 = u32::from_be_bytes(*b"SSH-");

/// What let a connection through, which decides what the client must say on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Opener {
    /// Nothing more is read.
    #[default]
    Unchecked,
    /// An address entry. Any server name will do, but the peer may be a proxy.
    Address,
    /// Only a name. Other servers may share its address.
    Name,
    /// The peer is known to be a proxy, so only requests with a target pass.
    Proxy,
}

/// Where a host was named. The numbers are those of [`crate::records::Named::source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Source {
    Tls = 1,
    Http = 2,
    Socks = 3,
}

/// Why what a client sends can't be judged. The numbers are those of [`crate::records::Inet::problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Problem {
    NoName = 1,
    /// A server could read it in another way than this does.
    Malformed = 2,
    Http2 = 3,
    Quic = 4,
    /// The name is too far from the start of its message.
    LateName = 5,
    /// It is sent from pages that the client can still change.
    ZeroCopy = 6,
    /// What goes to a known proxy is encrypted, or is not a request that names a target.
    NoTarget = 7,
}

/// What a byte has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Step {
    More,
    /// [`Reader::host`] must be judged, and the result given to [`Reader::judged`].
    Host,
    /// [`Reader::problem`] says why the stream can't go on.
    Problem,
}

/// What a protocol's parser makes of a byte.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    More,
    /// The host is the server that the client expects.
    Server,
    /// The host is one that the client asks a proxy to fetch from.
    Target,
    /// A hello or a request is complete, and has named no host.
    Nameless,
    /// This is another protocol.
    Foreign,
    Malformed,
    Http2,
    /// An HTTP request has ended, and the next may follow.
    Next,
    /// An HTTP request has ended, after which the protocol may change.
    Upgrade,
    /// What follows is for the target, if the proxy agrees.
    Tunnel,
    /// No host can be named from here on.
    Done,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Protocol {
    #[default]
    Unknown,
    Tls,
    Http,
    Socks,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Reader {
    pub host: Host,
    http: Http,
    tls: Tls,
    socks: Socks,
    /// The first four bytes, and how many of them have come.
    first: u32,
    first_count: u8,
    opener: Opener,
    protocol: Protocol,
    /// The port of the server that the bytes are for, and that of the last target.
    port: u16,
    target_port: u16,
    /// What opened the last target.
    target_opener: Opener,
    /// The current request has named a target.
    has_target: bool,
    /// Each HTTP request's host must be allowed. This outlasts a request for a tunnel, which a server may have refused.
    checks_http: bool,
    /// Only another HTTP request may follow.
    expects_http: bool,
    pub in_tunnel: bool,
    /// Of [`Self::host`]: where it was named, whether a proxy is asked for it, and whether it must be allowed. If it
    /// need not be, it must only not be denied.
    pub source: u8,
    pub is_target: bool,
    pub must_be_allowed: bool,
    pub problem: u8,
}

impl Reader {
    /// Begins a connection to `port`, on a reader that is all zeroes.
    #[inline(always)]
    pub fn begin(&mut self, opener: Opener, port: u16) {
        (self.opener, self.port) = (opener, port);
        self.checks_http = opener != Opener::Address;
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.opener == Opener::Unchecked
    }

    #[inline(always)]
    pub fn stop(&mut self) {
        self.opener = Opener::Unchecked;
    }

    /// Whether all hosts so far have been named, and only encrypted records have followed.
    #[inline(always)]
    pub fn is_encrypted(&self) -> bool {
        self.protocol == Protocol::Tls && self.tls.is_past_hello()
    }

    /// Passes over bytes that name no host, `available` at most, and gives how many those are.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        match self.protocol {
            Protocol::Tls => self.tls.skip(available),
            Protocol::Http => self.http.skip(available),
            Protocol::Socks | Protocol::Unknown => 0,
        }
    }

    /// Whether the last bytes begin a message whose host is yet to be judged, so that they must not be sent yet.
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        match self.protocol {
            _ if self.is_done() => false,
            Protocol::Unknown => false,
            Protocol::Tls => self.opener != Opener::Address && self.tls.awaits_name(),
            Protocol::Socks => self.socks.is_in_request(),
            Protocol::Http if self.first == SSH_BANNER && self.opener != Opener::Proxy => false,
            Protocol::Http => self.http.awaits_host(self.checks_http, self.takes_no_other()),
        }
    }

    /// How many bytes of the pending message are still to come, if it says that.
    #[inline(always)]
    pub fn announced(&self) -> u32 {
        if self.protocol == Protocol::Tls { self.tls.announced() } else { 0 }
    }

    /// Whether a protocol that names no host is refused here.
    #[inline(always)]
    fn takes_no_other(&self) -> bool {
        self.opener == Opener::Proxy
            || self.opener == Opener::Name && self.port == HTTPS_PORT
            || self.checks_http && self.expects_http
    }

    #[inline(always)]
    pub fn read(&mut self, byte: u8) -> Step {
        if self.first_count < 4 {
            self.first_count += 1;
            self.first = self.first << 8 | u32::from(byte);
        }
        if self.protocol == Protocol::Unknown {
            self.protocol = match byte {
                4 | 5 => Protocol::Socks,
                tls::FIRST_RECORD..=tls::APPLICATION_DATA if self.opener == Opener::Proxy => {
                    return self.refuse(Problem::NoTarget);
                }
                tls::FIRST_RECORD..=tls::APPLICATION_DATA => Protocol::Tls,
                _ => Protocol::Http,
            };
        }
        let (source, token) = match self.protocol {
            Protocol::Tls => (Source::Tls, self.tls.read(byte, &mut self.host)),
            Protocol::Socks => (Source::Socks, self.socks.read(byte, &mut self.host)),
            _ => (Source::Http, self.http.read(byte, &mut self.host)),
        };
        self.source = source as u8;
        self.take(token, source)
    }

    #[inline(always)]
    fn take(&mut self, token: Token, source: Source) -> Step {
        let is_checked = match source {
            Source::Http => self.checks_http,
            _ => self.opener != Opener::Address,
        };
        let (is_proxy, is_https) = (self.opener == Opener::Proxy, self.port == HTTPS_PORT);
        match token {
            Token::Target => {
                (self.is_target, self.must_be_allowed, self.has_target) = (true, true, true);
                (self.target_port, self.checks_http) = (self.host.port, true);
                return Step::Host;
            }
            Token::Server => {
                // Some proxies take the Host header for the target.
                self.is_target = is_proxy || self.has_target;
                self.must_be_allowed = is_checked;
                self.host.port = match self.host.port {
                    _ if self.has_target => self.target_port,
                    _ if !is_proxy => self.port,
                    0 => HTTP_PORT,
                    written => written,
                };
                return Step::Host;
            }
            Token::Nameless if is_checked && (source == Source::Http || is_https) => {
                return self.refuse(Problem::NoName);
            }
            Token::Foreign if is_proxy => return self.refuse(Problem::NoTarget),
            Token::Foreign if self.first != SSH_BANNER && self.takes_no_other() => {
                return self.refuse(if self.expects_http {
                    Problem::Malformed
                } else {
                    Problem::NoName
                });
            }
            Token::Http2 if is_checked => return self.refuse(Problem::Http2),
            // No request for a proxy can follow a TLS record.
            Token::Malformed if is_checked || source != Source::Tls => {
                return self.refuse(Problem::Malformed);
            }
            Token::Foreign | Token::Http2 | Token::Malformed | Token::Done => self.stop(),
            Token::Next => (self.expects_http, self.has_target) = (true, false),
            Token::Upgrade => self.start_over(),
            Token::Tunnel => self.enter_tunnel(),
            Token::More | Token::Nameless => {}
        }
        Step::More
    }

    /// Takes the verdict on [`Self::host`]: what allowed it.
    #[inline(always)]
    pub fn judged(&mut self, opener: Opener) {
        self.target_opener = opener;
        if self.protocol == Protocol::Socks {
            self.enter_tunnel();
        } else if self.protocol == Protocol::Tls && self.opener == Opener::Address {
            self.stop();
        }
    }

    #[inline(always)]
    fn enter_tunnel(&mut self) {
        (self.opener, self.port, self.in_tunnel) = (self.target_opener, self.target_port, true);
        self.start_over();
    }

    #[inline(always)]
    fn start_over(&mut self) {
        self.protocol = Protocol::Unknown;
        (self.first, self.first_count) = (0, 0);
        (self.expects_http, self.has_target) = (false, false);
        self.socks = Socks::default();
    }

    #[inline(always)]
    pub fn refuse(&mut self, problem: Problem) -> Step {
        self.problem = problem as u8;
        Step::Problem
    }
}

/// A server ignores a shorter datagram that would open a QUIC connection.
pub const MIN_QUIC_BYTES: u32 = 1200;

/// Whether a datagram that starts with these bytes opens a QUIC connection, in any version that servers take.
#[inline(always)]
pub fn opens_quic(first: u8, version: u32) -> bool {
    const VERSION_2: u32 = 0x6b33_43cf;
    // The drafts, Meta's and Google's.
    let is_early =
        version >> 8 == 0x00ff_0000 || version >> 8 == 0x00fa_ceb0 || version >> 16 == 0x5130;
    first & 0x80 != 0 && (matches!(version, 1 | VERSION_2) || is_early)
}
