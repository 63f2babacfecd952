//! Whether a call may run, and with what rights.

use serde::{Deserialize, Serialize};

use super::{CallId, SessionId, Time, Via, event::named};

named! {
    /// What a `[[tools]]` rule does with a call, from the mildest to the strictest.
    Permission { Allow = "allow", Ask = "ask", Deny = "deny" }
}

/// What a policy says of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolVerdict {
    pub action: Permission,
    /// The policy's lines at which the rules that matched begin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<usize>,
    /// The entries that open for the call's processes once it may run. Sorted, and without repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<String>,
    /// Why it is held or denied, as a sentence for the model and for people. Empty if it is allowed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Which rule's `egress` it does not get though the rule is about it, and why.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub withheld: String,
}

impl ToolVerdict {
    /// For a call that no rule concerns.
    pub(crate) const FREE: Self = Self {
        action: Permission::Allow,
        lines: Vec::new(),
        egress: Vec::new(),
        reason: String::new(),
        withheld: String::new(),
    };
}

named! {
    /// Where a call stands with the policy.
    ApprovalState {
        Allowed = "allowed",
        /// It waits for a person.
        Held = "held",
        Denied = "denied",
        /// The harness asks its user.
        Prompted = "prompted",
        /// In audit mode, nothing is held or denied.
        WouldAsk = "would_ask",
        WouldDeny = "would_deny",
    }
}

/// What the monitor has answered, or has yet to answer, to a synchronous source. It follows its call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub time: Time,
    pub id: CallId,
    pub session: SessionId,
    pub via: Via,
    #[serde(rename = "ruling")]
    pub verdict: ToolVerdict,
    pub standing: ApprovalState,
    #[serde(flatten)]
    pub note: Note,
}

impl Permission {
    /// The standing of a call that nothing holds back.
    pub fn unenforced(self) -> ApprovalState {
        match self {
            Self::Allow => ApprovalState::Allowed,
            Self::Ask => ApprovalState::WouldAsk,
            Self::Deny => ApprovalState::WouldDeny,
        }
    }
}

named! {
    /// How far an approval goes.
    Scope { Once = "once", Session = "session" }
}

/// What a person had to do with a decision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<HoldRequest>,
}

/// The question about a held call, as records show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldRequest {
    /// What `approve` and `deny` take.
    pub id: String,
    pub expires: Time,
    /// The command, or the arguments as JSON.
    pub subject: String,
    /// Some of `subject` is redacted or cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    pub so_far: String,
    pub earlier: String,
}

/// A `decision` event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    pub standing: ApprovalState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<usize>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub withheld: String,
    /// No synchronous source asked, so the call was judged at its exec, or after the fact.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unasked: bool,
    #[serde(flatten)]
    pub note: Note,
}

impl Decided {
    pub fn new(standing: ApprovalState, verdict: ToolVerdict, note: Note) -> Self {
        let ToolVerdict { lines, egress, reason, withheld, .. } = verdict;
        Self { standing, lines, reason, egress, withheld, unasked: false, note }
    }
}

/// The rights that come with these entries, for a sentence.
pub fn gains(egress: &[String]) -> String {
    if egress.is_empty() {
        "no rights beyond the sandbox's".into()
    } else {
        format!("egress to {}", egress.join(", "))
    }
}
