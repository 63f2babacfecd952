//! The server name in a TLS client's hello, however that is cut into records.

use super::{Host, Token};

/// The types of records.
pub const FIRST_RECORD: u8 = CHANGE_CIPHER_SPEC;
const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

const RECORD_HEADER: u8 = 5;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u32 = 0;
/// A hello's version and random bytes.
const FIXED_BYTES: u32 = 34;
/// A server can ask for a second hello, and passes over early data until that comes. None passes over this much.
const MAX_EARLY_BYTES: u32 = 64 << 10;
/// TLS 1.2 encrypts its `Finished` to at most this, which may then look like the start of a hello. A second hello
/// does not fit in it.
const MAX_FINISHED_BYTES: u32 = 96;

/// The field of the handshake that is being read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Field {
    #[default]
    MessageType,
    MessageLength,
    SessionLength,
    CiphersLength,
    CompressionsLength,
    ExtensionsLength,
    ExtensionType,
    ExtensionLength,
    NameExtensionLength,
    NameListLength,
    NameType,
    NameLength,
    Name,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Tls {
    record_left: u32,
    /// The bytes of the other records since the first hello.
    early_bytes: u32,
    hello_left: u32,
    /// How many bytes of the hello come before the next field.
    skipped: u32,
    /// The field so far, and how many of its bytes are to come.
    value: u32,
    missing: u32,
    /// What is left of the server name extension.
    extension_left: u32,
    field: Field,
    /// How many bytes of a record's header have been read.
    header: u8,
    record_type: u8,
    /// The first six bytes were those of TLS.
    is_confirmed: bool,
    has_name: bool,
    progress: Progress,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Progress {
    #[default]
    FirstHello,
    PastHello,
    /// A record has been taken for TLS 1.2's `Finished`, after which no handshake may come.
    Finished,
}

impl Tls {
    #[inline(always)]
    pub fn is_past_hello(&self) -> bool {
        self.progress != Progress::FirstHello && self.field == Field::MessageType
    }

    #[inline(always)]
    pub fn awaits_name(&self) -> bool {
        !self.is_past_hello() && !self.has_name
    }

    #[inline(always)]
    pub fn announced(&self) -> u32 {
        self.hello_left
    }

    /// The last byte of a hello is left to [`Self::read`], which tells of its end.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        if self.header < RECORD_HEADER || !self.is_confirmed {
            return 0;
        }
        let mut count = available.min(self.record_left);
        if self.record_type == HANDSHAKE {
            count = count.min(self.skipped).min(self.hello_left.saturating_sub(1));
            (self.skipped, self.hello_left) = (self.skipped - count, self.hello_left - count);
        }
        self.consume(count);
        count
    }

    #[inline(always)]
    fn consume(&mut self, count: u32) {
        self.record_left -= count;
        if self.record_left == 0 {
            self.header = 0;
        }
    }

    #[inline(always)]
    pub fn read(&mut self, byte: u8, host: &mut Host) -> Token {
        if self.header < RECORD_HEADER {
            return self.read_header(byte);
        }
        if !self.is_confirmed {
            // Servers pass over a few empty records and warnings before a hello.
            let is_record =
                self.record_left == 0 && matches!(byte, FIRST_RECORD..=APPLICATION_DATA);
            match (byte == CLIENT_HELLO, self.record_type) {
                (true, HANDSHAKE) if self.record_left > 0 => self.is_confirmed = true,
                (false, _) if !is_record => return Token::Foreign,
                _ => return Token::Malformed,
            }
        }
        let record_left = self.record_left;
        self.consume(1);
        match self.field {
            _ if self.record_type != HANDSHAKE => Token::More,
            Field::MessageType => self.begin_message(byte, record_left),
            _ => self.read_hello(byte, host),
        }
    }

    #[inline(always)]
    fn read_header(&mut self, byte: u8) -> Token {
        self.header += 1;
        match self.header {
            1 => self.record_type = byte,
            2 if !self.is_confirmed && byte >= 0x10 => return Token::Foreign,
            4 => self.record_left = u32::from(byte) << 8,
            RECORD_HEADER => self.record_left |= u32::from(byte),
            _ => {}
        }
        if !self.is_confirmed {
            return Token::More;
        }
        if self.record_type == HANDSHAKE {
            if self.progress == Progress::Finished {
                return Token::Malformed;
            }
        } else if !self.is_past_hello() {
            return Token::Malformed;
        } else if !matches!(self.record_type, FIRST_RECORD..=APPLICATION_DATA)
            || self.early_bytes > MAX_EARLY_BYTES
        {
            return Token::Done;
        } else if self.header == RECORD_HEADER {
            self.early_bytes += self.record_left + u32::from(RECORD_HEADER);
        }
        if self.header == RECORD_HEADER {
            self.consume(0);
        }
        Token::More
    }

    #[inline(always)]
    fn begin_message(&mut self, kind: u8, record_left: u32) -> Token {
        // A server that waits for a second hello takes no other message.
        if kind != CLIENT_HELLO {
            return Token::Done;
        }
        if self.early_bytes > 0 && record_left <= MAX_FINISHED_BYTES {
            (self.progress, self.record_type) = (Progress::Finished, APPLICATION_DATA);
        } else {
            self.has_name = false;
            self.expect(Field::MessageLength, 3);
        }
        Token::More
    }

    #[inline(always)]
    fn expect(&mut self, field: Field, bytes: u32) {
        (self.field, self.missing, self.value) = (field, bytes, 0);
    }

    #[inline(always)]
    fn read_hello(&mut self, byte: u8, host: &mut Host) -> Token {
        self.hello_left = self.hello_left.saturating_sub(1);
        let mut token = Token::More;
        if self.skipped > 0 {
            self.skipped -= 1;
        } else {
            self.value = self.value << 8 | u32::from(byte);
            self.missing = self.missing.saturating_sub(1);
            if self.field == Field::Name {
                host.push(byte);
            }
            if self.missing == 0 {
                token = self.end_field(host);
            }
        }
        if self.hello_left > 0 || self.field == Field::MessageLength || token == Token::Malformed {
            return token;
        }
        let may_end = matches!(self.field, Field::ExtensionType | Field::ExtensionsLength);
        if !may_end || self.skipped > 0 || self.missing != 2 {
            return Token::Malformed;
        }
        (self.field, self.progress) = (Field::MessageType, Progress::PastHello);
        if self.has_name { token } else { Token::Nameless }
    }

    #[inline(always)]
    fn end_field(&mut self, host: &mut Host) -> Token {
        let value = self.value;
        let (is_fine, skipped, next, bytes) = match self.field {
            Field::MessageType | Field::MessageLength => {
                self.hello_left = value;
                (true, FIXED_BYTES, Field::SessionLength, 1)
            }
            Field::SessionLength => (true, value, Field::CiphersLength, 2),
            Field::CiphersLength => (true, value, Field::CompressionsLength, 1),
            Field::CompressionsLength => (true, value, Field::ExtensionsLength, 2),
            Field::ExtensionsLength => (value == self.hello_left, 0, Field::ExtensionType, 2),
            Field::ExtensionType if value == SERVER_NAME => {
                (!self.has_name, 0, Field::NameExtensionLength, 2)
            }
            Field::ExtensionType => (true, 0, Field::ExtensionLength, 2),
            Field::ExtensionLength => (true, value, Field::ExtensionType, 2),
            Field::NameExtensionLength => {
                self.extension_left = value;
                (value <= self.hello_left, 0, Field::NameListLength, 2)
            }
            Field::NameListLength => (value + 2 == self.extension_left, 0, Field::NameType, 1),
            Field::NameType => (value == 0, 0, Field::NameLength, 2),
            // So the list holds one name, and no more.
            Field::NameLength => {
                host.clear();
                (value > 0 && value + 5 == self.extension_left, 0, Field::Name, value)
            }
            Field::Name => {
                host.end_bare();
                self.has_name = true;
                self.expect(Field::ExtensionType, 2);
                return Token::Server;
            }
        };
        self.skipped = skipped;
        self.expect(next, bytes);
        if is_fine { Token::More } else { Token::Malformed }
    }
}
