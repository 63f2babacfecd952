//! Alerts, as they are written out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallId, CallRef, Event, Rule, SessionId, Time, Workload, event::named};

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
    /// MITRE ATT&CK technique ids.
    #[serde(default)]
    pub attack: Vec<String>,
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
