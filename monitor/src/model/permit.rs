//! Whether a call may run, and with what rights.

use serde::{Deserialize, Serialize};

use super::{CallId, SessionId, Time, Via, event::named};

named! {
    /// What a `[[tools]]` rule does with a call, from the mildest to the strictest.
    Leave { Allow = "allow", Ask = "ask", Deny = "deny" }
}

/// What a policy says of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    pub action: Leave,
    /// The policy's lines at which the rules that matched begin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<usize>,
    /// The entries that open for the call's processes once it may run. Sorted, and without repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub egress: Vec<String>,
    /// Why it is held or denied, as a sentence for the model and for people. Empty if it is allowed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Ruling {
    /// For a call that no rule concerns.
    pub const FREE: Self =
        Self { action: Leave::Allow, lines: Vec::new(), egress: Vec::new(), reason: String::new() };
}

named! {
    /// Where a call stands with the policy.
    Standing {
        Allowed = "allowed",
        /// It waits for a person.
        Held = "held",
        Denied = "denied",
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
    pub ruling: Ruling,
    pub standing: Standing,
}
