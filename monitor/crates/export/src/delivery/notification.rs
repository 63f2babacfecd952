//! What every kind of sink says about an alert, as lines that are safe to show.

use std::path::Path;

use sandwatch_core::model::{Alert, Time, text::printable};
use sandwatch_history::store::deliveries::Delivery;

const MAX_NAME: usize = 253;
const MAX_SUMMARY: usize = 1000;
const MAX_CANDIDATES: usize = 4;

pub struct Notification {
    pub alert: Alert,
    /// The `sandwatch show` command for the alert, ready to paste.
    pub show: String,
    pub sent: Time,
    pub fires_until: Option<Time>,
}

impl Notification {
    /// `prefix` is shell text that goes before `sandwatch show`.
    pub fn new(
        delivery: &Delivery,
        prefix: &str,
        state_dir: &Path,
        sent: Time,
    ) -> serde_json::Result<Self> {
        let alert: Alert = serde_json::from_str(&delivery.alert)?;
        let words = ["sandwatch", "show", &alert.id, "--state-dir", &state_dir.to_string_lossy()];
        let show = shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default();
        let show = format!("{} {show}", prefix.trim()).trim_start().to_owned();
        Ok(Self { alert, show, sent, fires_until: delivery.fires_until })
    }

    /// Holds no text that the sandbox chose.
    pub fn title(&self) -> String {
        let Alert { severity, rule, sandbox, node, .. } = &self.alert;
        let outcome = if self.alert.blocked { "blocked" } else { "not blocked" };
        format!("{severity}: {rule} in {} on {} ({outcome})", name(sandbox), name(node))
    }

    pub fn summary(&self) -> String {
        printable(&self.alert.summary, MAX_SUMMARY)
    }

    pub fn call(&self) -> String {
        let Alert { call, candidates, .. } = &self.alert;
        let short = |text| printable(text, 80);
        if let Some(call) = call {
            return format!("{} ({})", short(call.id.as_str()), short(&call.tool));
        }
        let ids: Vec<_> =
            candidates.iter().take(MAX_CANDIDATES).map(|id| short(id.as_str())).collect();
        let more = if candidates.len() > ids.len() { ", …" } else { "" };
        if ids.is_empty() { "none".into() } else { format!("one of {}{more}", ids.join(", ")) }
    }

    /// Where the alert was raised, in the names that the operator and the runtime gave.
    pub fn place(&self) -> Vec<(&'static str, String)> {
        let Alert { node, sandbox, workload, .. } = &self.alert;
        let known = [
            ("node", Some(&**node)),
            ("sandbox", Some(&**sandbox)),
            ("namespace", workload.namespace.as_deref()),
            ("pod", workload.pod.as_deref()),
            ("container", workload.container.as_deref()),
        ];
        known.into_iter().filter_map(|(key, text)| Some((key, name(text?)))).collect()
    }

    /// A `key: value` line for each thing that the title and the summary leave out.
    pub fn details(&self) -> String {
        let mut facts = self.place();
        facts.push(("call", self.call()));
        facts.push(("time", self.alert.time.to_string()));
        facts.extend((self.alert.count > 1).then(|| ("count", self.alert.count.to_string())));
        facts.iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join("\n")
    }

    /// The whole notification as plain text.
    pub fn text(&self) -> String {
        [self.title(), self.summary(), self.details(), self.show.clone()].join("\n")
    }
}

fn name(text: &str) -> String {
    printable(text, MAX_NAME)
}
