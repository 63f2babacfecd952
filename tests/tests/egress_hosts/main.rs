//! Egress by the host that a client really asks for. In the actor's results, `cut` is a connection that was ended
//! for what it sent, and 1 is EPERM.
#![cfg(test)]

mod addresses;
mod direct;
mod proxies;

use std::{thread, time::Duration};

use sandwatch_tests::{Finished, Scene, TcpServer};

const GOOD: &str = "good.example.com";
const OTHER: &str = "other.example.com";

fn request(target: &str, host: &str) -> Vec<u8> {
    format!("{target} HTTP/1.1\r\nHost: {host}\r\nAccept: */*\r\n\r\n").into()
}

/// What a client writes at once or in parts, before it waits for the echo; and whether that may arrive.
struct Message(Vec<Vec<u8>>, bool);

fn passes(bytes: impl Into<Vec<u8>>) -> Message {
    Message(vec![bytes.into()], true)
}

fn is_cut(bytes: impl Into<Vec<u8>>) -> Message {
    Message(vec![bytes.into()], false)
}

impl Message {
    fn split_at(self, places: &[usize]) -> Self {
        let whole = self.0.concat();
        let ends = [&[0], places, &[whole.len()]].concat();
        Self(ends.windows(2).map(|it| whole[it[0]..it[1]].to_vec()).collect(), self.1)
    }
}

/// Opens a connection to `to` for each list of messages. The echo server must get those that pass, and no other byte.
#[track_caller]
fn converse(scene: &Scene, to: &str, server: &TcpServer, connections: &[Vec<Message>]) -> Finished {
    let (mut steps, mut expected) = (Vec::new(), server.received());
    for (flow, messages) in connections.iter().enumerate() {
        steps.push((format!("flow open {flow} {to}"), "ok"));
        for (number, Message(parts, may_arrive)) in messages.iter().enumerate() {
            let mut step = format!("flow say {flow}");
            for (part, bytes) in parts.iter().enumerate() {
                let name = format!("{flow}-{number}-{part}");
                scene.write(&name, bytes);
                step = step + " " + &name;
            }
            expected.extend(parts.concat().into_iter().filter(|_| *may_arrive));
            steps.push((step, if *may_arrive { "ok" } else { "cut" }));
        }
    }
    let run = scene.expect(&steps);
    assert_received(server, &expected);
    run
}

#[track_caller]
fn assert_received(server: &TcpServer, expected: &[u8]) {
    server.connections();
    thread::sleep(Duration::from_millis(50));
    assert_eq!(server.received().escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[track_caller]
fn assert_alert_ends(run: &Finished, ending: &str) {
    let alerts = run.alerts.latest().above_info();
    assert!(
        alerts.iter().any(|it| it["summary"].as_str().unwrap().ends_with(ending)),
        "{}",
        run.stderr
    );
}
