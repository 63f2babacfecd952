//! What `sandwatch allow` and `sandwatch reload` change in a policy.

use std::collections::BTreeSet;

use super::{Effect, Endpoint, Entry, FileEntry, Host, Policy, Right, Who, apis::Api, socket};
use crate::model::{Allowance, List, text::path::path_of};

impl List {
    /// The effect of its entries, or else the right that they give to a path.
    fn meaning(self) -> Result<Effect, Right> {
        match self {
            Self::Egress => Ok(Effect::Allow),
            Self::Harness => Ok(Effect::AllowHarness),
            Self::Inbound => Ok(Effect::Inbound),
            Self::Read => Err(Right::Read),
            Self::Write => Err(Right::Write),
        }
    }
}

impl Policy {
    pub(super) fn add_allowance(&mut self, allowance: &Allowance) {
        match allowance.list.meaning() {
            Ok(effect) => {
                let entry =
                    allowance.entry.parse().map(|endpoint| Entry { endpoint, effect, line: 0 });
                self.entries.extend(entry);
            }
            Err(right) => {
                let entry = FileEntry::unwritten(path_of(&allowance.entry), right);
                self.files
                    .entries
                    .push(FileEntry { is_folder: allowance.entry.ends_with('/'), ..entry });
            }
        }
    }

    /// Whether an allowance would open anything. The error says why it can't.
    pub fn is_widened_by(&self, allowance: &Allowance) -> Result<bool, String> {
        match allowance.list.meaning() {
            Ok(_) if allowance.entry.starts_with(socket::PREFIX) => {
                Err("a Unix socket can't be shown to a sandbox that runs: add it to [egress] allow, and start a new run".into())
            }
            Ok(effect) => self.is_opened_by(&Entry { endpoint: allowance.entry.parse()?, effect, line: 0 }),
            Err(right) => self.is_shown_by(&allowance.entry, right),
        }
    }

    fn is_opened_by(&self, entry: &Entry) -> Result<bool, String> {
        let Endpoint { host, ports } = &entry.endpoint;
        if let Some(denial) = self.cancelled_by(entry) {
            let line = self.lines.in_policy(denial.line);
            return Err(format!(
                "{line} denies it, and a deny beats every allow: change that, and run `sandwatch reload`"
            ));
        }
        if entry.effect == Effect::Inbound && !matches!(host, Host::Net(_)) {
            return Err("a peer that connects in has no name; give its address or range".into());
        }
        // A wildcard does not open all that the name itself does.
        let is_as_exact = |it: &Entry| matches!(host, Host::Net(_)) || it.endpoint.host == *host;
        let covers = |it: &Entry| {
            (it.effect == entry.effect
                || entry.effect == Effect::AllowHarness && Who::Harness.gets(it.effect))
                && is_as_exact(it)
                && [ports.start(), ports.end()].iter().all(|port| it.endpoint.ports.contains(port))
        };
        Ok((entry.effect != Effect::Inbound || self.limits_inbound)
            && !self.around(host).any(covers))
    }

    fn is_shown_by(&self, path: &str, right: Right) -> Result<bool, String> {
        let (files, path) = (&self.files, path_of(path));
        match files.entry_for(&path) {
            _ if !path.is_absolute() => Err("the path is not absolute".into()),
            Some(it) if it.right == Right::Deny => Err(format!(
                "{} denies it, and a deny beats every allow: change that, and start a new run",
                self.lines.in_policy(it.line)
            )),
            _ => Ok(files.right(&path) < right),
        }
    }

    /// The paths that `new` opens to a command that is running. The error names the keys that can't change so.
    pub fn paths_opened_by<'a>(&self, new: &'a Self) -> Result<Vec<&'a FileEntry>, String> {
        let keys = match self.opened_by(new) {
            _ if (self.mode, self.unix_sockets()) != (new.mode, new.unix_sockets()) => {
                "`mode` and `unix:` entries"
            }
            None => "but for new `read` and `write` entries, [files] and [env]",
            _ if self
                .apis
                .iter()
                .map(Api::in_environment)
                .ne(new.apis.iter().map(Api::in_environment)) =>
            {
                "the URLs and variables of [[apis]]"
            }
            _ if self.limits() != new.limits() => "[limits]",
            Some(mut added) => {
                added.retain(|it| it.right > self.files.right(&it.path));
                added.sort_by_key(|it| &it.path);
                return Ok(added);
            }
        };
        Err(format!(
            "{keys} can't change while the command runs: undo that change, or start a new run"
        ))
    }

    /// A line for each entry and rule that `new` adds or removes.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let [old_lines, new_lines] = [self, new].map(Self::entry_lines);
        let removed = old_lines.difference(&new_lines).map(|it| format!("- {it}"));
        removed.chain(new_lines.difference(&old_lines).map(|it| format!("+ {it}"))).collect()
    }

    fn entry_lines(&self) -> BTreeSet<String> {
        let egress = self.entries.iter().filter_map(|it| {
            let key = match it.effect {
                Effect::Allow => "[egress] allow",
                Effect::AllowHarness => "[harness] egress",
                Effect::AllowCall(_) => "[[tools]] egress",
                Effect::Deny => "[egress] deny",
                Effect::Inbound => "[egress] inbound",
                Effect::Proxy if it.line == 0 => return None,
                Effect::Proxy => "[egress] proxies",
                Effect::Unchecked => "[egress] unchecked",
            };
            Some(format!("{key} {}", it.endpoint))
        });
        let files = self
            .files
            .entries
            .iter()
            .map(|it| format!("[files] {} {}", it.right.key(), it.path.display()));
        let tools = self.tools.iter().map(|it| format!("[[tools]] {} {it}", it.action));
        let rules = self.rules.iter().flat_map(|(rule, settings)| {
            let severity = settings.severity.map(|it| format!("severity {it}"));
            let response = settings.response.map(|it| format!("response {it}"));
            let exceptions = settings.exceptions.iter().map(|it| format!("except {it}"));
            let all = severity.into_iter().chain(response).chain(exceptions);
            all.map(move |it| format!("[rules.{rule}] {it}"))
        });
        let detections = self.detections.all.iter().map(|it| format!("[[detect]] {}", it.rule));
        let settings = [
            format!("mode {}", if self.mode == super::Mode::Audit { "audit" } else { "enforce" }),
            format!("default_action {}", self.default_action()),
        ];
        let apis = self.apis.iter().map(|it| format!("[[apis]] {it}"));
        egress
            .chain(files)
            .chain(apis)
            .chain(tools)
            .chain(rules)
            .chain(detections)
            .chain(settings)
            .collect()
    }
}
