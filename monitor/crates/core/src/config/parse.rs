//! The top level of a config file.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::{Config, calls, hiding, include, retention, selector, sink};
use crate::{
    model::{FileSensor, text::printable},
    policy::{
        PolicyError,
        document::{Format, Node, Result},
    },
};

/// The largest config file. Read one byte more than this, so that [`decode`] can detect a larger one.
pub const MAX_BYTES: usize = 1 << 20;

/// The keys that are not tables come first, for [`FORMAT`].
pub(super) const KEYS: &[&str] = &[
    "version",
    "include",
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
    "apis",
];
pub(super) const POLICY_KEYS: &[&str] = &["mode", "egress", "dns", "harness", "rules"];
pub(super) const FORMAT: Format = Format {
    name: "config",
    max_bytes: MAX_BYTES,
    bare_meaning: "watch nothing",
    top_keys: KEYS.split_at(8).0,
};

/// A config file's bytes as text.
pub fn decode<'a>(file: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    FORMAT.decode(&file.to_string_lossy(), bytes)
}

/// Relative paths are taken to be beside `file`.
pub fn parse(file: &Path, text: &str) -> Result<Config> {
    let name = file.to_string_lossy();
    FORMAT.check_size(&name, text.len())?;
    let folder = file.parent().unwrap_or(Path::new(""));
    let text = text.replace("\r\n", "\n");
    let document = FORMAT.open(&name, &text)?;
    let mut config = Config {
        state_dir: "/var/lib/sandwatch".into(),
        listen: Some("127.0.0.1:9477".into()),
        ..Config::default()
    };
    for field in &document.root().fields()? {
        match field.key {
            "version" => {}
            "include" => config.includes = include::parse_all(field, folder)?,
            "state_dir" => config.state_dir = path(field, folder)?,
            "listen" => config.listen = field.parse(listen)?,
            "node" => config.node = Some(field.parse(node)?),
            "events" => config.events = Some(output(field, folder)?),
            "alerts" => config.alerts = Some(output(field, folder)?),
            "file_sensor" => config.file_sensor = field.parse(FileSensor::chosen)?,
            "retention" => config.retention = retention::parse(field)?,
            "calls" => config.calls = Some(calls::parse(field, folder)?),
            "sandboxes" => selector::add_all(&mut config.sandboxes, field, file)?,
            "sinks" => sink::add_all(&mut config.sinks, field, folder)?,
            "apis" => config.apis = crate::policy::apis::entries(field, &BTreeMap::new())?,
            key if selector::KEYS.contains(&key) => {
                return Err(field.misplaced("under [[sandboxes]]"));
            }
            key if POLICY_KEYS.contains(&key) => {
                return Err(
                    field.misplaced("in a policy file, which `policy` under [[sandboxes]] names")
                );
            }
            _ => return Err(field.unknown(KEYS)),
        }
    }
    check_selectors(&config)?;
    Ok(config)
}

pub(super) fn check_selectors(config: &Config) -> Result<()> {
    hiding::check(&config.sandboxes)?;
    let posting = config.sandboxes.iter().find(|it| it.posted_calls && config.calls.is_none());
    posting.map_or(Ok(()), |it| {
        let problem = "`posted_calls` needs a [calls] table";
        Err(PolicyError::new(&it.file.to_string_lossy(), Some(it.line), problem))
    })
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
