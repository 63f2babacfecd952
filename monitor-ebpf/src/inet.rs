//! IP addresses, with IPv4 mapped into IPv6 so that both spellings of one address get one verdict.

use crate::kernel::get;

pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const ECONNREFUSED: i32 = 111;
pub const ICMP: u16 = 1;
pub const ICMP6: u16 = 58;
pub const MPTCP: u16 = 262;
pub const TCP: u16 = 6;
pub const UDP: u16 = 17;

const MAPPED: u32 = 0xffff_u32.to_be();

/// Words in network byte order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Address(pub [u32; 4]);

impl Address {
    #[inline(always)]
    pub fn from_v4(word: u32) -> Self {
        Self([0, 0, MAPPED, word])
    }

    /// The address that a socket is bound to.
    #[inline(always)]
    pub fn of_socket(sock: u64) -> Self {
        if get!(sock, sock_family as u16) == AF_INET {
            Self::from_v4(get!(sock, sock_addr4 as u32))
        } else {
            Self(get!(sock, sock_addr6 as [u32; 4]))
        }
    }

    #[inline(always)]
    pub fn of_peer(sock: u64) -> Self {
        if get!(sock, sock_family as u16) == AF_INET {
            Self::from_v4(get!(sock, sock_peer4 as u32))
        } else {
            Self(get!(sock, sock_peer6 as [u32; 4]))
        }
    }

    #[inline(always)]
    pub fn is_v4(&self) -> bool {
        self.0[0] | self.0[1] | (self.0[2] ^ MAPPED) == 0
    }

    #[inline(always)]
    pub fn is_unspecified(&self) -> bool {
        self.0[0] | self.0[1] | self.0[3] == 0 && (self.0[2] == 0 || self.0[2] == MAPPED)
    }

    #[inline(always)]
    pub fn is_loopback(&self) -> bool {
        if self.is_v4() {
            self.0[3].to_ne_bytes()[0] == 127
        } else {
            self.0[0] | self.0[1] | self.0[2] | (self.0[3] ^ 1u32.to_be()) == 0
        }
    }

    #[inline(always)]
    pub fn same(&self, other: &[u32; 4]) -> bool {
        (0..4).all(|word| self.0[word] == other[word])
    }

    /// The loopback address of the same family.
    #[inline(always)]
    pub fn loopback(&self) -> Self {
        if self.is_v4() {
            Self::from_v4(0x7f00_0001_u32.to_be())
        } else {
            Self([0, 0, 0, 1u32.to_be()])
        }
    }
}
