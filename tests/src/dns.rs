//! A real resolver in the test's private network, and the files that point programs at it.

use std::{
    fmt::Write as _,
    fs::{self, File},
    net::{IpAddr, SocketAddr, UdpSocket},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use tempfile::TempDir;

use crate::{dns_wire, mounts, net, scene::PATH, wait};

/// Names under this one mark a place in the query log.
const MARK: &str = ".mark.test";

/// Gives this thread, and all that it starts from now on, this `/etc/resolv.conf`, and no other
/// source of names but `localhost`.
pub fn resolv_conf(text: &str) {
    mounts::replace("/etc/resolv.conf", &format!("{text}\n"));
    mounts::replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    mounts::replace("/etc/hosts", "127.0.0.1 localhost\n");
}

/// What a [`Dnsmasq`] knows. Every other name gets NXDOMAIN.
#[derive(Default)]
pub struct Zone {
    hosts: String,
    options: Vec<String>,
    ttl: Option<u32>,
}

impl Zone {
    pub fn new() -> Self {
        Self::default()
    }

    /// An A or AAAA record. A name may have many.
    pub fn host(mut self, name: &str, address: impl std::fmt::Display) -> Self {
        writeln!(self.hosts, "{address} {name}").unwrap();
        self
    }

    /// A CNAME record.
    pub fn alias(self, name: &str, target: &str) -> Self {
        self.option(&format!("cname={name},{target}"))
    }

    /// The TTL of every record, in seconds. The default is an hour.
    pub fn ttl(mut self, seconds: u32) -> Self {
        self.ttl = Some(seconds);
        self
    }

    /// Any line of dnsmasq's configuration.
    pub fn option(mut self, line: &str) -> Self {
        self.options.push(line.to_owned());
        self
    }

    /// Serves on 192.0.2.53, and makes that this thread's resolver.
    pub fn serve(self) -> Dnsmasq {
        resolv_conf("nameserver 192.0.2.53");
        self.serve_on("192.0.2.53")
    }

    /// Serves on port 53 of an address, over UDP and TCP. Leaves `resolv.conf` as it is.
    pub fn serve_on(self, ip: &str) -> Dnsmasq {
        net::isolate();
        let folder = tempfile::Builder::new().prefix("sandwatch-dnsmasq-").tempdir().unwrap();
        let place = folder.path().display();
        let config = format!(
            "keep-in-foreground\nuser=root\ngroup=root\npid-file=\nno-resolv\nno-hosts\nlocal=/#/\n\
             bind-interfaces\nlisten-address={ip}\nlog-queries\nlog-facility={place}/log\n\
             addn-hosts={place}/hosts\nlocal-ttl={}\n{}\n",
            self.ttl.unwrap_or(3600),
            self.options.join("\n")
        );
        fs::write(folder.path().join("hosts"), self.hosts).unwrap();
        fs::write(folder.path().join("config"), config).unwrap();
        let child = Command::new("dnsmasq")
            .arg(format!("--conf-file={place}/config"))
            .env("PATH", PATH)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.path().join("stderr")).unwrap())
            .spawn()
            .expect("can't run dnsmasq; install dnsmasq-base");
        let addr = SocketAddr::new(ip.parse().unwrap(), 53);
        let mut server = Dnsmasq { addr, child, folder, marks: AtomicU32::new(0) };
        wait::wait_until("dnsmasq's first answer", || {
            let has_ended = server.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "dnsmasq ended: {}", server.read("stderr"));
            server.ask(&format!("start{MARK}"))
        });
        server
    }
}

/// Forwards nothing. Ended when it is dropped.
pub struct Dnsmasq {
    pub addr: SocketAddr,
    child: Child,
    folder: TempDir,
    marks: AtomicU32,
}

impl Dnsmasq {
    /// The name in each query that arrived before this call, in lower case.
    pub fn queries(&self) -> Vec<String> {
        // dnsmasq takes datagrams in order, and logs a query over TCP before it answers.
        let mark = format!("{}{MARK}", self.marks.fetch_add(1, Ordering::Relaxed));
        wait::wait_until("dnsmasq's answer", || self.ask(&mark));
        let mut names = wait::wait_for("dnsmasq's log", || {
            let names: Vec<_> = self.read("log").lines().filter_map(name_asked).collect();
            names.contains(&mark).then_some(names)
        });
        names.retain(|name| !name.ends_with(MARK));
        names
    }

    /// The same, sorted and without repeats.
    pub fn names_asked(&self) -> Vec<String> {
        let mut names = self.queries();
        names.sort();
        names.dedup();
        names
    }

    fn ask(&self, name: &str) -> bool {
        let any: IpAddr = if self.addr.is_ipv4() { [0; 4].into() } else { [0_u8; 16].into() };
        let socket = UdpSocket::bind((any, 0)).unwrap();
        socket.connect(self.addr).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        socket.send(&dns_wire::query(name, dns_wire::A)).is_ok()
            && socket.recv(&mut [0; 512]).is_ok()
    }

    fn read(&self, file: &str) -> String {
        crate::text::read_text(&self.folder.path().join(file))
    }
}

impl Drop for Dnsmasq {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// From a line such as `dnsmasq[7]: query[A] example.com from 192.0.2.1`.
fn name_asked(line: &str) -> Option<String> {
    let (_, rest) = line.split_once(": query[")?.1.split_once("] ")?;
    Some(rest.rsplit_once(" from ")?.0.to_lowercase())
}

#[cfg(test)]
mod tests {
    use std::net::ToSocketAddrs;

    use super::*;

    #[test]
    fn programs_resolve_through_the_zone_and_every_query_is_logged() {
        let zone = Zone::new().host("a.example.com", "192.0.2.7");
        let dns = zone.alias("b.example.com", "a.example.com").serve();
        let found: Vec<_> = "B.example.com.:80".to_socket_addrs().unwrap().collect();
        assert_eq!(found, ["192.0.2.7:80".parse().unwrap()]);
        assert!("c.example.com.:80".to_socket_addrs().is_err());
        assert_eq!(dns.names_asked(), ["b.example.com", "c.example.com"]);
    }
}
