//! The smallest readable policy that allows what a survey saw, and protects as a starter does.

mod egress;
mod jail;
mod starter;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use sandwatch_core::{
    model::{Intent, Permission, PolicySource},
    policy::{Policy, Restrictions},
};

use self::{egress::Egress, jail::Jail, starter::Starter};
use super::{Notes, Survey, commands, places};

pub struct Draft {
    pub text: String,
    /// What the sessions did that the draft does not allow, and why.
    pub left_out: Vec<String>,
}

/// Entries, each with who needs it.
type List = BTreeMap<String, BTreeSet<String>>;

struct Parts<'a> {
    extent: String,
    egress: Egress<'a>,
    jail: Option<Jail>,
    starter: Starter,
    /// The restrictions of the starter, and of the policies that the sessions ran under.
    restrictions: Restrictions,
    /// The patterns of each tool's programs.
    profiles: List,
}

pub fn of(survey: &Survey, wants_jail: bool) -> anyhow::Result<Draft> {
    let mut left_out = survey.suspect.clone();
    let mut starter = Starter::of(survey)?;
    if survey.sandboxes.iter().any(|it| it.has_visitors || it.is_hosted) {
        starter.inbound.clear();
    }
    let mut restrictions = starter.restrictions.clone();
    restrictions.add(survey.restrictions.clone());
    // The daemon does not start its sandboxes, so it can't jail them, limit them or drop their variables.
    let is_hosted = survey.sandboxes.iter().any(|it| it.is_hosted);
    if is_hosted {
        (restrictions.env, restrictions.limits) = Default::default();
    }
    let mut parts = Parts {
        extent: survey.extent(),
        egress: Egress::of(survey, &starter, &mut left_out),
        jail: (wants_jail && !is_hosted).then(|| Jail::of(survey, &starter, &mut left_out)),
        profiles: profiles(survey, &mut left_out),
        starter,
        restrictions,
    };
    // Only the real matcher can say whether a rule covers the calls that it was made for.
    loop {
        let (cwd, home) = ("/work".into(), "/home".into());
        let text = text::of(&parts, &[], &[]);
        let source =
            PolicySource { file: "draft".into(), text, cwd, home, ..PolicySource::default() };
        let policy = Policy::parse(&source, survey.harnesses)?;
        if !parts.egress.widen_what_fails(&policy) {
            note_denials(survey, &policy, &mut left_out);
            let left_out = left_out.lines();
            return Ok(Draft { text: text::of(&parts, &left_out, &survey.holes()), left_out });
        }
    }
}

/// Notes the calls that ran in an audit, and that a rule which is kept will deny.
fn note_denials(survey: &Survey, draft: &Policy, left_out: &mut Notes) {
    for call in survey.sandboxes.iter().flat_map(|it| &it.calls).filter(|it| !it.actions.is_suspect)
    {
        if draft.judge(&call.tool, &call.intent, &call.input).action == Permission::Deny {
            let asked = commands::describe(&call.tool, &call.intent);
            left_out.add(&format!("{asked}, which the rules that are kept deny"));
        }
    }
}

fn profiles(survey: &Survey, left_out: &mut Notes) -> BTreeMap<String, BTreeSet<String>> {
    let mut profiles = BTreeMap::<_, BTreeSet<_>>::new();
    for sandbox in &survey.sandboxes {
        for call in sandbox.calls.iter().filter(|call| !call.actions.is_suspect) {
            // A harness's own file tools start a helper only now and then, which a short session does not show.
            let is_open_ended =
                matches!(call.intent, Intent::Run(_)) || commands::is_mcp(&call.tool);
            if !is_open_ended && call.actions.programs.is_empty() {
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
            if matches!(call.intent, Intent::Run(_)) {
                profile.extend(places::SYSTEM_SHELLS.map(String::from));
            }
            for exe in &call.actions.programs {
                match places::program(exe, &sandbox.folders) {
                    Ok(pattern) => drop(profile.insert(pattern)),
                    Err(why) => left_out.add(&format!("the program {exe}: {why}")),
                }
            }
        }
    }
    profiles
}
