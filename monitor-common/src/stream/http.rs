//! The hosts that HTTP/1 requests name, and where each request ends.
//!
//! Whatever some server could take for a request counts as one. A request whose end two servers could see in different
//! places is malformed, since its body could then hide another.

use super::{HTTP_PORT, HTTPS_PORT, Host, Token, host::hex_digit};

/// No server reads a longer first line, so it is another protocol's.
const MAX_LINE_BYTES: u32 = 2 << 20;

/// Up to eight bytes as a number, with the last in the lowest place.
const fn packed(text: &[u8]) -> u64 {
    let (mut word, mut at) = (0, 0);
    while at < text.len() {
        word = word << 8 | text[at] as u64;
        at += 1;
    }
    word
}

const CONNECT: u64 = packed(b"connect");
const PRI: u64 = packed(b"pri");
const HTTP: u64 = packed(b"http");
const HTTPS: u64 = packed(b"https");
const WS: u64 = packed(b"ws");
const WSS: u64 = packed(b"wss");
const FTP: u64 = packed(b"ftp");
const VERSION: u64 = packed(b" http/");
const VERSION_1_1: u64 = packed(b"http/1.1");
const CHUNKED: u64 = packed(b"chunked");
const HOST: u64 = packed(b"host");
const UPGRADE: u64 = packed(b"upgrade");
const CONTENT_LENGTH: [u64; 2] = [packed(b"conten"), packed(b"t-length")];
const TRANSFER_ENCODING: [u64; 3] = [packed(b"t"), packed(b"ransfer-"), packed(b"encoding")];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Part {
    #[default]
    BeforeRequest,
    Method,
    BeforeTarget,
    Scheme,
    Authority,
    RestOfLine,
    HeaderName,
    HeaderValue,
    ChunkSize,
    ChunkExtension,
    ChunkEnd,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Header {
    #[default]
    Other,
    Host,
    ContentLength,
    TransferEncoding,
}

/// Facts of the request that is being read.
mod fact {
    /// The method is, so far, one of the usual ones in capitals.
    pub const USUAL_METHOD: u16 = 1;
    pub const CONNECT: u16 = 1 << 1;
    pub const HTTP2: u16 = 1 << 2;
    /// The target is a path or `*`.
    pub const PATH: u16 = 1 << 3;
    pub const TARGET: u16 = 1 << 4;
    pub const VERSION: u16 = 1 << 5;
    pub const VERSION_1_1: u16 = 1 << 6;
    /// Its lines end in LF alone.
    pub const BARE_LF: u16 = 1 << 7;
    pub const HOST: u16 = 1 << 8;
    pub const LENGTH: u16 = 1 << 9;
    pub const CHUNKED: u16 = 1 << 10;
    pub const UPGRADE: u16 = 1 << 11;
    /// The headers are those after the last chunk.
    pub const TRAILER: u16 = 1 << 12;
    /// White space has followed the header's value.
    pub const VALUE_ENDED: u16 = 1 << 13;
    /// The last byte was a CR.
    pub const CR: u16 = 1 << 14;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Http {
    /// The last 24 bytes of the word that is being read, in lower case, and how many bytes it has.
    word: [u64; 3],
    /// The Content-Length, or a chunk's size.
    size: u64,
    /// How many bytes of a body come next.
    skipped: u64,
    len: u32,
    facts: u16,
    usual_port: u16,
    part: Part,
    header: Header,
}

#[inline(always)]
fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~')
}

/// What lenient servers take for a space in a request line.
#[inline(always)]
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x0b..=0x0d | 0x1c..=0x1f | 0x85 | 0xa0)
}

impl Http {
    #[inline(always)]
    fn has(&self, facts: u16) -> bool {
        self.facts & facts != 0
    }

    #[inline(always)]
    fn set(&mut self, fact: u16, holds: bool) {
        self.facts = self.facts & !fact | (fact * u16::from(holds));
    }

    #[inline(always)]
    fn begin(&mut self, part: Part) {
        (self.part, self.word, self.len) = (part, [0; 3], 0);
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        let [high, middle, low] = self.word;
        let byte = u64::from(byte.to_ascii_lowercase());
        self.word = [high << 8 | middle >> 56, middle << 8 | low >> 56, low << 8 | byte];
        self.len = self.len.saturating_add(1);
    }

    /// The word, if it has at most eight bytes.
    #[inline(always)]
    fn short_word(&self) -> u64 {
        if self.len <= 8 { self.word[2] } else { 0 }
    }

