//! The protections that a draft copies from the starter policies.

use std::collections::BTreeSet;

use sandwatch_core::{harness::Spec, model::path::is_at, policy::Restrictions};
use serde::Deserialize;
use toml::Table;

use crate::survey::{Sandbox, Survey, places};

/// The keys of a starter that [`Restrictions`] does not cover.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    files: Lists,
    egress: Lists,
    rules: Rules,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lists {
    read: Vec<String>,
    inbound: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules {
    egress_denied: Exceptions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exceptions {
    except: Vec<Table>,
}

/// The starters of the harnesses that ran, or else the generic one.
#[derive(Default)]
pub struct Starter {
    /// Whether this is a known harness's starter, which grants all that the harness needs.
    pub is_specific: bool,
    /// Its `read` entries in the work folder and at home, as it spells them.
    pub read_only: BTreeSet<String>,
    pub inbound: BTreeSet<String>,
    /// The exceptions of `egress_denied`, for hosts that the harness tries and can do without.
    pub needless: Vec<Table>,
    pub restrictions: Restrictions,
}

impl Starter {
    pub fn of(survey: &Survey) -> Result<Self, toml::de::Error> {
        // A harness that ran has written in its folder at home.
        let has_run =
            |harness: &&Spec| survey.sandboxes.iter().any(|it| wrote_in(it, harness.folder));
        let mut texts: Vec<_> =
            survey.harnesses.each().filter(has_run).map(|it| it.starter).collect();
        let mut starter = Self { is_specific: !texts.is_empty(), ..Self::default() };
        texts.extend(texts.is_empty().then_some(survey.harnesses.generic_starter));
        for text in &texts {
            let Keys { files, egress, rules } = toml::from_str(text)?;
            starter
                .read_only
                .extend(files.read.into_iter().filter(|it| it.starts_with(['.', '~'])));
            starter.inbound.extend(egress.inbound);
            starter.needless.extend(rules.egress_denied.except);
            starter.restrictions.add(Restrictions::of(text));
        }
        // Each starter drops the keys of the other harnesses.
        for own in texts.iter().map(|text| Restrictions::of(text).env.drop) {
            starter.restrictions.env.drop.retain(|name| own.contains(name));
        }
        Ok(starter)
    }

    /// The entry that keeps a path read-only.
    pub fn protecting(&self, spelled: &str) -> Option<&str> {
        self.read_only.iter().map(|it| it.trim_end_matches('/')).find(|it| is_at(spelled, it))
    }

    /// Whether the harness can do without this host.
    pub fn does_without(&self, name: &str) -> bool {
        let mut hosts = self.needless.iter().filter_map(|it| it.get("host")?.as_str());
        hosts.any(|host| host.strip_prefix('*').map_or(host == name, |end| name.ends_with(end)))
    }
}

fn wrote_in(sandbox: &Sandbox, folder: &str) -> bool {
    let mut written = sandbox.actions().flat_map(|actions| actions.written.keys());
    let folders = sandwatch_core::model::Folders { work: String::new(), ..sandbox.folders.clone() };
    let folder = format!("~/{folder}");
    written.any(|path| is_at(&places::spell(path, &folders), &folder))
}
