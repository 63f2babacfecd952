//! Making a sandbox and starting a command in it.

pub mod account;
pub mod act;
pub mod caller;
pub mod cgroup;
pub mod confinement;
mod git;
pub mod hierarchy;
pub mod identity;
mod inherited;
pub mod jail;
pub mod keeper;
pub mod landlock;
pub mod launch;
pub mod limits;
pub mod link;
mod nofollow;
pub mod privileges;
pub mod program;
pub mod protected;
mod scan;
mod seccomp;
pub mod sender;
pub mod signals;
pub mod sudo;
pub mod users;
pub mod view;

/// Eight random bytes as hex.
pub fn random_hex() -> std::io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}
