//! The top level of a config file.

use std::{
    borrow::Cow,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::{Config, Retention, calls, retention, selector, sink};
use crate::{
    model::{
        FileSensor,
        text::{decode_file, printable},
    },
    policy::{
        PolicyError,
        document::{Document, Node, Result, check_version},
    },
};

/// The largest config file. Read one byte more than this, so that [`decode`] can detect a larger one.
pub const MAX_BYTES: usize = 1 << 20;

const KEYS: &[&str] = &[
    "version",
    "state_dir",
    "listen",
    "node",
    "events",
    "alerts",
    "file_sensor",
    "retention",
    "calls",
    "sandboxes",
    "sinks",
];

fn file_error(file: &Path, line: Option<usize>, problem: &str) -> PolicyError {
    PolicyError::new(&file.to_string_lossy(), line, problem)
}

fn check_size(file: &Path, bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES {
        return Err(file_error(file, None, "a config is at most 1 MiB"));
    }
    Ok(())
}

/// A config file's bytes as text.
pub fn decode<'a>(file: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    check_size(file, bytes.len())?;
    let not_text =
        |line| file_error(file, Some(line), "this is not UTF-8 text; save the config as UTF-8");
    decode_file(bytes).map_err(not_text)
}

/// Relative paths are taken to be beside `file`.
pub fn parse(file: &Path, text: &str) -> Result<Config> {
    check_size(file, text.len())?;
    let name = file.to_string_lossy();
    let folder = file.parent().unwrap_or(Path::new(""));
    let text = text.replace("\r\n", "\n");
    let document = Document::parse(&name, &text)?;
    let fields = document.root().fields()?;
    if fields.is_empty() {
        // More likely a file that failed to be written than a wish to release every sandbox.
        let problem = "the config is empty; to watch nothing, write version = 1";
        return Err(file_error(file, None, problem));
    }
    check_version(&fields, "config")?;
    let mut config = Config {
        state_dir: "/var/lib/sandwatch".into(),
        listen: Some("127.0.0.1:9477".into()),
        node: None,
        events: None,
        alerts: None,
        file_sensor: None,
        retention: Retention::default(),
        calls: None,
        sandboxes: Vec::new(),
        sinks: Vec::new(),
    };
    for field in &fields {
        match field.key {
            "version" => {}
            "state_dir" => config.state_dir = path(field, folder)?,
            "listen" => config.listen = field.parse(listen)?,
            "node" => config.node = Some(field.parse(node)?),
            "events" => config.events = Some(output(field, folder)?),
            "alerts" => config.alerts = Some(output(field, folder)?),
            "file_sensor" => config.file_sensor = field.parse(FileSensor::chosen)?,
            "retention" => config.retention = retention::parse(field)?,
            "calls" => config.calls = Some(calls::parse(field, folder)?),
            "sandboxes" => config.sandboxes = selector::parse_all(&tables(field)?, folder)?,
            "sinks" => {
                tables(field)?;
                config.sinks = sink::parse_all(field, folder)?;
            }
            key if selector::KEYS.contains(&key) => {
                return Err(field.error(format!("`{key}` belongs under [[sandboxes]]")));
            }
            "mode" | "egress" | "dns" | "harness" | "rules" => {
                return Err(field.error(format!(
                    "`{}` belongs in a policy file, which `policy` under [[sandboxes]] names",
                    field.key
                )));
            }
            _ => return Err(field.unknown(KEYS)),
        }
    }
    if let Some(selector) = config.sandboxes.iter().find(|it| it.posted_calls)
        && config.calls.is_none()
    {
        return Err(file_error(file, Some(selector.line), "`posted_calls` needs a [calls] table"));
    }
    Ok(config)
}

fn tables<'a>(field: &Node<'a>) -> Result<Vec<Node<'a>>> {
    if field.value.is_table() {
        return Err(field.error(format!("write [[{}]], with two brackets", field.key)));
    }
    let tables: Vec<_> = field.items()?.collect();
    for table in &tables {
        // In TOML a key that is added at the end of a file lands in the last table.
        if let Some(stray) = table.fields()?.iter().find(|field| KEYS[..7].contains(&field.key)) {
            let key = stray.key;
            return Err(
                stray.error(format!("`{key}` belongs at the top, before the first [table]"))
            );
        }
    }
    Ok(tables)
}

/// Refuses text that is empty, or that holds something which can't be seen.
pub(super) fn visible(text: &str) -> Result<&str, &'static str> {
    if text.trim().is_empty() {
        Err("this is empty; give a value or remove it")
    } else if printable(text, usize::MAX) != text {
        Err("this holds a control or invisible character")
    } else if text.trim() != text {
        Err("remove the space at its start or end")
    } else {
        Ok(text)
    }
}

pub(super) fn plain_path(text: &str) -> Result<&Path, &'static str> {
    if visible(text)?.starts_with(['~', '$']) {
        return Err("`~` and variables are not expanded here; write the whole path");
    }
    if text.len() >= 4096 {
        return Err("a path is under 4096 bytes");
    }
    Ok(Path::new(text))
}

pub(super) fn path(field: &Node, folder: &Path) -> Result<PathBuf> {
    field.parse(|text| plain_path(text).map(|path| folder.join(path).components().collect()))
}

/// `-` is standard output, wherever the config is.
fn output(field: &Node, folder: &Path) -> Result<PathBuf> {
    if field.text()? == "-" { Ok("/dev/stdout".into()) } else { path(field, folder) }
}

fn listen(text: &str) -> Result<Option<String>, &'static str> {
    let is_named = |(host, port): (&str, &str)| {
        host.starts_with(|c: char| c.is_ascii_alphabetic())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))
            && port.parse::<u16>().is_ok()
    };
    if text == "off" {
        Ok(None)
    } else if text.parse::<SocketAddr>().is_ok() || text.split_once(':').is_some_and(is_named) {
        Ok(Some(text.to_owned()))
    } else {
        Err("expected an address and a port, such as 127.0.0.1:9477 or [::]:9477, or \"off\"")
    }
}

fn node(text: &str) -> Result<String, &'static str> {
    if visible(text)?.len() > 253 {
        return Err("a node's name is at most 253 bytes");
    }
    Ok(text.to_owned())
}
