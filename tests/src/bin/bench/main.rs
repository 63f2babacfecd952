//! What egress control costs, or with `gap`, how late it begins. `cargo xtask bench` runs it;
//! docs/reference/measurements.md gives the method. With `attribution`, how often a call is rightly named.
//! With `cost`, what watching costs.

mod attribution;
mod cost;
mod gap;
mod gateway;
mod hook;
mod load;
mod scale;
mod sensors;
mod snapshots;
mod table;
mod tls;
mod versions;
mod work;

use std::{env, io, net::Ipv4Addr, os::unix::process::CommandExt, process::Command};

use sandwatch_tests::{Network, Scene, UID, USER, Zone, resolv_conf, sandwatch};
use work::{BULK_PORT, CONNECT_PORT, DOMAIN, LOOKUPS, Sample};

const ROUNDS: usize = 15;
/// How many rules the policy has in each setting. The first has no sandwatch.
const SETTINGS: [Option<u32>; 3] = [None, Some(10), Some(10_000)];

fn main() -> io::Result<()> {
    if env::args().nth(1).is_some_and(|word| word == "client") {
        let sample = work::measure()?;
        println!("{} {} {}", sample[0], sample[1], sample[2]);
        return Ok(());
    }
    if env::args().nth(1).is_some_and(|word| word == "gap") {
        return gap::run();
    }
    if env::args().nth(1).is_some_and(|word| word == "attribution") {
        return attribution::run(&env::args().skip(2).collect::<Vec<_>>());
    }
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [word, rows @ ..] if word == "cost" => return cost::run(rows),
        [word, step @ ..] if word == "inside" => return cost::inside::run(step),
        [word, arguments @ ..] if word == "versions" => return versions::run(arguments),
        [word] if word == "gateway" => return gateway::run(),
        [word, direct] if word == "gateway-client" => return gateway::client(direct),
        [word, rows @ ..] if word == "scale" => return scale::run(rows),
        [word] if word == "sensors" => return sensors::run(),
        [word] if word == "sensors-client" => return sensors::client(),
        [word] if word == "snapshots" => return snapshots::run(),
        [word, step, log] if word == "snapshots-client" => return snapshots::client(step, log),
        [word] if word == "tls" => return tls::run(),
        [word, authority] if word == "tls-client" => return tls::client(authority),
        [word] if word == "hook" => return hook::run(),
        [word, sandwatch] if word == "hook-client" => return hook::client(sandwatch),
        [word] if word == "logging-client" => return hook::logging_client(),
        [] => {}
        [word] if word == "egress" => {}
        words => {
            return Err(io::Error::other(format!("no benchmark is called {}", words.join(" "))));
        }
    }
    let scenes = SETTINGS.map(|rules| match rules {
        Some(rules) => Scene::new().policy(&policy(rules)),
        None => Scene::new(),
    });
    let far = Network::joined();
    let _dns = far.within(|| work::serve().map(|()| zone().serve_on(Network::FAR)))?;
    resolv_conf(&format!("nameserver {}", Network::FAR));

    let mut samples = SETTINGS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        // Each setting goes first as often as the others.
        for turn in (round..round + SETTINGS.len()).map(|turn| turn % SETTINGS.len()) {
            samples[turn].push(run_client(&scenes[turn], SETTINGS[turn].is_some())?);
        }
    }
    table::print(&samples);
    Ok(())
}

/// Half addresses and half names. Only the last entry lets the client through.
fn policy(rules: u32) -> String {
    let ranges = (Ipv4Addr::new(198, 19, 0, 0)..).step_by(2);
    let addresses = ranges.zip(0..rules / 2).map(|(ip, _)| format!("{ip}:443"));
    let names = (1..rules / 2).map(|index| format!("host{index}.example.net:443"));
    let last = format!("*.{DOMAIN}:{CONNECT_PORT}-{BULK_PORT}");
    let entries: Vec<_> = addresses.chain(names).chain([last]).collect();
    format!("version = 1\n[egress]\nallow = {entries:#?}")
}

fn zone() -> Zone {
    let zone = Zone::new().host(&format!("server.{DOMAIN}"), Network::FAR);
    let records = (0..LOOKUPS).zip(Ipv4Addr::new(198, 18, 0, 1)..);
    records.fold(zone, |zone, (index, ip)| zone.host(&format!("n{index}.{DOMAIN}"), ip))
}

/// This program, in a sandbox or bare.
fn client(scene: &Scene, is_watched: bool) -> Command {
    let client = scene.program("bench");
    let mut command = scene.command(if is_watched { sandwatch() } else { client.clone().into() });
    if is_watched {
        command.args(["run", "--user", USER, "--policy"]).arg(scene.root().join("policy.toml"));
        command.arg("--events").arg(scene.root().join("events")).args(["--", &client]);
    } else {
        command.uid(UID).gid(UID);
    }
    command
}

/// sandwatch starts anew each time: its tracepoints would slow a bare client that ran beside it.
fn run_client(scene: &Scene, is_watched: bool) -> io::Result<Sample> {
    let output = client(scene, is_watched).arg("client").output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let figures: Vec<f64> = text.split_whitespace().flat_map(str::parse).collect();
    figures.try_into().map_err(|_| {
        io::Error::other(format!("the client failed: {}", String::from_utf8_lossy(&output.stderr)))
    })
}
