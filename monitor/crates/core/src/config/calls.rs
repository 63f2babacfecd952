//! The `[calls]` table: where harnesses outside the sandboxes post their calls.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::parse::path;
use crate::policy::document::{Node, Result};

const KEYS: &[&str] = &["listen", "token_file", "cert_file", "key_file"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallsConfig {
    pub listen: SocketAddr,
    pub token_file: PathBuf,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub(super) fn parse(table: &Node, folder: &Path) -> Result<CallsConfig> {
    let keys = table.table(KEYS)?;
    let file = |key| keys.get(key).map(|field| path(field, folder)).transpose();
    let listen = keys.get("listen").map(|field| field.parse(address)).transpose()?;
    let (listen, token_file) = listen
        .zip(file("token_file")?)
        .ok_or_else(|| table.error("[calls] needs `listen` and `token_file`"))?;
    let tls = match (file("cert_file")?, file("key_file")?) {
        (Some(cert), Some(key)) => Some(TlsFiles { cert, key }),
        (None, None) if listen.ip().to_canonical().is_loopback() => None,
        (None, None) => {
            return Err(table.error(
                "the token would cross the network in the clear; give `cert_file` and `key_file`, or listen on loopback",
            ));
        }
        _ => return Err(table.error("give both `cert_file` and `key_file`")),
    };
    Ok(CallsConfig { listen, token_file, tls })
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().ok().filter(|it: &SocketAddr| it.port() != 0);
    address.ok_or("expected an IP address and a port, such as 127.0.0.1:9478 or [::]:9478")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outside_source_that_could_not_work_or_is_unsafe_is_refused() {
        let (calls, any) = ("[calls]\ntoken_file = 't'\n", "[[sandboxes]]\ncgroup = '/a/*'\n");
        for (text, problem) in [
            (format!("{calls}listen = '[::]:9478'"), "in the clear"),
            (format!("{calls}listen = '[::1]:9478'\ncert_file = 'c'"), "give both"),
            (format!("{calls}listen = 'localhost:9478'"), "expected an IP address"),
            (calls.to_owned(), "needs `listen`"),
            (format!("{any}posted_calls = true"), "needs a [calls] table"),
            (format!("{any}posted_calls = 'yes'"), "true or false"),
            (format!("{any}host_tool_logs = ['/logs/{{id}}']"), "only `{name}`"),
            (format!("{any}host_tool_logs = ['/logs/*.jsonl']"), "without wildcards"),
            (format!("{any}executors = ['*']"), "name the command"),
        ] {
            let error = crate::config::parse(Path::new("/etc/c.toml"), &text).unwrap_err();
            assert!(error.problem.contains(problem), "{text}: {error}");
        }
    }
}
