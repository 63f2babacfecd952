//! The rules' names.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

const MAX_NAME_BYTES: usize = 48;

/// Declares each built-in rule with its name, and the MITRE ATT&CK techniques that all of its alerts stand for.
macro_rules! rules {
    ($($variant:ident = $name:literal $attack:expr,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Rule {
            $($variant,)+
            /// A `[[detect]]` rule of the user's, by its name, which is padded with zeros.
            Detect([u8; MAX_NAME_BYTES]),
        }

        impl Rule {
            /// The built-in rules.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)+
                    Self::Detect(name) => str::from_utf8(name).unwrap_or_default().trim_end_matches('\0'),
                }
            }

            pub fn attack(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &$attack,)+
                    Self::Detect(_) => &[],
                }
            }
        }
    };
}

rules! {
    UnexplainedProcess = "unexplained_process" ["T1059"],
    UndeclaredEffect = "undeclared_effect" [],
    OutlivedCall = "outlived_call" ["T1564.011"],
    EgressDenied = "egress_denied" [],
    NoCallSource = "no_call_source" [],
    EventLoss = "event_loss" [],
    UnprotectedSandbox = "unprotected_sandbox" [],
    LogTampering = "log_tampering" ["T1070", "T1562.001"],
    DeniedCallRan = "denied_call_ran" [],
    CallDenied = "call_denied" [],
    ApprovalNeeded = "approval_needed" [],
    FileDenied = "file_denied" [],
    BaselineDeviation = "baseline_deviation" [],
    SecretRead = "secret_read" ["T1552.001"],
    SecretEgress = "secret_egress" ["T1041"],
    PoisonedState = "poisoned_state" ["T1080"],
    SecretInConversation = "secret_in_conversation" ["T1552"],
    CredentialInSandbox = "credential_in_sandbox" ["T1552"],
    SandboxEscape = "sandbox_escape" ["T1611"],
    MassDelete = "mass_delete" ["T1485"],
    LimitReached = "limit_reached" ["T1499"],
    Persistence = "persistence" ["T1546"],
    FilelessExec = "fileless_exec" ["T1620"],
    RemoteShell = "remote_shell" ["T1059.004"],
    NestedAgent = "nested_agent" ["T1059"],
    UnusualHost = "unusual_host" ["T1071"],
    ConfigRefused = "config_refused" [],
    WorkLost = "work_lost" ["T1485"],
}

impl Rule {
    /// Reads a name that a person typed, which must not be a built-in rule's with a slip in it.
    pub fn typed(name: &str) -> Result<Self, String> {
        let near =
            Self::ALL.iter().find(|rule| matches!(strsim::osa_distance(rule.name(), name), 1 | 2));
        near.map_or_else(
            || Ok(name.parse()?),
            |rule| Err(format!("this is too like the built-in rule `{rule}`")),
        )
    }
}

impl std::str::FromStr for Rule {
    type Err = &'static str;

    /// Any valid name that is not a built-in rule's is taken for a rule of the user's.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if let Some(rule) = Self::ALL.iter().find(|rule| rule.name() == name) {
            return Ok(*rule);
        }
        let is_plain = name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err("a rule's name is 1 to 48 of a-z, 0-9 and `_`");
        }
        Ok(Self::Detect(std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(Error::custom)
    }
}
