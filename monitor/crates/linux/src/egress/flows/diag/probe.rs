//! Whether this kernel can end flows.

use std::{fs::File, os::fd::AsFd};

use anyhow::{Context, Result};

use super::{AF_INET, Diag, Handle, NLM_F_DUMP, Protocol, SOCK_DIAG_BY_FAMILY, message, request};

/// Touches no socket: it asks for one on port 0, which a kernel that can destroy sockets reports as gone.
pub fn probe_ending() -> Result<()> {
    let namespace = File::open("/proc/thread-self/ns/net").context("can't open this network")?;
    let diag = Diag::open(namespace.as_fd()).context("can't open sock_diag")?;
    let nothing = Handle { family: AF_INET, id: [0; 48] };
    for (protocol, module) in [(Protocol::Tcp, "tcp_diag"), (Protocol::Udp, "udp_diag")] {
        let list = message(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request(protocol, &nothing));
        diag.ask(&list, &mut Vec::new())
            .with_context(|| format!("it needs the kernel module {module}"))?;
        diag.destroy(protocol, &nothing)
            .context("it needs a kernel built with CONFIG_INET_DIAG_DESTROY=y")?;
    }
    Ok(())
}
