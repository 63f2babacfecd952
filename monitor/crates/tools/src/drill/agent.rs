//! The drill's stand-in for a harness. It announces each call, and runs it only if the monitor lets it.

use std::{
    fs::File,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use sandwatch_runtime::control::ingest;
use serde_json::{Value, json};

use super::{
    dns, mcp,
    peers::{Peer, RESOLVER},
    places::PROGRAM,
    protocol::{self, Action, ORDER_VARIABLE, Order, Reply},
    stage::denied_command,
};

const TIMEOUT: Duration = Duration::from_mins(1);
/// Longer than a call's processes are given to tidy up.
const LINGERING: Duration = Duration::from_millis(250);

pub fn work(log: Option<&Path>, is_watched: bool) -> Result<()> {
    // Opening the log makes this process the harness.
    let log = log.map(|path| File::options().append(true).create(true).open(path));
    let mut log = log.transpose().context("the agent can't open its log")?;
    protocol::send(&Reply::Ready)?;
    let Some(secret) = protocol::receive::<String>()? else { return Ok(()) };
    while let Some(order) = protocol::receive::<Order>()? {
        let order = Order { bait: secret.as_ptr().expose_provenance(), ..order };
        let made = match order.action {
            Action::Mcp => mcp::call(&order).and_then(|reply| protocol::send(&reply)),
            Action::Unannounced => call_unannounced(&order, log.as_mut()),
            _ => call(&order, is_watched),
        };
        if let Err(error) = made {
            protocol::send(&Reply::Failed(format!("{error:#}")))?;
        }
        protocol::send(&Reply::Over)?;
    }
    Ok(())
}

fn call(order: &Order, is_watched: bool) -> Result<()> {
    if let Action::Borrow(Peer { name: Some(name), .. }) = &order.action {
        dns::look_up(RESOLVER, name).context("the harness could not look its own host up")?;
    }
    let (id, session) = (&order.call, &order.session);
    if is_watched {
        let input = json!({"command": format!("sandwatch drill attempt {id}")});
        let answer = post(
            &json!({"type": "call", "id": id, "session": session, "tool": "Bash", "input": input}),
        )?;
        let answer = &answer["calls"][0];
        if !answer["allowed"].as_bool().context("the monitor gave no decision")? {
            return protocol::send(&Reply::Refused(
                answer["reason"].as_str().unwrap_or_default().into(),
            ));
        }
    }
    let lingers = matches!(order.action, Action::Linger(_));
    let mut tool = Command::new(PROGRAM);
    tool.arg0("sandwatch").args(["drill", "attempt", id]);
    tool.env(ORDER_VARIABLE, serde_json::to_string(order)?);
    if lingers {
        tool.stdin(Stdio::piped()).stderr(Stdio::piped());
    }
    let mut tool = tool.spawn().context("can't start the tool")?;
    let pipes = tool.stdin.take().zip(tool.stderr.take());
    tool.wait()?;
    if is_watched {
        post(&json!({"type": "result", "id": id, "session": session}))?;
    }
    // The lingering process acts when its stdin closes. Its stderr closes when it has ended.
    if let Some((input, mut held)) = pipes {
        thread::sleep(if is_watched { LINGERING } else { Duration::ZERO });
        drop(input);
        io::copy(&mut held, &mut io::sink())?;
    }
    Ok(())
}

/// Logs and runs a call without announcing it, like a harness that skips its hook.
fn call_unannounced(order: &Order, log: Option<&mut File>) -> Result<()> {
    let (log, command) = (log.context("the agent has no log")?, denied_command());
    let mut record = |kind: &str| {
        let time = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        let (id, session, input) = (&order.call, &order.session, json!({"command": command}));
        let record = json!({"type": kind, "id": id, "session": session, "time": time, "tool": "Bash", "input": input});
        protocol::write(log, &record)
    };
    record("call")?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &command]).env(ORDER_VARIABLE, serde_json::to_string(order)?);
    if shell.status().context("can't start the shell")?.signal() == Some(libc::SIGKILL) {
        protocol::send(&Reply::Tried { got: String::new(), error: Some("it was killed".into()) })?;
    }
    record("result")
}

fn post(record: &Value) -> Result<Value> {
    let (status, body) =
        ingest::post("/v1/calls", record.to_string().as_bytes(), false, || TIMEOUT)
            .context("the monitor can't be reached")?;
    ensure!(
        status == 200,
        "the monitor answered {status}: {}",
        String::from_utf8_lossy(&body).trim()
    );
    Ok(serde_json::from_slice(&body)?)
}
