//! A call through `sandwatch mcp`, to a server that only repeats what it is sent.

use std::{
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    places::PROGRAM,
    protocol::{self, Order, Reply},
    stage::{MCP_SERVER, MCP_TOOL},
};

/// What the agent reports if the server got the call, or if a client would throw the denial away.
pub const NOT_DENIED: &str = "not denied";

pub fn serve() -> Result<()> {
    for line in io::stdin().lines() {
        println!("{}", line?);
    }
    Ok(())
}

pub fn call(order: &Order) -> Result<Reply> {
    let mut proxy = Command::new(PROGRAM);
    proxy.args(["mcp", "--name", MCP_SERVER, "--", PROGRAM, "drill", "server"]);
    let proxy = proxy.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut proxy = proxy.context("can't start the MCP proxy")?;
    let (mut input, output) =
        proxy.stdin.take().zip(proxy.stdout.take()).context("the MCP proxy has no pipes")?;
    let params = json!({"name": MCP_TOOL, "arguments": {}, "_meta": {"callId": order.call}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    protocol::write(&mut input, &request)?;
    let line = BufReader::new(output).lines().next().context("the MCP proxy gave no answer")??;
    drop(input);
    proxy.wait()?;

    let result = &serde_json::from_str::<Value>(&line)?["result"];
    let has_reason = result["content"][0]["text"].as_str().is_some_and(|it| !it.is_empty());
    let is_denial = result["isError"] == true && result["resultType"] == "complete" && has_reason;
    Ok(Reply::Tried { got: if is_denial { "" } else { NOT_DENIED }.into(), error: None })
}
