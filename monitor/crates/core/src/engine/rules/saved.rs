//! Saves the state of rules in a checkpoint, and restores it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Check, Rules};

/// Where each rule's state is in the list that earlier releases saved.
const POSITIONS: [(usize, &str); 7] = [
    (0, "unexplained_process"),
    (2, "outlived_call"),
    (4, "no_call_source"),
    (8, "denied_call_ran"),
    (12, "unconfirmed_command"),
    (14, "mass_delete"),
    (17, "secret_egress"),
];

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum SavedRules {
    ByName(BTreeMap<String, Value>),
    /// Written by earlier releases only.
    ByPosition(Vec<Value>),
}

impl SavedRules {
    fn get(&self, name: &str) -> Option<&Value> {
        match self {
            Self::ByName(states) => states.get(name),
            Self::ByPosition(states) => states.get(POSITIONS.iter().find(|it| it.1 == name)?.0),
        }
    }
}

/// A rule with its state, if it has any, which outlasts a restart.
pub(super) trait Stateful: Check {
    fn save(&self) -> Value;

    fn restore(&mut self, saved: &Value) -> serde_json::Result<()>;
}

impl<T: Check + Serialize + DeserializeOwned> Stateful for T {
    fn save(&self) -> Value {
        // A rule that has state can't restore it from null, so a failure here is reported then.
        serde_json::to_value(self).unwrap_or_default()
    }

    fn restore(&mut self, saved: &Value) -> serde_json::Result<()> {
        T::deserialize(saved).map(|rule| *self = rule)
    }
}

impl Rules {
    pub fn save(&self) -> SavedRules {
        SavedRules::ByName(
            self.0.iter().map(|(name, rule)| ((*name).into(), rule.save())).collect(),
        )
    }

    /// Also returns how many rules had a state that can't be read. Those start afresh, as new rules do.
    pub fn restore(saved: &SavedRules) -> (Self, u64) {
        let (mut rules, mut unreadable) = (Self::default(), 0);
        for (name, rule) in &mut rules.0 {
            unreadable += u64::from(saved.get(name).is_some_and(|it| rule.restore(it).is_err()));
        }
        (rules, unreadable)
    }
}
