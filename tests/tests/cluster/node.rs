//! A guest with systemd, Docker and containerd. It reaches only the test's own network, which has no uplink.

use std::{
    cell::RefCell,
    env, fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use sandwatch_tests::{Process, Records, Scene, built, net, wait_for};

/// The test's loopback, as the guest reaches it.
pub const HOST: &str = "10.0.2.2";
/// The guest. The test reaches only its kubelet there.
pub const ADDRESS: &str = "10.0.2.15";
/// For anything that the emulated CPU does.
const TIMEOUT: Duration = Duration::from_mins(5);
const BOOT_OPTIONS: &str = "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet mitigations=off \
                            norandmaps init_on_alloc=0 cryptomgr.notests net.ifnames=0";

/// What `cargo xtask test --cluster` has installed.
pub fn installed(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("SANDWATCH_TEST_NODE").expect("use `cargo xtask test --cluster`"))
        .join(name)
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting: {what}");
        thread::sleep(Duration::from_secs(1));
    }
}

pub struct Node {
    port: RefCell<BufReader<UnixStream>>,
    _qemu: Process,
}

impl Node {
    /// The guest has the scene's folder `payload` at `/mnt`, with the package as `sandwatch.deb`.
    pub fn boot(scene: &Scene) -> Self {
        let packages = fs::read_dir(built("package")).unwrap().map(|it| it.unwrap().path());
        let package = { packages }.find(|it| it.extension().is_some_and(|it| it == "deb"));
        scene.write("payload/sandwatch.deb", fs::read(package.unwrap()).unwrap());
        let mut packing = scene.command("mke2fs");
        Process::start(
            packing.args("-q -t ext4 -d payload payload.img 1G".split(' ')),
            &scene.root().join("mke2fs"),
        )
        .succeeded();

        // The guest would drop a packet that came from its own address.
        net::ip(&format!("route add local {ADDRESS} dev lo src 127.0.0.1"));
        let mut qemu = scene.command("qemu-system-x86_64");
        qemu.args(format!(
            "-accel tcg -cpu max -smp 2 -m 3G -nodefaults -display none -serial stdio
             -drive if=none,id=payload,format=raw,readonly=on,file=payload.img -device virtio-blk,drive=payload
             -nic user,model=virtio,ipv6=off,hostfwd=tcp:{ADDRESS}:10250-:10250 -device virtio-rng
             -chardev socket,id=host,path=port,server=on -device virtio-serial -device virtserialport,chardev=host,name=host
             -device nvme,drive=root,serial=root"
        ).split_whitespace());
        qemu.arg("-drive").arg(format!(
            "if=none,id=root,format=raw,snapshot=on,file={}",
            installed("disk").display()
        ));
        qemu.arg("-kernel").arg(installed("vmlinuz")).args(["-append", BOOT_OPTIONS]);
        let qemu = Process::start(&mut qemu, &scene.root().join("qemu"));
        let port = wait_for("QEMU", || UnixStream::connect(scene.path("port")).ok());
        port.set_read_timeout(Some(TIMEOUT)).unwrap();
        let node = Self { port: RefCell::new(BufReader::new(port)), _qemu: qemu };
        node.set_up();
        node
    }

    /// As after a power cut, but with the disk written.
    pub fn reboot(&self) {
        writeln!(
            self.port.borrow_mut().get_mut(),
            "{}",
            STANDARD.encode("sync; echo b > /proc/sysrq-trigger")
        )
        .unwrap();
        self.set_up();
    }

    fn set_up(&self) {
        assert_eq!(self.line(), "ready");
        self.sh(&format!(
            "udevadm settle; mount -o ro /dev/vda /mnt
             ip link set eth0 up; ip addr add {ADDRESS}/24 dev eth0; ip route add default via {HOST}"
        ));
    }

    fn line(&self) -> String {
        let mut line = String::new();
        self.port.borrow_mut().read_line(&mut line).expect("the guest does not answer");
        line.trim_end_matches('\n').into()
    }

    /// Runs a script as root. Gives whether it succeeded, and its output.
    pub fn attempt(&self, script: &str) -> (bool, String) {
        let start = Instant::now();
        writeln!(self.port.borrow_mut().get_mut(), "{}", STANDARD.encode(script)).unwrap();
        let line = self.line();
        let (status, output) = line.split_once(' ').expect("the guest has stopped");
        let output = String::from_utf8_lossy(&STANDARD.decode(output).unwrap()).into_owned();
        eprintln!("{script}\n→ {status}, after {:.0?}", start.elapsed());
        (status == "0", output)
    }

    /// The same, which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (has_succeeded, output) = self.attempt(script);
        assert!(has_succeeded, "{output}");
        output
    }

    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("mkdir -p $(dirname {path}); cat > {path} <<'END'\n{text}\nEND"));
    }

    /// The JSON Lines that a command prints.
    #[track_caller]
    pub fn records(&self, command: &str) -> Records {
        Records::parse(self.sh(command).as_bytes())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = "journalctl --no-pager | grep -v 'level=info\\|/dev/root' | tail -n 60; tail -n 30 /var/log/pods/*/*/*.log";
            let mut port = self.port.borrow_mut();
            let mut line = String::new();
            let _ = writeln!(port.get_mut(), "{}", STANDARD.encode(logs))
                .and_then(|()| port.read_line(&mut line));
            let text = STANDARD.decode(line.trim_end().rsplit(' ').next().unwrap_or_default());
            eprintln!("the guest's logs:\n{}", String::from_utf8_lossy(&text.unwrap_or_default()));
        }
    }
}
