//! The environment of a command whose APIs the gateway serves.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::{Result, bail};
use memchr::memmem;
use sandwatch_core::{
    model::INGEST_ADDRESS,
    policy::{apis::Api, proxy},
};

use super::{Keys, credentials::MIN_SECRET};

type Env = Vec<(OsString, OsString)>;

fn set(env: &mut Env, name: &str, value: impl Into<OsString>) {
    env.retain(|(it, _)| it != name);
    env.push((name.into(), value.into()));
}

/// Gives `env` the gateway's addresses, and placeholders for the keys, in whatever variable those stand.
pub fn hide_keys(mut env: Env, argv: &[OsString], apis: &[&Api], keys: &Keys) -> Result<Env> {
    for (name, key) in keys.variables() {
        let placeholder = keys.placeholder(name, key);
        let find = |text: &OsString| {
            memmem::find(text.as_encoded_bytes(), key.as_bytes())
                .filter(|_| key.len() >= MIN_SECRET)
        };
        if argv.iter().any(|it| find(it).is_some()) {
            bail!(
                "the command's arguments hold the key in ${name}, where every process can read it; have the command take it from that variable"
            );
        }
        for (_, value) in &mut env {
            while let Some(at) = find(value).filter(|_| !placeholder.contains(key)) {
                let mut bytes = std::mem::take(value).into_vec();
                bytes.splice(at..at + key.len(), placeholder.bytes());
                *value = OsString::from_vec(bytes);
            }
        }
        set(&mut env, name, placeholder);
    }
    for api in apis {
        for name in &api.url_env {
            set(&mut env, name, api.address());
        }
    }
    if !apis.is_empty() && !proxy::named_in(&env).is_empty() {
        let value = |name: &str| env.iter().find(|(it, value)| it == name && !value.is_empty());
        let mut exempt =
            value("no_proxy").or(value("NO_PROXY")).map(|(_, it)| it.clone()).unwrap_or_default();
        // A `*` counts only when it stands alone.
        if exempt != "*" {
            exempt.push(format!("{}{INGEST_ADDRESS}", if exempt.is_empty() { "" } else { "," }));
        }
        set(&mut env, "no_proxy", &exempt);
        set(&mut env, "NO_PROXY", exempt);
    }
    Ok(env)
}
