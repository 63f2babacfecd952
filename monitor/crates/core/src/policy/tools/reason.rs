//! Why a call is held or denied, in words.

use super::{CommandPattern, ToolRule, judge::Subject};
use crate::{
    model::{Permission, text::printable},
    policy::{
        Policy,
        shell::steps::{Kind, Step, Word},
    },
};

const SHOWN_CHARS: usize = 120;
const MAX_WORDS: usize = 3;
const MAX_REASON_CHARS: usize = 1000;

pub(super) enum Cause<'a> {
    Rule {
        rule: &'a ToolRule,
        pattern: Option<&'a CommandPattern>,
        subject: Subject<'a>,
        is_certain: bool,
    },
    Default {
        action: Permission,
        subject: Subject<'a>,
        /// The line of a rule that would have allowed it, had the match been certain.
        near: Option<usize>,
        doubt: Option<&'static str>,
    },
}

/// Shows enough of a step to identify the command. Calls are judged before they are redacted, so no value is shown.
fn shown(step: &Step) -> String {
    let first = step.words[0].shown();
    let text = match step.kind {
        Kind::Write => format!("> {first}"),
        Kind::Set => format!("{}=…", first.split('=').next().unwrap_or_default()),
        Kind::Run => {
            let is_plain = |word: &Word| match word.shape.as_slice() {
                [b'-', letters @ ..] => {
                    letters.len() <= 3 && letters.iter().all(u8::is_ascii_alphabetic)
                }
                name => (1..=12).contains(&name.len()) && name.iter().all(u8::is_ascii_lowercase),
            };
            let mut words = vec![first];
            for pair in step.words.windows(2) {
                if words.len() == MAX_WORDS
                    || !is_plain(&pair[1])
                    || pair[0].shape.starts_with(b"-")
                {
                    words.push("…".into());
                    break;
                }
                words.push(pair[1].shown());
            }
            words.join(" ")
        }
    };
    format!("`{}`", printable(&text, SHOWN_CHARS))
}

/// Why a call does not get the `egress` of a rule that concerns it. `unmatched` is a step that no rule names.
pub(super) fn withheld(
    rule: &ToolRule,
    unmatched: Option<Subject>,
    doubt: Option<&str>,
    policy: &Policy,
) -> String {
    let why = match (doubt, unmatched) {
        (Some(why), _) | (_, Some(Subject::Unreadable(why))) => format!("the command {why}"),
        (_, Some(Subject::Step(step))) => {
            format!(
                "the call also runs {}, which no rule names for certain and which would get it too",
                shown(step)
            )
        }
        _ => "the call does not match it for certain".into(),
    };
    let egress: Vec<_> = rule.egress.iter().map(ToString::to_string).collect();
    format!(
        "egress to {}, which {} grants, since {why}",
        egress.join(", "),
        policy.lines.in_policy(rule.line)
    )
}

impl Cause<'_> {
    pub fn action(&self) -> Permission {
        match self {
            Self::Rule { rule, .. } => rule.action,
            Self::Default { action, .. } => *action,
        }
    }

    pub fn explain(&self, tool: &str, policy: &Policy) -> String {
        let verb =
            if self.action() == Permission::Deny { "denies" } else { "asks for approval of" };
        let (Self::Rule { subject, .. } | Self::Default { subject, .. }) = self;
        let call = format!("this call of {}", printable(tool, SHOWN_CHARS));
        let (what, unread) = match subject {
            Subject::Call => (call.clone(), String::new()),
            Subject::Unreadable(why) => (call.clone(), format!(", since the command {why}")),
            Subject::Step(step) => (shown(step), String::new()),
        };
        match self {
            Self::Rule { rule, pattern, is_certain, .. } => {
                let matches = if *is_certain { "matches" } else { "could match" };
                let why = match pattern {
                    Some(it) => format!(
                        ": it {matches} `{}`{unread}",
                        printable(&it.to_string(), SHOWN_CHARS)
                    ),
                    None if rule.args.is_empty() => String::new(),
                    None => {
                        format!(": it {matches} {}", printable(&rule.to_string(), 2 * SHOWN_CHARS))
                    }
                };
                let own = match rule.reason.as_str() {
                    "" => String::new(),
                    own => format!(" ({})", printable(own, MAX_REASON_CHARS)),
                };
                let what = if rule.commands.is_empty() { call } else { what };
                format!("{} {verb} {what}{why}{own}", policy.lines.in_policy(rule.line))
            }
            Self::Default { near, doubt, .. } => {
                let why = match (near, doubt) {
                    _ if !unread.is_empty() => format!("no rule can allow it{unread}"),
                    (Some(_), Some(doubt)) => {
                        format!("no rule can allow it, since the command {doubt}")
                    }
                    (Some(line), None) => format!(
                        "it does not match {} for certain, and no other rule allows it",
                        policy.lines.name(*line)
                    ),
                    (None, _) => "no rule allows it".into(),
                };
                let line =
                    policy.lines.in_policy(policy.default_action.map_or(0, |(_, line)| line));
                format!("{line} (default_action) {verb} {what}: {why}")
            }
        }
    }
}
