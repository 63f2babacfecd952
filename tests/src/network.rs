//! A second network namespace beside the test's own.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    process::{Child, Command, Stdio},
    thread,
};

use tempfile::{NamedTempFile, TempPath};

use crate::{mounts, net, scene::PATH};

/// Has no uplink either. It starts with nothing but loopback, which is down.
pub struct Network {
    /// `ip` and `nsenter` name a namespace by a process that is in it.
    holder: Child,
    file: TempPath,
}

impl Network {
    /// The test's end of [`Self::joined`].
    pub const NEAR: &str = "203.0.113.1";
    /// This namespace's end.
    pub const FAR: &str = "203.0.113.2";

    pub fn empty() -> Self {
        let hold = || {
            net::unshare();
            let mut cat = Command::new("cat");
            cat.env("PATH", PATH).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
        };
        let holder = thread::spawn(hold).join().unwrap();
        let file = NamedTempFile::new().unwrap().into_temp_path();
        mounts::bind(format!("/proc/{}/ns/net", holder.id()).as_ref(), &file);
        Self { holder, file }
    }

    /// Joined to the test's network by a veth pair, which is its default route.
    pub fn joined() -> Self {
        Self::linked("near", Self::NEAR, Self::FAR, 24)
    }

    /// Like [`Self::joined`], for a test that needs several. `number` is 1 to 63.
    pub fn numbered(number: u8) -> Self {
        let near = format!("203.0.113.{}", number * 4 + 1);
        Self::linked(&format!("near{number}"), &near, &Self::address(number), 30)
    }

    /// The far end of [`Self::numbered`].
    pub fn address(number: u8) -> String {
        format!("203.0.113.{}", number * 4 + 2)
    }

    fn linked(link: &str, near: &str, far: &str, prefix: u8) -> Self {
        let network = Self::empty();
        net::ip(&format!("link add {link} type veth peer name far netns {}", network.holder.id()));
        net::ip(&format!("addr add {near}/{prefix} dev {link}"));
        net::ip(&format!("link set {link} up"));
        network.within(|| {
            net::ip("link set lo up");
            net::ip(&format!("addr add {far}/{prefix} dev far"));
            net::ip("link set far up");
            net::ip(&format!("route add default via {near}"));
        });
        network
    }

    /// For `nsenter --net=`. Not in `/proc`, where a sandbox can't look into outside processes.
    pub fn path(&self) -> String {
        self.file.display().to_string()
    }

    /// Runs `work` in this namespace. The servers and programs that it starts stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.path()).unwrap();
        let enter = || {
            // SAFETY: setns takes no pointer.
            let result = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
            assert!(result == 0, "can't enter {}: {}", self.path(), io::Error::last_os_error());
            net::ISOLATED.set(true);
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        mounts::unbind(&self.file);
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
