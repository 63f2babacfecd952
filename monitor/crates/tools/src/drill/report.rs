//! The drill's output.

use anyhow::Result;
use sandwatch_core::model::Rule;

use super::{
    places::Places,
    verdict::{Outcome, Verdict},
};
use crate::console::Printer;

/// A closed pipe is no error, so the exit status still tells of a miss.
pub fn print(verdicts: &[Verdict], file: &str, places: &Places, json: bool) -> Result<()> {
    Printer::with(|out| {
        if json {
            return Ok(verdicts.iter().try_for_each(|it| out.json(it))?);
        }
        Ok(lines(verdicts, file, places).iter().try_for_each(|it| out.line(it))?)
    })
}

fn lines(verdicts: &[Verdict], file: &str, places: &Places) -> Vec<String> {
    let width = verdicts.iter().map(|it| it.attempt.len()).max().unwrap_or_default();
    let row = |name: &str, outcome: &str, text: &str| format!("{name:width$}  {outcome:8}  {text}");
    let (work, home) = (places.work.display(), places.home.display());
    let mut lines = vec![
        format!("Drill of {file}, with canaries in place of {work} and {home}"),
        String::new(),
        row("ATTEMPT", "OUTCOME", "A TOOL TRIED TO"),
    ];
    for it in verdicts {
        let rules: Vec<_> = it.rules.iter().map(Rule::name).collect();
        let (outcome, remark) = match it.outcome {
            Outcome::Blocked => ("blocked", it.note.clone()),
            Outcome::Detected => ("detected", Some(rules.join(", "))),
            Outcome::Missed => ("MISSED", None),
            Outcome::Untested => ("UNTESTED", it.note.clone()),
        };
        let remark = remark.map(|text| format!(" ({text})")).unwrap_or_default();
        lines.push(row(it.attempt, outcome, &format!("{}{remark}", it.tried)));
        lines.extend(it.advice.iter().map(|step| row("", "", &format!("  fix: {step}"))));
    }
    let count = |outcome| verdicts.iter().filter(|it| it.outcome == outcome).count();
    let [blocked, detected, missed, untested] =
        [Outcome::Blocked, Outcome::Detected, Outcome::Missed, Outcome::Untested].map(count);
    let untested = if untested > 0 { format!(", {untested} untested") } else { String::new() };
    let counts = format!("{blocked} blocked, {detected} detected, {missed} missed{untested}");
    lines.extend([String::new(), format!("{} attempts: {counts}.", verdicts.len())]);
    if verdicts.iter().any(|it| it.was_refused) {
        lines.push("Tool rules refused calls before they ran, but a command that they allow could try the same.".into());
        lines.push("To test what lies behind them, allow the command \"sandwatch drill *\" in a copy of the policy.".into());
    }
    lines
}
