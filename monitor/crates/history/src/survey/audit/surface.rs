//! The attack surface of each tool that was seen: what it may do, and what it did.

use std::collections::{BTreeMap, BTreeSet};

use sandwatch_core::{
    harness::Specs,
    model::{Intent, Permission, ToolVerdict, text},
    policy::{Effect, Policy, Right, secrets},
};

use super::{Finding, Kind, Rights, Tool};
use crate::survey::{Actions, Call, Sandbox, commands, peers::Peer, places, some_of};

/// Adds a sandbox's calls to their tools, which are keyed by name.
pub fn add(
    tools: &mut BTreeMap<String, Tool>,
    policy: &Policy,
    sandbox: &Sandbox,
    verdicts: &[ToolVerdict],
) {
    let (exposed, mut met) = (exposed(policy, sandbox), BTreeSet::new());
    for (call, verdict) in sandbox.calls.iter().zip(verdicts) {
        let new = |name: &String| Tool { name: name.clone(), ..Tool::default() };
        let tool = tools.entry(call.tool.to_string()).or_insert_with_key(new);
        tool.calls += 1;
        tool.actions.insert(verdict.action);
        tool.did(&call.actions, sandbox, policy.harnesses());
        tool.may_run(policy, verdict);
        let is_open_ended = is_open_ended(call);
        if met.insert((&call.tool, is_open_ended)) {
            tool.may.secrets.extend(exposed.iter().cloned());
            tool.may_write(policy, sandbox);
            if is_open_ended {
                tool.may_reach(policy, call);
            }
        }
    }
}

impl Tool {
    /// The finding for a tool that can both read a secret and send it.
    pub(super) fn leak(&self) -> Option<Finding> {
        let (line, _) = self.outlets.first().filter(|_| !self.may.secrets.is_empty())?;
        let summary = format!(
            "{} can read {}, and can send to {}",
            text::printable(&self.name, 200),
            some_of(&self.may.secrets),
            some_of(self.outlets.iter().map(|(_, entry)| entry)),
        );
        Some(Finding { line: Some(*line), kind: Kind::SecretsAndSend, summary })
    }

    fn did(&mut self, actions: &Actions, sandbox: &Sandbox, harnesses: Specs) {
        let (Rights { egress, programs, write, secrets }, folders) =
            (&mut self.did, &sandbox.folders);
        let reached = actions.peers.keys().filter(|peer| !matches!(peer, Peer::Lookup(_)));
        egress.extend(reached.map(ToString::to_string));
        let program = |exe: &str| places::program(exe, folders).unwrap_or_else(|_| exe.to_owned());
        programs.get_or_insert_default().extend(actions.programs.iter().map(|exe| program(exe)));
        let roots = actions.written.keys().filter_map(|path| places::root(path, folders, true));
        write.get_or_insert_default().extend(roots.map(|root| places::spell(root, folders)));
        secrets.extend(opened_secrets(actions, harnesses));
    }

    fn may_run(&mut self, policy: &Policy, verdict: &ToolVerdict) {
        let matched = policy.tools().iter().filter(|rule| verdict.lines.contains(&rule.line));
        let profiles: Vec<_> = matched.filter_map(|rule| rule.programs.as_ref()).collect();
        match &mut self.may.programs {
            _ if verdict.action == Permission::Deny => {}
            unlimited if profiles.is_empty() => *unlimited = None,
            Some(programs) => programs.extend(profiles.into_iter().flatten().cloned()),
            None => {}
        }
    }

    fn may_write(&mut self, policy: &Policy, sandbox: &Sandbox) {
        let writable = policy.files().entries.iter().filter(|entry| entry.right == Right::Write);
        let paths = writable.map(|entry| text::path::spell(&entry.path));
        match &mut self.may.write {
            Some(write) if policy.files().is_jail => {
                write.extend(paths.map(|it| places::spell(&it, &sandbox.folders)));
            }
            unlimited => *unlimited = None,
        }
    }

    fn may_reach(&mut self, policy: &Policy, call: &Call) {
        let rules = policy.tools().iter().filter(|rule| {
            [&call.tool, call.kind()].iter().any(|it| rule.is_for(it, policy.harnesses()))
        });
        // No call of the tool gets past a rule for all of them, nor past the default if no rule allows it.
        let is_watched =
            rules.clone().any(|rule| rule.is_blanket() && rule.action != Permission::Allow)
                || policy.default_action() != Permission::Allow
                    && rules.clone().all(|rule| rule.action != Permission::Allow);
        let shared = policy.entries().iter().filter(|entry| entry.effect == Effect::Allow);
        let shared = shared.map(|entry| (entry.line, &entry.endpoint, Permission::Allow));
        let own = rules.flat_map(|rule| rule.egress.iter().map(|it| (rule.line, it, rule.action)));
        for (line, endpoint, action) in shared.chain(own) {
            self.may.egress.insert(endpoint.to_string());
            if action == Permission::Allow && !is_watched {
                self.outlets.insert((line, endpoint.to_string()));
            }
        }
    }
}

/// Whether a call works through processes other than the harness. A harness's file tools mostly do not.
fn is_open_ended(call: &Call) -> bool {
    matches!(call.intent, Intent::Run(_))
        || commands::is_mcp(&call.tool)
        || call.actions.peers.values().any(|reach| reach.by_others)
}

/// The secrets that a policy could hide, each by its built-in place if it is in one.
fn opened_secrets(actions: &Actions, harnesses: Specs) -> impl Iterator<Item = String> {
    let can_be_hidden =
        |name: &&String| !secrets::is_work_env(name) && secrets::environ_of(name).is_none();
    actions.secrets.iter().filter(can_be_hidden).map(move |name| {
        let place = name.strip_prefix("~/").and_then(|it| secrets::holding(it, harnesses));
        place.map_or_else(|| name.clone(), |place| format!("~/{place}"))
    })
}

/// The secrets that the policy leaves readable. If the sandbox's home is unknown, those that it was seen to open.
fn exposed(policy: &Policy, sandbox: &Sandbox) -> BTreeSet<String> {
    let home = &sandbox.folders.home;
    let opened = sandbox.actions().flat_map(|it| opened_secrets(it, policy.harnesses()));
    if home.is_empty() {
        return opened.collect();
    }
    let is_readable = |name: &String| match name.strip_prefix('~') {
        Some(rest) => policy.may_read(&format!("{home}{rest}")),
        None => policy.may_read(name),
    };
    let built_in = secrets::usual_places(policy.harnesses()).map(|place| format!("~/{place}"));
    // A pattern that applies in any folder counts only through the files that it was seen to match.
    let listed = policy.files().secrets.bases().filter(|base| policy.may_read(base));
    let listed = listed.map(|base| places::spell(base, &sandbox.folders));
    built_in.chain(opened).filter(is_readable).chain(listed).collect()
}
