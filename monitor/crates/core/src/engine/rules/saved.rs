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

/// A rule whose state outlasts a restart.
pub(super) trait Stateful: Check {
    fn save(&self) -> Value;

    fn restore(&mut self, saved: &Value) -> serde_json::Result<()>;
}

impl<T: Check + Serialize + DeserializeOwned> Stateful for T {
    fn save(&self) -> Value {
        // Null can't be restored, so a failure here is reported then.
        serde_json::to_value(self).unwrap_or_default()
    }

    fn restore(&mut self, saved: &Value) -> serde_json::Result<()> {
        T::deserialize(saved).map(|rule| *self = rule)
    }
}

pub(super) enum Entry {
    Saved(&'static str, Box<dyn Stateful>),
    Unsaved(Box<dyn Check>),
}

impl Entry {
    pub fn saved<T: Stateful + Default + 'static>(name: &'static str) -> Self {
        Self::Saved(name, Box::<T>::default())
    }

    pub fn unsaved(rule: impl Check + 'static) -> Self {
        Self::Unsaved(Box::new(rule))
    }

    pub fn check(&self) -> &dyn Check {
        match self {
            Self::Saved(_, rule) => rule.as_ref(),
            Self::Unsaved(rule) => rule.as_ref(),
        }
    }

    pub fn check_mut(&mut self) -> &mut dyn Check {
        match self {
            Self::Saved(_, rule) => rule.as_mut(),
            Self::Unsaved(rule) => rule.as_mut(),
        }
    }
}

impl Rules {
    pub fn save(&self) -> SavedRules {
        let states = self.0.iter().filter_map(|entry| match entry {
            Entry::Saved(name, rule) => Some(((*name).to_owned(), rule.save())),
            Entry::Unsaved(_) => None,
        });
        SavedRules::ByName(states.collect())
    }

    /// Also returns how many rules had a state that can't be read. Those start afresh, as new rules do.
    pub fn restore(saved: &SavedRules) -> (Self, u64) {
        let (mut rules, mut unreadable) = (Self::new(), 0);
        for entry in &mut rules.0 {
            if let Entry::Saved(name, rule) = entry
                && let Some(state) = saved.get(name)
            {
                unreadable += u64::from(rule.restore(state).is_err());
            }
        }
        (rules, unreadable)
    }
}
