//! The smallest readable policy that allows what a survey saw.

mod egress;
mod jail;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use self::{egress::Egress, jail::Jail};
use super::{Notes, Survey, commands, places};
use crate::{
    model::{Intent, PolicySource},
    policy::{Policy, PolicyError},
};

pub struct Draft {
    pub text: String,
    /// What the sessions did that the draft does not allow, and why.
    pub left_out: Vec<String>,
}

/// Entries, each with who needs it.
type List = BTreeMap<String, BTreeSet<String>>;

struct Parts {
    extent: String,
    egress: Egress,
    jail: Option<Jail>,
    /// The patterns of each tool's programs.
    profiles: BTreeMap<String, BTreeSet<String>>,
}

pub fn of(survey: &Survey, wants_jail: bool) -> Result<Draft, PolicyError> {
    let mut left_out = survey.suspect.clone();
    // The daemon does not start its sandboxes, so it can't jail them.
    let has_jail = wants_jail && survey.sandboxes.iter().all(|it| !it.is_hosted);
    let mut parts = Parts {
        extent: survey.extent(),
        egress: Egress::of(survey, &mut left_out),
        jail: has_jail.then(|| Jail::of(survey, &mut left_out)),
        profiles: profiles(survey, &mut left_out),
    };
    let left_out = left_out.lines();
    // Only the real matcher can say whether a rule covers the calls that it was made for.
    loop {
        let text = text::of(&parts, &left_out, &survey.holes());
        let (cwd, home) = ("/work".into(), "/home".into());
        let source =
            PolicySource { file: "draft".into(), text, cwd, home, ..PolicySource::default() };
        if !parts.egress.widen_what_fails(survey, &Policy::parse(&source)?) {
            return Ok(Draft { text: source.text, left_out });
        }
    }
}

fn profiles(survey: &Survey, left_out: &mut Notes) -> BTreeMap<String, BTreeSet<String>> {
    let mut profiles = BTreeMap::<_, BTreeSet<_>>::new();
    for sandbox in &survey.sandboxes {
        for call in sandbox.calls.iter().filter(|call| !call.deeds.is_suspect) {
            // A harness's own file tools start a helper only now and then, which a short session does not show.
            let is_open_ended =
                matches!(call.intent, Intent::Run(_)) || commands::is_mcp(&call.tool);
            if !is_open_ended && call.deeds.programs.is_empty() {
                continue;
            }
            if !commands::is_plain(call.kind()) {
                left_out.add(&format!(
                    "the profile of {}: its name would read as a pattern",
                    call.tool
                ));
                continue;
            }
            let profile = profiles.entry(call.kind().to_owned()).or_default();
            for exe in &call.deeds.programs {
                match places::program(exe, &sandbox.folders) {
                    Ok(pattern) => drop(profile.insert(pattern)),
                    Err(why) => left_out.add(&format!("the program {exe}: {why}")),
                }
            }
        }
    }
    profiles
}
