//! The target of a SOCKS 5, 4 or 4a client.

use super::{Host, Token};

const CONNECT: u8 = 1;
/// The version of the exchange of a user name and a password.
const PASSWORD_AUTH: u8 = 1;

/// The field that is being read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Field {
    #[default]
    Version,
    MethodCount,
    /// The first byte of the message after the greeting, or after the password.
    Message,
    UserLength,
    PasswordLength,
    Command,
    AddressType,
    NameLength,
    Name,
    Ipv4,
    Ipv6,
    Port,
    V4Command,
    V4Port,
    V4Address,
    V4User,
    V4Name,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Socks {
    /// The last four bytes.
    recent: u32,
    port: u16,
    /// How many bytes come before the next field, and how many of that field are to come.
    skipped: u8,
    missing: u8,
    field: Field,
    /// A SOCKS 4a client gives a name after its user.
    has_name: bool,
}

impl Socks {
    #[inline(always)]
    pub fn is_in_request(&self) -> bool {
        self.field as u8 >= Field::Command as u8
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a port is the last two bytes")]
    pub fn read(&mut self, byte: u8, host: &mut Host) -> Token {
        if self.skipped > 0 {
            self.skipped -= 1;
            return Token::More;
        }
        self.recent = self.recent << 8 | u32::from(byte);
        match self.field {
            Field::Version => host.clear(),
            Field::Name => host.push(byte),
            Field::V4Name if byte != 0 => host.push(byte),
            Field::Ipv4 | Field::Ipv6 | Field::V4Address => host.push_octet(byte),
            _ => {}
        }
        if self.missing > 1 {
            self.missing -= 1;
            return Token::More;
        }
        (self.skipped, self.field, self.missing) = match (self.field, byte) {
            (Field::Version, 5) => (0, Field::MethodCount, 1),
            (Field::Version, _) => (0, Field::V4Command, 1),
            (Field::MethodCount, 1..) | (Field::PasswordLength, _) => (byte, Field::Message, 1),
            (Field::Message, PASSWORD_AUTH) => (0, Field::UserLength, 1),
            (Field::UserLength, _) => (byte, Field::PasswordLength, 1),
            (Field::Message, 5) => (0, Field::Command, 1),
            (Field::Command, CONNECT) => (1, Field::AddressType, 1),
            (Field::AddressType, 1) => (0, Field::Ipv4, 4),
            (Field::AddressType, 3) => (0, Field::NameLength, 1),
            (Field::AddressType, 4) => (0, Field::Ipv6, 16),
            (Field::NameLength, 1..) => (0, Field::Name, byte),
            // Through `BIND` and `UDP ASSOCIATE` a client reaches peers that it does not name here.
            (Field::Command | Field::AddressType | Field::NameLength, _) => {
                return Token::Malformed;
            }
            (Field::Name, _) => {
                host.end_bare();
                (0, Field::Port, 2)
            }
            (Field::Ipv4, _) => {
                host.map_ipv4();
                (0, Field::Port, 2)
            }
            (Field::Ipv6, _) => (0, Field::Port, 2),
            (Field::Port, _) => {
                host.port = self.recent as u16;
                return Token::Target;
            }
            (Field::V4Command, 1 | 2) => (0, Field::V4Port, 2),
            // Protocols that start with a little-endian length have 0 or 1 here.
            (Field::V4Port, _) if self.recent as u16 > 1 => {
                if (self.recent >> 16) as u8 != CONNECT {
                    return Token::Malformed;
                }
                self.port = self.recent as u16;
                (0, Field::V4Address, 4)
            }
            (Field::V4Address, _) => {
                host.map_ipv4();
                self.has_name = matches!(self.recent, 1..=255);
                (0, Field::V4User, 1)
            }
            (Field::V4User, 0) if self.has_name => {
                host.clear();
                (0, Field::V4Name, 1)
            }
            (Field::V4User | Field::V4Name, 0) => {
                if self.has_name {
                    host.end_bare();
                }
                host.port = self.port;
                return Token::Target;
            }
            (Field::V4User | Field::V4Name, _) => return Token::More,
            _ => return Token::Foreign,
        };
        Token::More
    }
}
