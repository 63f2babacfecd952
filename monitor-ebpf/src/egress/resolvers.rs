//! Refuses the sockets of the host's name services, through which a lookup would pass the DNS proxy by. The C library
//! then falls back to DNS. Under `run`, the jail hides them.

use aya_ebpf::{
    helpers::generated::bpf_set_retval, macros::cgroup_sock_addr, programs::SockAddrContext,
};
use monitor_common::maps::mode;

use super::{PASS, REFUSE};
use crate::{
    inet::ECONNREFUSED,
    kernel::{address_of, get, read, starts_with},
    sandbox,
};

/// Where the caller's address is in `struct bpf_sock_addr_kern`, and its path in `struct sockaddr_un`.
const ADDRESS: u64 = 8;
const PATH: u64 = 2;

#[inline(always)]
fn is_enforced(key: Option<u32>) -> bool {
    key.and_then(sandbox::settings).is_some_and(|settings| settings.mode == mode::ENFORCE)
}

/// For `cgroup/connect_unix` of Linux 6.7, which aya has no name for. So it has a loader of its own, and must use
/// no global and call no function.
#[cgroup_sock_addr(connect4)]
fn on_unix_connect(context: SockAddrContext) -> i32 {
    let mut path = read::<u64>(address_of(context.sock_addr) + ADDRESS) + PATH;
    if read::<u32>(path) == u32::from_ne_bytes(*b"/var") {
        path += 4;
    }
    let path = read::<[u8; 40]>(path);
    let is_resolver = starts_with(&path, *b"/run/systemd/resolve/io.systemd.Resolve")
        || starts_with(&path, *b"/run/nscd/socket")
        || starts_with(&path, *b"/run/avahi-daemon/socket");
    if !is_resolver || !is_enforced(sandbox::of_current_task()) {
        return PASS;
    }
    // SAFETY: takes a number.
    unsafe { bpf_set_retval(-ECONNREFUSED) };
    REFUSE
}

/// The same for the LSM sensor, which goes by the socket's own name and that of its folder.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_closed_resolver(dentry: u64, sandbox: u32) -> u32 {
    let name_of = |dentry: u64| read::<[u8; 20]>(get!(dentry, dentry_name));
    let (name, folder) = (name_of(dentry), name_of(get!(dentry, dentry_parent)));
    let is_resolver = starts_with(&name, *b"io.systemd.Resolve\0")
        || starts_with(&name, *b"socket\0")
            && (starts_with(&folder, *b"nscd\0") || starts_with(&folder, *b"avahi-daemon\0"));
    (is_resolver && is_enforced(Some(sandbox))).into()
}
