//! The APIs that the gateway serves to a run: those of its policy, and of `--api`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, anyhow, bail};
use sandwatch_core::policy::{
    Mode, Policy,
    apis::{Api, Preset},
};
use sandwatch_harness::{HARNESSES, by_program};
use sandwatch_runtime::gateway::{Keys, Network, Settings, hide_keys};
use sandwatch_tools::hook::LocalFiles;

use super::warn;

type Env = Vec<(OsString, OsString)>;

pub struct Apis {
    /// Those of `--api` that the policy lacks.
    flagged: Vec<Api>,
    all: Vec<Api>,
    keys: Keys,
    /// The variables that hold a key which no API uses. The command does not get them.
    unused_keys: Vec<String>,
    network: Option<Network>,
    guards_logins: bool,
}

pub fn refuse_key_files(policy: &Policy) -> Result<()> {
    let Some(api) = policy.apis().iter().find(|it| it.key_file.is_some()) else { return Ok(()) };
    bail!(
        "`key_file`, in the [[apis]] table at {}, is for the daemon, since a sandbox of `run` could read that file too: give the key in a variable, and name that in `key_env`",
        policy.lines.in_policy(api.line)
    )
}

impl Apis {
    /// Call with the caller's rights, since it reads the certificates that `env` names.
    pub fn new(
        presets: &[Preset],
        policy: Option<&Policy>,
        argv: &[OsString],
        env: &Env,
    ) -> Result<Self> {
        policy.map(refuse_key_files).transpose()?;
        let value = |name: &str| {
            Some(env.iter().find(|(it, _)| it == name)?.1.to_string_lossy().into_owned())
        };
        let (mut all, mut flagged) =
            (policy.map(|it| it.apis().to_vec()).unwrap_or_default(), Vec::new());
        for preset in presets {
            for api in preset.apis(value).map_err(|it| anyhow!("--api {preset}: {it}"))? {
                if !all.iter().any(|it| it.stands_for(&api)) {
                    flagged.push(all.push_mut(api).clone());
                }
            }
        }
        let mut keys = Keys::of_environment(all.iter(), env)?;
        if let Some(harness) = argv.first().and_then(|it| by_program(it.as_ref())) {
            keys.keep_endings_in(
                &harness.noted_answers(|it| value(it).map(Into::into), &LocalFiles),
            );
        }
        let has_key =
            |api: &Api| keys.variables().any(|(name, _)| api.key_env.iter().any(|it| it == name));
        for api in
            all.iter().filter(|it| it.preset.is_none() && !it.key_env.is_empty() && !has_key(it))
        {
            warn(&format_args!(
                "${} is not set, so requests to {} get no key",
                api.key_env[0], api.url
            ));
        }
        let mut unused_keys = policy.map(|it| it.key_variables.clone()).unwrap_or_default();
        unused_keys.retain(|name| {
            value(name).is_some() && all.iter().all(|it| !it.key_env.contains(name))
        });
        for name in &unused_keys {
            warn(&format_args!(
                "${name} is kept from the command, but no API uses it: is the `url_env` of its [[apis]] table set?"
            ));
        }
        let network = (!all.is_empty()).then(|| Network::of(env));
        let guards_logins = policy.is_none_or(|it| it.mode() == Mode::Enforce)
            && (!all.is_empty() || policy.is_some_and(|it| it.has_api_tables));
        Ok(Self { flagged, all, keys, unused_keys, network, guards_logins })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn serves_harness(&self) -> bool {
        self.all.iter().any(|it| !it.is_for_tools)
    }

    pub fn environment(&self, mut env: Env, argv: &[OsString]) -> Result<Env> {
        env.retain(|(name, _)| self.unused_keys.iter().all(|it| name != it.as_str()));
        hide_keys(env, argv, &self.all.iter().collect::<Vec<_>>(), &self.keys)
    }

    /// The command, with what a harness needs beside its environment to use the gateway.
    pub fn command(&self, argv: &[OsString]) -> Vec<OsString> {
        let harness = argv.first().and_then(|it| by_program(it.as_ref()));
        let added =
            harness.into_iter().flat_map(|it| self.all.iter().flat_map(it.gateway_arguments));
        argv.iter()
            .take(1)
            .cloned()
            .chain(added.map(Into::into))
            .chain(argv.iter().skip(1).cloned())
            .collect()
    }

    /// The logins to keep from tools.
    pub fn logins(&self, env: &Env) -> Vec<PathBuf> {
        let value = |name: &str| env.iter().find(|(it, _)| it == name).map(|(_, it)| it.clone());
        let guarded = HARNESSES.iter().filter(|_| self.guards_logins);
        guarded.filter_map(|it| it.login(value, &LocalFiles)).collect()
    }

    pub fn into_settings(self) -> Result<Settings> {
        Ok(Settings {
            apis: self.flagged,
            keys: self.keys,
            client: self.network.map(Network::client).transpose()?,
        })
    }
}
