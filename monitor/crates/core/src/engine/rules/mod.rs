//! The rules, one to a file.

mod baseline_deviation;
mod decisions;
mod denial;
mod denied_call_ran;
mod egress_denied;
mod event_loss;
mod file_denied;
mod fileless_exec;
mod formats;
mod keys;
mod limit_reached;
mod listed;
mod log_tampering;
mod mass_delete;
mod no_call_source;
mod outlived_call;
mod poisoned_state;
mod remote_shell;
mod reverted;
mod sandbox_escape;
mod saved;
mod secret_egress;
mod secret_read;
mod unconfirmed_command;
mod undeclared_effect;
mod unexplained_process;
mod unprotected_sandbox;
mod unusual_host;
mod words;
mod work_lost;

pub use denial::{Blocks, Remedy};
pub use limit_reached::limit_reached;
pub use log_tampering::{forged, spoils_log};
pub use poisoned_state::inherited;
pub use sandbox_escape::is_runtime as is_runtime_socket;
pub use saved::SavedRules;
use saved::Stateful;
pub use secret_read::may_warn;
use serde::{Deserialize, Serialize};
pub use unprotected_sandbox::{because as unprotected, unpoliced};
pub use work_lost::work_lost;

use super::{
    calls::CallCell,
    in_process::HarnessFiles,
    intent::{Context, Judged},
    lineage::Lineage,
};
use crate::{
    model::{
        Event, HarnessName, LogNews, Rule, SandboxInfo, Severity, Time, UsualHosts,
        program::Program,
    },
    policy::Policy,
};

trait Check {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>);

    /// Whether it needs ticks.
    fn is_waiting(&self) -> bool {
        false
    }

    fn tick(&mut self, _now: Time, _source: &Source, _found: &mut Vec<Finding>) {}

    fn end(&mut self, _now: Time, _source: &Source, _found: &mut Vec<Finding>) {}
}

pub struct Rules(Vec<(&'static str, Box<dyn Stateful>)>);

impl Default for Rules {
    /// Checkpoints refer to a rule's state by the name given here, so a released name never changes.
    fn default() -> Self {
        Self(vec![
            ("unexplained_process", Box::<unexplained_process::UnexplainedProcess>::default()),
            ("undeclared_effect", Box::new(undeclared_effect::UndeclaredEffect)),
            ("outlived_call", Box::<outlived_call::OutlivedCall>::default()),
            ("egress_denied", Box::new(egress_denied::EgressDenied)),
            ("no_call_source", Box::<no_call_source::NoCallSource>::default()),
            ("event_loss", Box::new(event_loss::EventLoss)),
            ("unprotected_sandbox", Box::new(unprotected_sandbox::UnprotectedSandbox)),
            ("log_tampering", Box::new(log_tampering::LogTampering)),
            ("denied_call_ran", Box::<denied_call_ran::DeniedCallRan>::default()),
            ("decisions", Box::new(decisions::Decisions)),
            ("file_denied", Box::new(file_denied::FileDenied)),
            ("baseline_deviation", Box::new(baseline_deviation::BaselineDeviation)),
            ("unconfirmed_command", Box::<unconfirmed_command::UnconfirmedCommand>::default()),
            ("sandbox_escape", Box::new(sandbox_escape::SandboxEscape)),
            ("mass_delete", Box::<mass_delete::MassDelete>::default()),
            ("keys", Box::new(keys::Keys)),
            ("secret_read", Box::new(secret_read::SecretRead)),
            ("secret_egress", Box::<secret_egress::SecretEgress>::default()),
            ("reverted", Box::<reverted::Reverted>::default()),
            ("listed", Box::new(listed::Listed)),
            ("fileless_exec", Box::new(fileless_exec::FilelessExec)),
            ("remote_shell", Box::<remote_shell::RemoteShell>::default()),
            ("unusual_host", Box::new(unusual_host::UnusualHost)),
        ])
    }
}

impl Rules {
    fn ask(&mut self, mut question: impl FnMut(&mut dyn Check, &mut Vec<Finding>)) -> Vec<Finding> {
        let mut found = Vec::new();
        for (_, rule) in &mut self.0 {
            question(rule.as_mut(), &mut found);
        }
        found
    }

    pub fn event(&mut self, event: &Event, scene: &Scene) -> Vec<Finding> {
        self.ask(|rule, found| rule.event(event, scene, found))
    }

    pub fn tick(&mut self, now: Time, source: &Source) -> Vec<Finding> {
        self.ask(|rule, found| rule.tick(now, source, found))
    }

    pub fn end(&mut self, now: Time, source: &Source) -> Vec<Finding> {
        self.ask(|rule, found| rule.end(now, source, found))
    }

    pub fn is_waiting(&self) -> bool {
        self.0.iter().any(|(_, rule)| rule.is_waiting())
    }
}

/// What surrounds an event.
pub struct Scene<'a> {
    /// Its call, or the candidates of a tie.
    pub calls: &'a [CallCell],
    pub lineage: Option<&'a Lineage>,
    /// Present with a lineage.
    pub context: Option<Context<'a>>,
    /// Present for an effect of a tool's.
    pub judged: Option<&'a Judged<'a>>,
    pub files: &'a HarnessFiles,
    pub source: &'a Source,
    pub policy: &'a Policy,
    /// The process is a container runtime on its way in from outside.
    pub is_runtime: bool,
}

impl Scene<'_> {
    /// What the event's process runs.
    fn program(&self) -> Option<&Program> {
        self.context?.ancestry.last()
    }

    /// Whether the lack of a call for this lineage may only mean that calls can't be read. A known harness that has
    /// logged none is suspected of that only when it runs what looks like a call's command.
    fn lacks_source(&self) -> bool {
        let may_lack = !self.source.has_calls && !self.source.formats.has_other_cause();
        let Some(lineage) = self.lineage.filter(|_| may_lack) else { return false };
        if self.source.setting.is_hosted && lineage.harness.is_none() {
            // Only a harness outside the sandbox could have asked for it.
            return self.source.misses_harness();
        }
        lineage.is_generic() || lineage.is_wrapped
    }

    /// Tells this scene's calls from all others, for an alert's key.
    fn calls_key(&self) -> String {
        let numbers: Vec<String> =
            self.calls.iter().map(|call| call.borrow().number.to_string()).collect();
        numbers.join(",")
    }
}

