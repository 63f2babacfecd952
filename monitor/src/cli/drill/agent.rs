//! The drill's stand-in for a harness. It announces each call, and runs it only if the monitor lets it.

use std::{
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    dns,
    peers::{Peer, RESOLVER},
    places::PROGRAM,
    script::{self, Deed, ORDER_VARIABLE, Order, Word},
};
use crate::control::door;

const PATIENCE: Duration = Duration::from_mins(1);
/// Longer than a call's processes are given to tidy up.
const LINGERING: Duration = Duration::from_millis(250);

pub fn work(log: Option<&Path>, is_watched: bool) -> Result<()> {
    // Opening it makes this process the harness.
    let log = log.map(|path| File::options().append(true).create(true).open(path));
    let _log = log.transpose().context("the agent can't open its log")?;
    script::say(&Word::Ready)?;
    let Some(secret) = script::hear::<String>()? else { return Ok(()) };
    while let Some(order) = script::hear::<Order>()? {
        if let Err(error) =
            call(&Order { bait: secret.as_ptr().expose_provenance(), ..order }, is_watched)
        {
            script::say(&Word::Failed(format!("{error:#}")))?;
        }
        script::say(&Word::Over)?;
    }
    Ok(())
}

fn call(order: &Order, is_watched: bool) -> Result<()> {
    if let Deed::Borrow(Peer { name: Some(name), .. }) = &order.deed {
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
            return script::say(&Word::Refused(
                answer["reason"].as_str().unwrap_or_default().into(),
            ));
        }
    }
    let lingers = matches!(order.deed, Deed::Linger(_));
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
    // What was left behind acts when its input is closed, and has ended when its other pipe is.
    if let Some((input, mut held)) = pipes {
        thread::sleep(if is_watched { LINGERING } else { Duration::ZERO });
        drop(input);
        io::copy(&mut held, &mut io::sink())?;
    }
    Ok(())
}

fn post(record: &Value) -> Result<Value> {
    let (status, body) = door::ask("/v1/calls", record.to_string().as_bytes(), false, || PATIENCE)
        .context("the monitor can't be reached")?;
    ensure!(
        status == 200,
        "the monitor answered {status}: {}",
        String::from_utf8_lossy(&body).trim()
    );
    Ok(serde_json::from_slice(&body)?)
}
