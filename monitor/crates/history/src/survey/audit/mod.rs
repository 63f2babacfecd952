//! Compares what a policy lets each tool do with what a survey saw it do.

mod grants;
mod surface;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use sandwatch_core::{
    model::{Permission, PolicySource, SCHEMA},
    policy::{Mode, Policy, PolicyError},
};
use serde::Serialize;

use self::grants::Grants;
use super::{Sandbox, Survey};

#[derive(Serialize)]
pub struct Report {
    schema: u32,
    pub tools: Vec<Tool>,
    pub findings: BTreeSet<Finding>,
    pub holes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Tool {
    pub name: String,
    pub calls: u64,
    /// What the policy says of those calls.
    pub actions: BTreeSet<Permission>,
    pub may: Rights,
    pub did: Rights,
    /// The endpoints that the tool can send to without approval, each with its line in the policy.
    #[serde(skip)]
    outlets: BTreeSet<(usize, String)>,
}

/// What a tool may use, or did use. `None` means that there is no limit.
#[derive(Serialize)]
pub struct Rights {
    pub egress: BTreeSet<String>,
    pub programs: Option<BTreeSet<String>>,
    pub write: Option<BTreeSet<String>>,
    pub secrets: BTreeSet<String>,
}

impl Default for Rights {
    fn default() -> Self {
        let none = BTreeSet::new;
        Self { egress: none(), programs: Some(none()), write: Some(none()), secrets: none() }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub line: Option<usize>,
    pub kind: Kind,
    pub summary: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NotEnforced,
    Unused,
    Wildcard,
    HostService,
    SecretsAndSend,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn of(survey: &Survey, source: &PolicySource) -> Result<Report, PolicyError> {
    let (mut grants, mut tools) = (Grants::default(), BTreeMap::new());
    let mut findings = BTreeSet::new();
    for sandbox in &survey.sandboxes {
        let policy = Policy::parse(&as_in(sandbox, source), survey.harnesses)?;
        let verdicts = sandbox.calls.iter().map(|it| policy.judge(&it.tool, &it.intent, &it.input));
        let verdicts: Vec<_> = verdicts.collect();
        grants.add(&policy, sandbox, &verdicts);
        surface::add(&mut tools, &policy, sandbox, &verdicts);
        if policy.mode() == Mode::Audit {
            let summary = "with mode = \"audit\", nothing is blocked".into();
            findings.insert(Finding { line: None, kind: Kind::NotEnforced, summary });
        }
    }
    findings.extend(grants.findings().chain(tools.values().filter_map(Tool::leak)));
    Ok(Report {
        schema: SCHEMA,
        tools: tools.into_values().collect(),
        findings,
        holes: survey.holes(),
    })
}

/// The policy's source, with `.`, `~` and `$TMPDIR` meaning what they did in that sandbox.
fn as_in(sandbox: &Sandbox, source: &PolicySource) -> PolicySource {
    let (folders, mut source) = (&sandbox.folders, source.clone());
    for (folder, meaning) in [(&folders.work, &mut source.cwd), (&folders.home, &mut source.home)] {
        if !folder.is_empty() {
            meaning.clone_from(folder);
        }
    }
    if !folders.home.is_empty() {
        let vars = [("HOME", &folders.home), ("TMPDIR", &folders.temp)];
        source.vars.extend(vars.map(|(name, value)| (name.to_owned(), value.clone())));
    }
    source
}
