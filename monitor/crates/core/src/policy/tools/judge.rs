//! Combines the tool rules into one verdict on a call.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    CommandPattern, Fit, ToolRule, name,
    reason::{self, Cause},
};
use crate::{
    model::{Command, Intent, Permission, ToolVerdict, text::CUT},
    policy::{
        Endpoint, Policy,
        shell::steps::{self, Kind, Step, Steps, Unreadable},
    },
};

const MISSING: Unreadable = "is missing";

/// What a rule's `command` is compared with.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    /// The call has no command, or no rule asks about it.
    Call,
    Unreadable(Unreadable),
    Step(&'a Step),
}

/// The verdicts on a call's steps so far.
struct Tally<'a> {
    policy: &'a Policy,
    /// The rules for the tool, each with the fit of its `args`.
    rules: Vec<(&'a ToolRule, Fit)>,
    doubt: Option<&'static str>,
    strictest: Option<Cause<'a>>,
    lines: BTreeSet<usize>,
    /// The rules that certainly match some step.
    granting: Vec<&'a ToolRule>,
    /// The first step that could use a grant, and is not certainly matched by any `command`.
    unmatched: Option<Subject<'a>>,
}

impl Policy {
    /// `input` may have been cut down to size. What is not there could have been anything.
    pub fn judge(&self, tool: &str, intent: &Intent, input: &Value) -> ToolVerdict {
        if self.tools.is_empty() && self.default_action() == Permission::Allow {
            return ToolVerdict::FREE;
        }
        let is_shell = matches!(intent, Intent::Run(_)) || name::is_shell(tool, self.harnesses);
        if is_shell
            && matches!(intent, Intent::Write { .. })
            && let Some(patch) = self.patch_tool(intent, input)
        {
            return self.judge(patch, intent, input);
        }
        let rules =
            self.tools.iter().filter(|rule| rule.names.matches(tool, is_shell)).map(|rule| {
                let args = rule.args.iter().map(|arg| arg.fit(intent, input, &self.place));
                (rule, args.min().unwrap_or(Fit::Certain))
            });
        let rules: Vec<_> = rules.filter(|(_, fit)| *fit != Fit::No).collect();
        let steps = match rules.iter().any(|(rule, _)| !rule.commands.is_empty()) {
            true if is_shell => self.steps(intent, input).or(Some(Err(MISSING))),
            true if *intent == Intent::Unknown => self.steps(intent, input),
            _ => None,
        };
        let mut tally = Tally {
            policy: self,
            rules,
            doubt: None,
            strictest: None,
            lines: BTreeSet::new(),
            granting: Vec::new(),
            unmatched: None,
        };
        match &steps {
            None => tally.weigh(Subject::Call, true),
            Some(Err(why)) => tally.weigh(Subject::Unreadable(why), true),
            Some(Ok(steps)) => tally.weigh_all(steps),
        }
        tally.verdict(tool)
    }

    /// None if the call has no command.
    fn steps(&self, intent: &Intent, input: &Value) -> Option<Result<Steps, Unreadable>> {
        if let Intent::Run(command) = intent {
            return Some(steps::of(command, &self.place));
        }
        let Some(fields) = input.as_object() else { return Some(Err(MISSING)) };
        let text =
            |value: &Value| value.as_str().filter(|it| !it.ends_with(CUT)).map(str::to_owned);
        let mut arguments = self.harnesses.all(|it| it.tools.shell).map(|(_, field)| field);
        let command =
            match fields.get("command").or_else(|| arguments.find_map(|it| fields.get(it))) {
                Some(Value::Array(words)) => {
                    words.iter().map(text).collect::<Option<_>>().map(Command::Argv)
                }
                Some(other) => text(other).map(Command::Shell),
                None if fields.keys().any(|key| key.ends_with(CUT)) => None,
                None => return None,
            };
        Some(steps::of(&command.unwrap_or(Command::Cut { cut: String::new() }), &self.place))
    }

    /// The patch tool that a harness runs in place of this shell command, if the command does nothing else.
    fn patch_tool(&self, intent: &Intent, input: &Value) -> Option<&'static str> {
        let Ok(Steps { list, doubt: None }) = self.steps(intent, input)? else { return None };
        self.harnesses.each().filter_map(|it| it.tools.patch).find(|tool| {
            let is_patch = |step: &Step| step.kind == Kind::Run && step.words[0].is(tool);
            list.iter().any(is_patch)
                && list.iter().all(|step| is_patch(step) || step.words[0].is("cd"))
        })
    }
}