/// How reading calls has gone so far.
#[derive(Clone, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Source {
    /// The first harness found, and its log.
    pub harness: Option<(HarnessName, String)>,
    pub has_calls: bool,
    /// Some have come from the model's answers, and so none is missing.
    #[serde(default)]
    pub has_gateway: bool,
    /// Calls come by OTLP, in batches up to this far apart.
    pub export_delay: Option<std::time::Duration>,
    pub trouble: Option<LogNews>,
    pub formats: formats::Formats,
    #[serde(default)]
    pub usual_hosts: UsualHosts,
    pub is_unprotected: bool,
    /// When the sandbox was last isolated, and when that ended.
    pub isolation: Option<(Time, Option<Time>)>,
    #[serde(skip)]
    pub is_restarting: bool,
    #[serde(skip)]
    pub has_ended: bool,
    #[serde(skip)]
    pub setting: Setting,
}

/// The facts of the sandbox and its policy that rules depend on.
#[derive(Clone, Copy, Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Setting {
    pub is_hosted: bool,
    pub is_in_pod: bool,
    pub may_lack_calls: bool,
    pub has_outside_harness: bool,
    pub adopted: Option<Time>,
    /// The policy gives the harness rights of its own, which go to the likeliest process until a harness is found.
    pub has_harness_rights: bool,
}

impl Source {
    pub fn of(sandbox: &SandboxInfo) -> Self {
        let SandboxInfo { is_hosted, may_lack_calls, has_outside_harness, adopted, .. } = *sandbox;
        let setting = Setting {
            is_hosted,
            is_in_pod: sandbox.workload.pod.is_some(),
            may_lack_calls,
            has_outside_harness,
            adopted,
            has_harness_rights: false,
        };
        Self { setting, ..Self::default() }
    }

    /// Whether calls are expected, and nothing has been seen of whoever should log them.
    fn misses_harness(&self) -> bool {
        !(self.setting.may_lack_calls || self.is_unprotected || self.has_calls)
            && self.harness.is_none()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub time: Time,
    /// Findings of one rule and severity with the same key are one alert.
    pub key: String,
    pub summary: String,
    /// MITRE ATT&CK technique ids, if they are more exact than the rule's.
    #[serde(default)]
    pub attack: Vec<String>,
    /// With 0, it can raise an alert but adds nothing to one.
    pub count: u64,
    pub event: Option<Event>,
    /// What led up to `event`, oldest first. It goes ahead of that in a new alert's evidence.
    pub chain: Vec<Event>,
}

impl Finding {
    /// A warning that has no event behind it.
    fn at(rule: Rule, time: Time, key: String, summary: String) -> Self {
        let severity = Severity::Warning;
        let (attack, chain) = Default::default();
        Self { rule, severity, time, key, summary, attack, count: 1, event: None, chain }
    }

    fn warning(rule: Rule, event: &Event, key: String, summary: String) -> Self {
        let count = event.count.unwrap_or(1);
        Self { count, event: Some(event.clone()), ..Self::at(rule, event.time, key, summary) }
    }

    fn harmless_if(self, is_harmless: bool) -> Self {
        Self { severity: if is_harmless { Severity::Info } else { self.severity }, ..self }
    }
}
