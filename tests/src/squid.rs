//! A real proxy outside the sandbox.

use std::{
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::{net, scene::PATH, text::read_text, wait_until};

/// Lets anyone reach anything. Ended when it is dropped.
pub struct Squid {
    child: Child,
    folder: TempDir,
}

impl Squid {
    pub const IP: &str = "192.0.2.31";
    pub const ADDRESS: &str = "192.0.2.31:3128";
    /// Here it asks for a password, and takes any.
    pub const GUARDED: &str = "192.0.2.31:3129";

    /// It resolves names as the calling thread does.
    pub fn start() -> Self {
        net::isolate();
        let folder = tempfile::Builder::new().prefix("sandwatch-squid-").tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let place = folder.path().display();
        let config = format!(
            "http_port {}\nhttp_port {}\nauth_param basic program /usr/lib/squid/basic_fake_auth\n\
             auth_param basic children 1\nacl guarded localport 3129\nacl known proxy_auth REQUIRED\n\
             http_access deny guarded !known\nhttp_access allow all\ncache deny all\npinger_enable off\n\
             pid_filename none\nnetdb_filename none\nvisible_hostname squid\nmax_filedescriptors 1024\n\
             cache_log {place}/log\naccess_log stdio:{place}/access\n",
            Self::ADDRESS,
            Self::GUARDED
        );
        fs::write(folder.path().join("config"), config).unwrap();
        // Its shared memory is named for the service, and outlives it unless /dev/shm is its own.
        let script = format!("mount -t tmpfs none /dev/shm && exec squid -N -f {place}/config");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", &script]).env("PATH", PATH).process_group(0);
        let child = command.stdin(Stdio::null()).spawn().unwrap();
        let mut squid = Self { child, folder };
        wait_until("Squid listens", || {
            let has_ended = squid.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "Squid ended: {}", read_text(&squid.folder.path().join("log")));
            TcpStream::connect(Self::GUARDED).is_ok()
        });
        squid
    }

    /// A line for each request that has ended.
    pub fn log(&self) -> String {
        read_text(&self.folder.path().join("access"))
    }
}

impl Drop for Squid {
    fn drop(&mut self) {
        // Its helper ends with its input.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