impl<'a> Tally<'a> {
    fn weigh_all(&mut self, steps: &'a Steps) {
        self.doubt = steps.doubt;
        // If no step needs a rule, the first command does, so that `default_action` still applies.
        let any_needs_rule = steps.list.iter().any(|step| step.needs_rule);
        let first = steps.list.iter().position(|step| step.kind == Kind::Run).unwrap_or(0);
        for (at, step) in steps.list.iter().enumerate() {
            self.weigh(Subject::Step(step), step.needs_rule || (!any_needs_rule && at == first));
        }
        if steps.list.is_empty() {
            self.weigh(Subject::Call, true);
        }
    }

    fn fit(&self, pattern: &CommandPattern, subject: Subject) -> Fit {
        match subject {
            Subject::Call => Fit::No,
            _ if pattern.is_everything() => Fit::Certain,
            Subject::Unreadable(_) => Fit::Possible,
            Subject::Step(step) => {
                let best = if self.doubt.is_some() { Fit::Possible } else { Fit::Certain };
                pattern.fit(step, &self.policy.place).min(best)
            }
        }
    }

    fn weigh(&mut self, subject: Subject<'a>, needs_rule: bool) {
        let (mut is_matched, mut is_named, mut near) = (false, false, None);
        for index in 0..self.rules.len() {
            let (rule, args) = self.rules[index];
            let fits = rule.commands.iter().map(|pattern| (self.fit(pattern, subject), pattern));
            let best = fits.rev().max_by_key(|(fit, _)| *fit);
            let fit = best.map_or(args, |(fit, _)| fit.min(args));
            if fit == Fit::Certain {
                is_matched = true;
                is_named |= best.is_some_and(|(_, pattern)| {
                    !pattern.is_everything() || matches!(subject, Subject::Step(_))
                });
                if !rule.egress.is_empty()
                    && !self.granting.iter().any(|it| std::ptr::eq(*it, rule))
                {
                    self.granting.push(rule);
                }
            }
            if fit == Fit::Certain || (fit == Fit::Possible && rule.action != Permission::Allow) {
                self.lines.insert(rule.line);
                let pattern = best.map(|(_, pattern)| pattern);
                self.raise(Cause::Rule { rule, pattern, subject, is_certain: fit == Fit::Certain });
            } else if fit == Fit::Possible {
                near = near.or(Some(rule.line));
            }
        }
        if needs_rule && !is_matched {
            let action = self.policy.default_action();
            self.raise(Cause::Default { action, subject, near, doubt: self.doubt });
        }
        let is_file = matches!(subject, Subject::Step(step) if step.kind == Kind::Write);
        self.unmatched =
            self.unmatched.or((needs_rule && !is_named && !is_file).then_some(subject));
    }

    fn raise(&mut self, cause: Cause<'a>) {
        if cause.action() > self.strictest.as_ref().map_or(Permission::Allow, Cause::action) {
            self.strictest = Some(cause);
        }
    }

    fn verdict(self, tool: &str) -> ToolVerdict {
        let action = self.strictest.as_ref().map_or(Permission::Allow, Cause::action);
        let is_clean = self.unmatched.is_none() && self.doubt.is_none();
        let grants = |rule: &&&ToolRule| {
            action != Permission::Deny && (rule.commands.is_empty() || is_clean)
        };
        let egress = self.granting.iter().filter(grants).flat_map(|rule| &rule.egress);
        let egress: BTreeSet<_> = egress.map(Endpoint::to_string).collect();
        let is_withheld = |rule: &&ToolRule| {
            action == Permission::Ask
                && self.lines.contains(&rule.line)
                && rule.egress.iter().any(|it| !egress.contains(&it.to_string()))
        };
        let withheld = self.rules.iter().map(|(rule, _)| *rule).find(is_withheld);
        let withheld =
            withheld.map(|it| reason::withheld(it, self.unmatched, self.doubt, self.policy));
        ToolVerdict {
            action,
            lines: self.lines.into_iter().collect(),
            egress: egress.into_iter().collect(),
            reason: self.strictest.map(|it| it.explain(tool, self.policy)).unwrap_or_default(),
            withheld: withheld.unwrap_or_default(),
        }
    }
}
