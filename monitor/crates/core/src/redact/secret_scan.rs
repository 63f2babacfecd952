//! Reduces a conversation's text, and a process's environment, to the keys in it.

use std::{collections::VecDeque, sync::LazyLock};

use regex::bytes::Regex;

use super::{
    Redactor,
    keys::{self, Found},
    names,
    scan::compile,
};
use crate::model::{Conversation, Input, Key, KeyPlace, SessionId, Via};

/// The most keys reported for one text or environment.
const MAX_KEYS: usize = 16;
const MAX_SESSIONS: usize = 256;
/// How many keys of no known form are learned from prompts.
const MAX_LEARNED: usize = 64;
const MAX_LEARNED_LEN: usize = 1024;
/// A prompt with more words is not taken for an answer to a request for a key.
const MAX_ANSWER_WORDS: usize = 12;

/// Matches a sentence that asks for a secret.
static ASKS: LazyLock<Regex> = LazyLock::new(|| {
    let request = "paste|provide|share|send|give|enter|supply|tell me|need|what is|what's|do you have|(?:can|could|may) i (?:have|get)";
    let key = "(?:api|access|secret|private|ssh|deploy|license|your|aws|openai|anthropic|stripe)[ _-]?key";
    let secret = format!(r"(?:{key}|password|passphrase|credential|secret)s?|token");
    compile(&format!(r"(?i-u)\b(?:{request})\b[^.?!\n]{{0,80}}(?:{secret})\b"))
});
static FORBIDS: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i)(?:(?-u:\b)(?:never|not|no|avoid)|n['’]t) (?:[a-z]+ ){0,2}$"));

#[derive(Default)]
pub struct SecretScan {
    /// Whether each session's last message from the agent asked for a key. Newest first.
    asked: VecDeque<(Option<SessionId>, bool)>,
    learned: usize,
}

/// "need to" describes the agent's own next step, and asks for nothing.
static PLANS: LazyLock<Regex> = LazyLock::new(|| compile(r"(?i-u)\bneed to\b"));

fn asks(message: &[u8]) -> bool {
    let message = &*PLANS.replace_all(message, &b"will"[..]);
    ASKS.find_iter(message)
        .any(|it| !FORBIDS.is_match(&message[it.start().saturating_sub(40)..it.start()]))
}

/// What a user who was asked for a key may have answered with, though nothing else marks it as one.
fn answers(prompt: &[u8]) -> Vec<Found> {
    let mut end = 0;
    let words = prompt.split(|it| it.is_ascii_whitespace() || b"`\"'".contains(it)).map(|word| {
        end += word.len() + 1;
        let start = end - word.len() - 1;
        start..start + keys::without_final_dots(word).len()
    });
    let words: Vec<_> = words.filter(|word| !word.is_empty()).take(MAX_ANSWER_WORDS + 1).collect();
    let is_password = |word: &[u8]| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        word.len() >= 8
            && kinds.iter().all(|kind| word.iter().any(kind))
            && !word.iter().any(|it| b"/._".contains(it))
    };
    let found = words.iter().filter(|_| words.len() <= MAX_ANSWER_WORDS).filter(|word| {
        let word = &prompt[(*word).clone()];
        keys::is_random(word) || words.len() == 1 && is_password(word)
    });
    found.map(|word| Found::at("secret", word.clone())).collect()
}

impl Redactor {
    /// Scans a conversation's text, and gives an [`Input::Keys`] if it holds any.
    pub fn scan_conversation(&mut self, conversation: &Conversation) -> Option<Input> {
        let Conversation { ref turn, place, ref text } = *conversation;
        let turn = turn.clone();
        let (text, sessions) = (text.as_bytes(), &mut self.secret_scan.asked);
        let Some(place) = place else {
            sessions.retain(|(session, _)| *session != turn.session);
            sessions.push_front((turn.session, asks(text)));
            sessions.truncate(MAX_SESSIONS);
            return None;
        };
        let is_prompt = place == KeyPlace::Prompt;
        let asked = sessions.iter().find(|it| is_prompt && it.0 == turn.session).map(|it| it.1);
        let mut found = self.find(text);
        if found.is_empty() && asked == Some(true) {
            found = answers(text);
        }
        // The user's own key is hidden in paths and hosts too. By OTLP a prompt may come after the call that uses it.
        if is_prompt && turn.via != Via::Otlp {
            self.learn_found(text, &found);
        }
        for part in found.iter().filter(|it| it.parts.len() == 1).flat_map(|it| &it.parts) {
            self.remember(&text[part.clone()]);
        }
        let keys = found.iter().map(|found| Key { asked, ..self.key(place, text, found) });
        let keys: Vec<_> = keys.collect();
        (!keys.is_empty()).then_some(Input::Keys { turn, keys })
    }

    /// Learns the secrets of a process's environment, and gives the keys among them. `env` holds `NAME=value`. Under
    /// one of the `plain` names, only a key of a known form is given.
    pub fn keys_in(&mut self, env: &[String], plain: &[&str]) -> Vec<Key> {
        self.remember_environment(env);
        let key = |entry: &String| {
            let (text, start) = (entry.as_bytes(), entry.find('=')? + 1);
            let (name, value) = (&text[..start - 1], &text[start..]);
            let is_named = || keys::is_random(value) && names::is_secret(name);
            let found = Some(value).filter(|value| value.len() >= 20).and_then(|_| {
                if plain.iter().any(|plain| plain.as_bytes() == name) {
                    return keys::shaped(text).next();
                }
                let known = keys::shaped(text).chain(keys::announced(text)).next();
                known.or_else(|| is_named().then(|| Found::at("secret", start..text.len())))
            })?;
            let found = Found { name: Some(0..start - 1), ..found };
            Some(self.key(KeyPlace::Environment, text, &found))
        };
        env.iter().filter_map(key).take(MAX_KEYS).collect()
    }

    fn find(&self, text: &[u8]) -> Vec<Found> {
        let known = self.scanner.learned_in(text).filter(|it| keys::is_random(&text[it.clone()]));
        let known = known.map(|range| Found::at("secret", range));
        let mut all: Vec<Found> = Vec::new();
        for found in keys::shaped(text).chain(keys::announced(text)).chain(known) {
            let value = &found.parts[0];
            let overlaps =
                |it: &Found| it.parts[0].start < value.end && value.start < it.parts[0].end;
            let repeats = |it: &Found| {
                it.parts.len() == 1 && text[it.parts[0].clone()] == text[value.clone()]
            };
            if let Some(same) = all.iter_mut().find(|it| overlaps(it) || repeats(it)) {
                same.name = same.name.take().or(found.name);
            } else if all.len() < MAX_KEYS {
                all.push(found);
            }
        }
        all
    }

    fn learn_found(&mut self, text: &[u8], found: &[Found]) {
        let values = found.iter().filter_map(|found| match &found.parts[..] {
            [value] if value.len() <= MAX_LEARNED_LEN => str::from_utf8(&text[value.clone()]).ok(),
            _ => None,
        });
        let new = values.filter(|value| self.scanner.values(value.as_bytes()).is_empty());
        let new: Vec<_> =
            new.take(MAX_LEARNED - self.secret_scan.learned).map(Into::into).collect();
        self.secret_scan.learned += new.len();
        self.scanner.learn(new);
    }

    fn key(&self, place: KeyPlace, text: &[u8], found: &Found) -> Key {
        let value: Vec<u8> = found.parts.iter().flat_map(|it| &text[it.clone()]).copied().collect();
        let variable = found.name.clone().map(|name| {
            let mut name = String::from_utf8_lossy(&text[name]).into_owned();
            self.patterns().path(&mut name);
            crate::model::text::printable(&name, 100)
        });
        Key { place, what: found.what.into(), hash: self.marker(&value), variable, asked: None }
    }
}

#[cfg(test)]
pub(super) mod tests;