    /// Whether a request has begun whose host may yet be refused. Text that may be another protocol's does not count
    /// unless `is_expected`, since its sender may wait for an answer.
    #[inline(always)]
    pub fn awaits_host(&self, checks_header: bool, is_expected: bool) -> bool {
        let is_request = is_expected || self.has(fact::USUAL_METHOD | fact::VERSION);
        match self.part {
            Part::BeforeRequest => false,
            Part::Authority => true,
            _ if self.has(fact::TARGET | fact::HOST) => false,
            Part::Method | Part::BeforeTarget | Part::Scheme => is_request,
            _ => is_request && checks_header,
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        let count = u32::try_from(self.skipped).map_or(available, |left| left.min(available));
        self.skipped -= u64::from(count);
        count
    }

    #[inline(always)]
    pub fn read(&mut self, byte: u8, host: &mut Host) -> Token {
        let follows_cr = self.has(fact::CR);
        if self.part == Part::BeforeRequest {
            if byte == b'\n' || is_space(byte) {
                return Token::More;
            }
            (self.facts, self.size) = (fact::USUAL_METHOD, 0);
            self.begin(Part::Method);
        }
        self.set(fact::CR, byte == b'\r');
        if self.part as u8 <= Part::RestOfLine as u8 {
            return self.read_first_line(byte, follows_cr, host);
        }
        match byte {
            b'\n' if follows_cr != self.has(fact::BARE_LF) => self.end_line(host),
            b'\r' if !follows_cr => Token::More,
            b'\n' => Token::Malformed,
            _ if follows_cr => Token::Malformed,
            _ if self.part == Part::HeaderName => self.read_name(byte, host),
            _ if self.part == Part::HeaderValue => self.read_value(byte, host),
            _ => self.read_chunk_line(byte),
        }
    }

    #[inline(always)]
    fn is_usual_method(&self) -> bool {
        let starts = |method: u64, len: u32| {
            self.len <= len && method >> (8 * (len.wrapping_sub(self.len) & 7)) == self.word[2]
        };
        starts(const { packed(b"get") }, 3)
            | starts(const { packed(b"put") }, 3)
            | starts(PRI, 3)
            | starts(const { packed(b"post") }, 4)
            | starts(const { packed(b"head") }, 4)
            | starts(const { packed(b"patch") }, 5)
            | starts(const { packed(b"delete") }, 6)
            | starts(const { packed(b"options") }, 7)
            | starts(CONNECT, 7)
    }

    #[inline(always)]
    fn read_first_line(&mut self, byte: u8, follows_cr: bool, host: &mut Host) -> Token {
        let (is_end, is_space) = (byte == b'\n', is_space(byte));
        if self.part == Part::BeforeTarget && !is_end && !is_space {
            host.clear();
            self.set(fact::PATH, matches!(byte, b'/' | b'*'));
            self.usual_port = HTTPS_PORT;
            self.begin(match byte {
                // NATS has a CONNECT too.
                b'/' | b'*' | b'{' => Part::RestOfLine,
                _ if self.has(fact::CONNECT) => Part::Authority,
                _ => Part::Scheme,
            });
        }
        match self.part {
            // A target at the end of the line has no version after it. Some proxies take that.
            Part::Authority if is_end => return Token::Malformed,
            _ if is_end => return self.end_first_line(follows_cr),
            Part::Method if is_space => {
                self.set(fact::CONNECT, self.short_word() == CONNECT);
                self.set(fact::HTTP2, self.short_word() == PRI);
                self.begin(Part::BeforeTarget);
            }
            Part::Method if is_token(byte) => {
                self.push(byte);
                let is_usual = self.has(fact::USUAL_METHOD) && byte.is_ascii_uppercase();
                self.set(fact::USUAL_METHOD, is_usual && self.is_usual_method());
            }
            Part::Method => return Token::Foreign,
            Part::Scheme if !is_space => self.read_scheme(byte),
            Part::Authority if is_space || byte == b'/' || byte == b'?' => {
                host.end(self.usual_port);
                self.facts |= fact::TARGET;
                self.begin(Part::RestOfLine);
                self.push(if is_space { b' ' } else { byte });
                return Token::Target;
            }
            Part::Authority => host.push(byte),
            Part::Scheme | Part::RestOfLine => {
                self.part = Part::RestOfLine;
                if byte == b'\r' {
                    self.set(fact::VERSION_1_1, self.word[2] == VERSION_1_1);
                }
                self.push(if is_space { b' ' } else { byte });
                if self.word[2] & 0xffff_ffff_ffff == VERSION {
                    self.facts |= fact::VERSION;
                }
            }
            _ => {}
        }
        if self.len > MAX_LINE_BYTES { Token::Foreign } else { Token::More }
    }

    #[inline(always)]
    fn read_scheme(&mut self, byte: u8) {
        self.push(byte);
        if self.word[2] & 0xff_ffff == const { packed(b"://") } {
            self.usual_port = match self.short_word() >> 24 {
                HTTP | WS => HTTP_PORT,
                HTTPS | WSS => HTTPS_PORT,
                FTP => 21,
                _ => 0,
            };
            self.begin(Part::Authority);
        }
    }

    #[inline(always)]
    fn end_first_line(&mut self, follows_cr: bool) -> Token {
        if !self.has(fact::VERSION) {
            // HTTP/0.9 has no version, and no headers.
            let is_request = self.has(fact::USUAL_METHOD) && self.has(fact::PATH);
            self.part = Part::BeforeRequest;
            return if is_request { Token::Nameless } else { Token::Foreign };
        }
        if self.has(fact::HTTP2) {
            return Token::Http2;
        }
        if !follows_cr {
            self.facts |= fact::BARE_LF;
            self.set(fact::VERSION_1_1, self.word[2] == VERSION_1_1);
        }
        self.begin(Part::HeaderName);
        if self.has(fact::PATH | fact::TARGET) { Token::More } else { Token::Malformed }
    }

    #[inline(always)]
    fn read_name(&mut self, byte: u8, host: &mut Host) -> Token {
        if byte != b':' {
            self.push(byte);
            return if is_token(byte) { Token::More } else { Token::Malformed };
        }
        let [high, middle, low] = self.word;
        let [t, ransfer, encoding] = TRANSFER_ENCODING;
        let [conten, t_length] = CONTENT_LENGTH;
        self.header = match self.len {
            _ if self.has(fact::TRAILER) => Header::Other,
            // A proxy ignores the Host of a tunnel's request.
            4 if low == HOST && !(self.has(fact::CONNECT) && self.has(fact::TARGET)) => {
                Header::Host
            }
            14 if (middle, low) == (conten, t_length) => Header::ContentLength,
            17 if (high, middle, low) == (t, ransfer, encoding) => Header::TransferEncoding,
            _ => Header::Other,
        };
        if self.short_word() == UPGRADE {
            self.facts |= fact::UPGRADE;
        }
        self.facts &= !fact::VALUE_ENDED;
        self.begin(Part::HeaderValue);
        match self.header {
            Header::Host if self.has(fact::HOST) => return Token::Malformed,
            Header::Host => host.clear(),
            Header::Other => {}
            _ if self.has(fact::LENGTH | fact::CHUNKED) => return Token::Malformed,
            _ => {}
        }
        Token::More
    }

    #[inline(always)]
    fn read_value(&mut self, byte: u8, host: &mut Host) -> Token {
        if self.header == Header::Other {
            return Token::More;
        }
        if matches!(byte, b' ' | b'\t') {
            self.set(fact::VALUE_ENDED, self.len > 0);
            return Token::More;
        }
        self.push(byte);
        match self.header {
            _ if self.has(fact::VALUE_ENDED) => return Token::Malformed,
            Header::Host => host.push(byte),
            Header::ContentLength if byte.is_ascii_digit() && self.len <= 18 => {
                self.size = self.size * 10 + u64::from(byte - b'0');
            }
            Header::ContentLength => return Token::Malformed,
            _ => {}
        }
        Token::More
    }

    #[inline(always)]
    fn read_chunk_line(&mut self, byte: u8) -> Token {
        match (self.part, hex_digit(byte)) {
            (Part::ChunkSize, Some(digit)) if self.len < 15 => {
                (self.size, self.len) = (self.size << 4 | u64::from(digit), self.len + 1);
            }
            (Part::ChunkSize, None) if byte == b';' => self.part = Part::ChunkExtension,
            (Part::ChunkExtension, _) => {}
            _ => return Token::Malformed,
        }
        Token::More
    }

    #[inline(always)]
    fn end_line(&mut self, host: &mut Host) -> Token {
        let (part, len, word) = (self.part, self.len, self.short_word());
        self.begin(Part::HeaderName);
        match (part, self.header) {
            (Part::HeaderName, _) if len == 0 => return self.end_headers(),
            (Part::HeaderValue, Header::Other) => {}
            (Part::HeaderValue, Header::Host) => {
                host.end(0);
                self.facts |= fact::HOST;
                return Token::Server;
            }
            (Part::HeaderValue, Header::ContentLength) if len > 0 => self.facts |= fact::LENGTH,
            (Part::HeaderValue, Header::TransferEncoding)
                if word == CHUNKED && self.has(fact::VERSION_1_1) =>
            {
                self.facts |= fact::CHUNKED;
            }
            (Part::ChunkSize | Part::ChunkExtension, _) if len > 0 && self.size == 0 => {
                self.facts |= fact::TRAILER;
            }
            (Part::ChunkSize | Part::ChunkExtension, _) if len > 0 => {
                (self.skipped, self.size, self.part) = (self.size, 0, Part::ChunkEnd);
            }
            (Part::ChunkEnd, _) => self.part = Part::ChunkSize,
            _ => return Token::Malformed,
        }
        Token::More
    }

    #[inline(always)]
    fn end_headers(&mut self) -> Token {
        let has_body = self.has(fact::CHUNKED) || self.size > 0;
        if self.has(fact::CHUNKED) && !self.has(fact::TRAILER) {
            self.part = Part::ChunkSize;
        } else {
            (self.skipped, self.part) = (self.size, Part::BeforeRequest);
        }
        match () {
            () if self.has(fact::CONNECT) && has_body => Token::Malformed,
            () if self.has(fact::CONNECT) && self.has(fact::TARGET) => Token::Tunnel,
            () if !self.has(fact::HOST | fact::TARGET) => Token::Nameless,
            () if self.part == Part::ChunkSize => Token::More,
            () if self.has(fact::UPGRADE | fact::CONNECT) && !has_body => Token::Upgrade,
            () => Token::Next,
        }
    }
}
