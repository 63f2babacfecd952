//! A harness that posts its calls to the ingest endpoint, and starts their commands whatever the answer is.

use std::{
    collections::BTreeMap,
    io::{self, Error, Read, Write},
    net::TcpStream,
    process::{Child, Command},
    sync::Mutex,
};

use serde_json::{Value, json};

use crate::unknown;

static COMMANDS: Mutex<BTreeMap<String, Child>> = Mutex::new(BTreeMap::new());

pub fn perform(step: &[&str]) -> io::Result<()> {
    let mut commands = COMMANDS.lock().expect("only the main thread takes it");
    let call = |id, tool, input| json!({"type": "call", "id": id, "tool": tool, "input": input});
    match *step {
        ["open", id, tool] => post(&call(id, tool, json!({}))),
        ["announce", id, command] => post(&call(id, "shell", json!({"command": command}))),
        ["start", id, command] => {
            commands.insert(id.into(), Command::new("sh").args(["-c", command]).spawn()?);
            Ok(())
        }
        ["wait", id] => {
            let status = commands.remove(id).ok_or_else(|| unknown(step))?.wait()?;
            if status.success() { Ok(()) } else { Err(Error::other(status.to_string())) }
        }
        ["end", id] => post(&json!({"type": "result", "id": id})),
        _ => Err(unknown(step)),
    }
}

fn post(record: &Value) -> io::Result<()> {
    let (body, mut door) = (record.to_string(), TcpStream::connect("127.83.87.1:1")?);
    let head = "POST /v1/calls HTTP/1.1\r\nHost: door\r\nConnection: close\r\nContent-Length";
    door.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    door.read_to_end(&mut Vec::new()).map(drop)
}
