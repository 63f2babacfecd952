//! Alerts, as they are written out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallId, CallRef, Event, SessionId, Time, Workload, event::named};

/// One finding. It is written again under the same `id` when `count` has grown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub schema: u32,
    pub id: String,
    /// When it first happened.
    pub time: Time,
    pub rule: Rule,
    pub severity: Severity,
    pub summary: String,
    pub node: Arc<str>,
    pub sandbox: Arc<str>,
    #[serde(flatten)]
    pub workload: Arc<Workload>,
    /// Whether what it tells of was stopped.
    #[serde(default)]
    pub blocked: bool,
    pub session: Option<SessionId>,
    pub call: Option<CallRef>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<CallId>,
    pub count: u64,
    pub evidence: Vec<Event>,
}

named! {
    /// In rising order.
    Severity { Info = "info", Warning = "warning", Critical = "critical" }
}

named! {
    Rule {
        UnexplainedProcess = "unexplained_process",
        UndeclaredEffect = "undeclared_effect",
        OutlivedCall = "outlived_call",
        EgressDenied = "egress_denied",
        NoCallSource = "no_call_source",
        EventLoss = "event_loss",
        UnprotectedSandbox = "unprotected_sandbox",
        LogTampering = "log_tampering",
        DeniedCallRan = "denied_call_ran",
        CallDenied = "call_denied",
        ApprovalNeeded = "approval_needed",
        FileDenied = "file_denied",
        BaselineDeviation = "baseline_deviation",
        SecretRead = "secret_read",
        SecretEgress = "secret_egress",
        PoisonedState = "poisoned_state",
        SecretInConversation = "secret_in_conversation",
        CredentialInSandbox = "credential_in_sandbox",
        SandboxEscape = "sandbox_escape",
        MassDelete = "mass_delete",
        LimitReached = "limit_reached",
    }
}
