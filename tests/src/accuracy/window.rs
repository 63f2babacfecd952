//! The baseline: an effect belongs to whichever calls were open when it happened.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Records;

/// Each call's start and end. Times have one width and one zone, so they compare as text.
pub struct Windows<'a>(BTreeMap<&'a str, (&'a str, Option<&'a str>)>);

impl<'a> Windows<'a> {
    pub fn of(events: &'a Records) -> Self {
        let mut windows = BTreeMap::new();
        for event in events.iter() {
            let Some(id) = event["call"]["id"].as_str() else { continue };
            if event["kind"] == "call" {
                windows.entry(id).or_insert((time(event), None));
            } else if event["kind"] == "result" {
                windows.entry(id).and_modify(|(_, end)| *end = Some(time(event)));
            }
        }
        Self(windows)
    }

    pub fn open_at(&self, event: &Value) -> Vec<&'a str> {
        let now = time(event);
        let open = self
            .0
            .iter()
            .filter(|(_, (start, end))| *start <= now && end.is_none_or(|end| now <= end));
        open.map(|(id, _)| *id).collect()
    }

    /// What it alerts on: programs that start between calls. The harness's start and exit are spared.
    pub fn strays(&self, events: &Records) -> Records {
        let starts = || self.0.values().map(|(start, _)| *start);
        let (first, last) = (starts().min(), starts().max());
        events.filter(|event| {
            event["kind"] == "exec"
                && (first..last).contains(&Some(time(event)))
                && self.open_at(event).is_empty()
        })
    }
}

fn time(event: &Value) -> &str {
    event["time"].as_str().unwrap_or_default()
}
