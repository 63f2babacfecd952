//! A key is in the conversation, or in a tool's environment.

use super::{Check, Finding, Scene, words};
use crate::model::{Detail, Event, KeyPlace, Rule, SessionId};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Keys;

impl Check for Keys {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Detail::Key(key) = &event.detail else { return };
        let variable = key.variable.as_deref().map(words::shown);
        let article = if key.what.starts_with(['A', 'O', 'n']) { "an" } else { "a" };
        let named =
            variable.as_ref().map(|name| format!(" under the name `{name}`")).unwrap_or_default();
        let what = format!("{article} {}{named}", words::shown(&key.what));
        let owner =
            if scene.calls.is_empty() { "a call".into() } else { words::owner(event, scene) };
        let summary = match (key.place, key.asked) {
            (KeyPlace::Environment, _) => {
                let (owner, program) = (words::owner(event, scene), words::program(event));
                let summary =
                    format!("{program} started for {owner} with {what}, which it can read.");
                let name = variable.unwrap_or_default();
                let finding = Finding::warning(Rule::CredentialInSandbox, event, name, summary);
                return found.push(finding.harmless_if(true));
            }
            (KeyPlace::Prompt, asked) => {
                let context = match asked {
                    Some(true) => "after the agent had asked for one",
                    Some(false) => "though the agent had not asked for one",
                    None => "with no message of the agent seen before it",
                };
                format!("A prompt gave the model {what}, {context}")
            }
            (KeyPlace::Call, _) => format!("The input of {owner} held {what}"),
            (KeyPlace::Result, _) => format!("The result of {owner} gave the model {what}"),
        };
        // One alert follows a key through its session.
        let session = event.session.as_ref().map_or("", SessionId::as_str);
        let (id, summary) = (format!("{}{session}", key.hash), summary + "; it was not blocked.");
        found.push(Finding::warning(Rule::SecretInConversation, event, id, summary));
    }
}
