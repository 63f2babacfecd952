//! The parts of a policy that take rights away. They can't be learned from events, so the history keeps them for
//! `policy learn`.

use serde::{Deserialize, Serialize};
use toml::Table;

/// Deserializes from a policy file, and ignores its other keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Restrictions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_action: Option<String>,
    /// The rules that ask or deny. If `default_action` asks or denies, also the rules that allow.
    pub tools: Vec<Table>,
    /// These keep keys out of the sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub apis: Vec<Table>,
    pub approvals: Table,
    pub limits: Table,
    pub egress: Denials,
    pub files: Denials,
    pub env: Drops,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Denials {
    pub deny: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drops {
    pub drop: Vec<String>,
}

impl Restrictions {
    /// The restrictions of all of a valid policy's files.
    pub fn of_source(source: &crate::model::PolicySource) -> Self {
        let mut all = Self::default();
        source.files().for_each(|(_, text)| all.add(Self::of(text)));
        all
    }

    /// Reads the restrictions from a valid policy's text, or from the output of [`Self::text`].
    pub fn of(text: &str) -> Self {
        let mut found: Self = toml::from_str(text).unwrap_or_default();
        found.default_action.take_if(|action| action == "allow");
        if found.default_action.is_none() {
            let restricts =
                |rule: &Table| rule.get("action").is_some_and(|it| it.as_str() != Some("allow"));
            found.tools.retain(restricts);
        }
        found
    }

    /// The restrictions as TOML. None if there are none.
    pub fn text(&self) -> Option<String> {
        toml::to_string(self).ok().filter(|_| *self != Self::default())
    }

    /// Adds another policy's restrictions. Where both set one value, a denial wins, and otherwise the other policy.
    pub fn add(&mut self, other: Self) {
        fn join<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
            for item in more {
                if !all.contains(&item) {
                    all.push(item);
                }
            }
        }
        if self.default_action.as_deref() != Some("deny") {
            self.default_action = other.default_action.or(self.default_action.take());
        }
        join(&mut self.tools, other.tools);
        join(&mut self.apis, other.apis);
        join(&mut self.egress.deny, other.egress.deny);
        join(&mut self.files.deny, other.files.deny);
        join(&mut self.env.drop, other.env.drop);
        self.approvals.extend(other.approvals);
        self.limits.extend(other.limits);
    }
}
