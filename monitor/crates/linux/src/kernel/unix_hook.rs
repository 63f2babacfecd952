//! Loads the hook on connections to Unix sockets. aya has no name for its attach type.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map};
use aya_obj::{
    Object,
    generated::{bpf_attach_type, bpf_prog_type},
};

use super::links;

pub const NAME: &str = "on_unix_connect";
pub const ATTACH_TYPE: u32 = bpf_attach_type::BPF_CGROUP_UNIX_CONNECT as u32;

/// `loaded` has the maps that were made from `bytes`. None if the kernel has no such hook.
pub fn load(bytes: &[u8], loaded: &Ebpf) -> Result<Option<OwnedFd>> {
    let mut object = Object::parse(bytes)?;
    let key = object
        .programs
        .get(NAME)
        .context("the embedded object has no Unix socket hook")?
        .function_key();
    let Some(Map::HashMap(sandboxes)) = loaded.map("SANDBOXES") else {
        anyhow::bail!("the embedded object has no map SANDBOXES");
    };
    object.functions.retain(|other, _| *other == key);
    let maps = std::mem::take(&mut object.maps);
    let used = ("SANDBOXES", sandboxes.fd().as_fd().as_raw_fd(), &maps["SANDBOXES"]);
    object.relocate_maps([used].into_iter(), &[key.0].into())?;
    let kind = bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR as u32;
    match links::load_program(
        kind,
        ATTACH_TYPE,
        &object.functions[&key].instructions,
        &object.license,
    ) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(None),
        other => {
            other.map(Some).with_context(|| format!("the kernel refused the cgroup hook {NAME}"))
        }
    }
}
