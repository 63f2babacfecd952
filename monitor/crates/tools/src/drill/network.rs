//! Addresses for the loopback device of the drill's own network.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    os::fd::AsRawFd,
    thread,
    time::{Duration, Instant},
};

use rustix::net::{AddressFamily, SocketType, socket};
use sandwatch_linux::sys::{check, interface_index};

/// The size of `struct ifreq`, which is more than that of `struct in6_ifreq`.
const REQUEST: usize = 40;
const NAME: usize = libc::IFNAMSIZ;

pub fn bring_up() -> io::Result<()> {
    let flags = u16::try_from(libc::IFF_UP).unwrap_or_default().to_ne_bytes();
    ioctl(AddressFamily::INET, libc::SIOCSIFFLAGS, &[&named("lo"), &flags])
}

/// Adds an address to the loopback device, unless it is there already.
pub fn add(address: IpAddr) -> io::Result<()> {
    let is_there = || UdpSocket::bind((address, 0)).map(drop);
    if is_there().is_ok() {
        return Ok(());
    }
    match address {
        IpAddr::V4(address) => add_v4(address)?,
        IpAddr::V6(address) => {
            let (prefix, device) = (128_u32.to_ne_bytes(), interface_index("lo")?.to_ne_bytes());
            ioctl(AddressFamily::INET6, libc::SIOCSIFADDR, &[&address.octets(), &prefix, &device])?;
        }
    }
    // The kernel finishes adding an IPv6 address in the background.
    let deadline = Instant::now() + Duration::from_secs(10);
    while is_there().is_err() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    is_there()
}

/// Each IPv4 address takes a label of its own.
fn add_v4(address: Ipv4Addr) -> io::Result<()> {
    let label = named(&format!("lo:{:x}", address.to_bits()));
    let (family, port) = (AddressFamily::INET.as_raw().to_ne_bytes(), [0; 2]);
    ioctl(AddressFamily::INET, libc::SIOCSIFADDR, &[&label, &family, &port, &address.octets()])
}

fn named(name: &str) -> Vec<u8> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize(NAME, 0);
    bytes
}

fn ioctl(family: AddressFamily, what: libc::c_ulong, fields: &[&[u8]]) -> io::Result<()> {
    let mut request = fields.concat();
    request.resize(REQUEST, 0);
    let socket = socket(family, SocketType::DGRAM, None)?;
    // SAFETY: `request` is live and as long as the struct that the kernel copies, and holds no pointer.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), what, request.as_mut_ptr()) };
    Ok(check(result).map(drop)?)
}
