//! The protections that a draft copies from the starter policies.

use std::collections::BTreeSet;

use sandwatch_core::{
    harness::Spec,
    model::{Folders, path::is_at},
    policy::Restrictions,
};
use toml::Value;

use crate::survey::{Sandbox, Survey, places};

/// The starters of the harnesses that ran, or else the generic one.
#[derive(Default)]
pub struct Starter {
    /// Whether this is a known harness's starter, which grants all that the harness needs.
    pub is_specific: bool,
    /// Its `read` entries in the work folder and at home, as it spells them.
    pub read_only: BTreeSet<String>,
    pub inbound: BTreeSet<String>,
    /// The exceptions of `egress_denied`, for hosts that the harness tries and can do without.
    pub needless: Vec<Value>,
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
            let policy: Value = toml::from_str(text)?;
            let strings = |key| list(&policy, key).filter_map(Value::as_str).map(String::from);
            starter.read_only.extend(strings("files.read").filter(|it| it.starts_with(['.', '~'])));
            starter.inbound.extend(strings("egress.inbound"));
            starter.needless.extend(list(&policy, "rules.egress_denied.except").cloned());
            starter.restrictions.add(Restrictions::of(text));
        }
        // A session that ran through the gateway has its own entries.
        starter.restrictions.apis.clear();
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

/// The items of the list at a dotted key.
fn list<'a>(policy: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    key.split('.').try_fold(policy, Value::get).and_then(Value::as_array).into_iter().flatten()
}

fn wrote_in(sandbox: &Sandbox, folder: &str) -> bool {
    let mut written = sandbox.actions().flat_map(|actions| actions.written.keys());
    let folders = Folders { work: String::new(), ..sandbox.folders.clone() };
    let folder = format!("~/{folder}");
    written.any(|path| is_at(&places::spell(path, &folders), &folder))
}
