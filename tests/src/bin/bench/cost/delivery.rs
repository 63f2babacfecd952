//! How long a denied connection takes to reach a webhook.

use std::{
    io::{BufRead, BufReader, Error, Read, Result, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc::{self, Sender},
    thread,
    time::{Duration, SystemTime},
};

use sandwatch_tests::{Daemon, Scene, Value};

use super::row::{Row, spread};

const DENIALS: usize = 200;
const MAX_MS: f64 = 100.0;
const TIMEOUT: Duration = Duration::from_secs(30);
const DAY: f64 = 86_400.0;

/// An alert, and when it arrived.
type Post = (Value, SystemTime);

pub fn denials() -> Result<()> {
    let scene = Scene::new().policy("version = 1");
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let config = format!(
        "[[sandboxes]]\ncgroup = '{{parent}}/*'\npolicy = 'policy.toml'\n\
         [[sinks]]\nkind = 'webhook'\nurls = ['http://{}/']",
        listener.local_addr()?
    );
    let (sender, posts) = mpsc::channel();
    thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(receive(&it, &sender))));
    let daemon = Daemon::start(&scene, &config);
    let actor = scene.actor();
    let mut argv = vec![actor.clone()];
    for number in 1..=DENIALS {
        // The pauses differ, so that denials fall all over the monitor's tick.
        let command = format!("sleep 0.0{:02}; {actor} tcp 192.0.2.{number}:5000", number * 7 % 40);
        let id = format!("c{number}");
        let steps: [&[&str]; 4] = [
            &["announce", &id, &command],
            &["start", &id, &command],
            &["wait", &id],
            &["end", &id],
        ];
        for step in steps {
            argv.extend([&["call"], step, &[","]].concat().into_iter().map(str::to_owned));
        }
    }
    argv.pop();
    daemon.spawn("box", &argv).succeeded();
    let mut times = Vec::new();
    while times.len() < DENIALS {
        let late = |_| Error::other(format!("only {} denials of {DENIALS} arrived", times.len()));
        let (alert, arrived) = posts.recv_timeout(TIMEOUT).map_err(late)?;
        if alert["rule"] == "egress_denied" {
            let time = milliseconds(&alert, arrived).filter(|_| alert["call"].is_object());
            times.push(time.ok_or_else(|| Error::other(format!("no time or no call: {alert}")))?);
        }
    }
    times.sort_by(f64::total_cmp);
    let p99 = times[times.len() * 99 / 100];
    Row {
        measure: "From a denial to its webhook, ms",
        sandwatch: format!("{}; p99 {p99:.1}", spread(&times, 1)),
        target: Some((format!("p99 under {MAX_MS}"), p99 < MAX_MS)),
        ..Row::default()
    }
    .print();
    Ok(())
}

/// From the kernel's time of the event. Times of day will do, since it is less than a day.
fn milliseconds(alert: &Value, arrived: SystemTime) -> Option<f64> {
    let clock = alert["evidence"][0]["time"].as_str()?.split_once('T')?.1.strip_suffix('Z')?;
    let happened =
        clock.split(':').try_fold(0.0, |sum, it| Some(sum * 60.0 + it.parse::<f64>().ok()?))?;
    let arrived = arrived.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64();
    Some((arrived - happened).rem_euclid(DAY) * 1e3)
}

fn receive(mut stream: &TcpStream, posts: &Sender<Post>) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let lengths =
            head.filter_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let Some(length) = lengths.last() else { return Ok(()) };
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        let _ = posts.send((serde_json::from_slice(&body)?, SystemTime::now()));
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    }
}
