//! Reads a packet's headers.

use core::mem::MaybeUninit;

use aya_ebpf::{
    bindings::{__sk_buff, bpf_sock},
    helpers::generated as helper,
};
use bytemuck::Pod;

use super::local::Ends;
use crate::{
    inet::{Address, TCP, UDP},
    kernel::{address_of, get, loaded},
};

const ETH_P_IP: u32 = 0x0800_u16.to_be() as u32;
/// Every network namespace numbers its loopback device so.
const LOOPBACK: u32 = 1;
/// Version 4, and a header of five words: no options.
const PLAIN_IPV4: u8 = 0x45;
const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
const ACK: u8 = 16;
const URG: u8 = 32;
/// `SKBFL_ZEROCOPY_ENABLE` and `SKBFL_SHARED_FRAG`.
const SHARED_PAGES: u8 = 3;

#[derive(Clone, Copy)]
pub struct Packet(pub *mut __sk_buff);

impl Packet {
    #[inline(always)]
    fn fields(self) -> &'static __sk_buff {
        // SAFETY: the kernel passes a valid context.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn socket(self) -> Option<&'static mut bpf_sock> {
        // SAFETY: the union has only this member, and the helper is given no null.
        unsafe {
            let socket = self.fields().__bindgen_anon_2.sk;
            if socket.is_null() { None } else { helper::bpf_sk_fullsock(socket).as_mut() }
        }
    }

    /// Zero past the packet's end.
    #[inline(always)]
    fn load<T: Pod>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value`, with zeros if it fails.
        unsafe {
            helper::bpf_skb_load_bytes(
                self.0.cast(),
                offset,
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
            );
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn byte(self, offset: u32) -> u8 {
        self.load(offset)
    }

    #[inline(always)]
    pub fn word(self, offset: u32) -> u32 {
        self.load(offset)
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        loaded(&self.fields().len)
    }

    /// The size of the segments that it is yet to be cut into, or 0.
    #[inline(always)]
    pub fn segment_size(self) -> u32 {
        loaded(&self.fields().gso_size)
    }

    /// Whether some of its bytes are in a file's pages or the sender's, as after `sendfile` or `MSG_ZEROCOPY`.
    #[inline(always)]
    pub fn has_shared_pages(self) -> bool {
        let buffer = address_of(self.0);
        let shared = get!(buffer, skb_head) + u64::from(get!(buffer, skb_end as u32));
        get!(shared, skb_shared_flags as u8) & SHARED_PAGES != 0
    }

    /// The sequence number of a TCP packet's first byte of data, and its offset.
    #[inline(always)]
    pub fn payload(self) -> (u32, u32) {
        let header = self.transport();
        let first = u32::from_be(self.load(header + 4));
        let first = first.wrapping_add((self.tcp_flags() & SYN != 0).into());
        (first, header + 4 * u32::from(self.byte(header + 12) >> 4))
    }

    #[inline(always)]
    pub fn is_urgent(self) -> bool {
        self.tcp_flags() & URG != 0
    }

    #[inline(always)]
    pub fn ends_connection(self) -> bool {
        self.tcp_flags() & FIN != 0
    }

    #[inline(always)]
    fn is_v4(self) -> bool {
        loaded(&self.fields().protocol) == ETH_P_IP
    }

    #[inline(always)]
    pub fn is_on_loopback(self) -> bool {
        loaded(&self.fields().ifindex) == LOOPBACK
    }

    /// Whether the transport header follows the fixed IP header. An option or an extension header between them
    /// can route the packet by way of another host.
    #[inline(always)]
    pub fn is_plain(self, protocol: u32) -> bool {
        if self.is_v4() {
            self.load::<u8>(0) == PLAIN_IPV4
        } else {
            u32::from(self.load::<u8>(6)) == protocol
        }
    }

    #[inline(always)]
    pub fn transport(self) -> u32 {
        if self.is_v4() { 4 * u32::from(self.load::<u8>(0) & 0xf) } else { 40 }
    }

    #[inline(always)]
    fn tcp_flags(self) -> u8 {
        self.load(self.transport() + 13)
    }

    #[inline(always)]
    pub fn opens_connection(self) -> bool {
        self.tcp_flags() & (SYN | ACK) == SYN
    }

    #[inline(always)]
    pub fn resets_connection(self) -> bool {
        self.tcp_flags() & RST != 0
    }

    #[inline(always)]
    pub fn ends(self, protocol: u32) -> Ends {
        let (from, to) = if self.is_v4() {
            let [from, to] = self.load::<[u32; 2]>(12);
            (Address::from_v4(from), Address::from_v4(to))
        } else {
            (Address(self.load(8)), Address(self.load(24)))
        };
        let [from_port, to_port] = if matches!(protocol as u16, TCP | UDP) {
            self.load::<[u16; 2]>(self.transport())
        } else {
            [0; 2]
        };
        let (from_port, to_port) = (u16::from_be(from_port), u16::from_be(to_port));
        Ends { from, to, from_port, to_port, protocol }
    }
}
