//! `sandwatch policy audit`: compares a policy with past sessions.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use sandwatch_core::{model::text::printable, policy::Policy};
use sandwatch_harness::SPECS;
use sandwatch_history::{
    describe::counted,
    survey::audit::{self, Report, Rights},
};
use sandwatch_tools::console::complain;

use super::past::Past;

const HAS_FINDINGS: u8 = 1;
/// The same status as for a usage error. CI must be able to tell a failure from a finding.
const FAILED: u8 = 2;
const SHOWN: usize = 8;

type Column = fn(&Rights) -> Option<Vec<&String>>;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    file: PathBuf,
    #[command(flatten)]
    past: Past,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> ExitCode {
    run(args).unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        FAILED.into()
    })
}

fn run(args: &Args) -> Result<ExitCode> {
    let source = super::read(&args.file)?;
    Policy::parse(&source, SPECS)?;
    let survey = args.past.survey()?;
    let report = audit::of(&survey, &source)?;
    let file = printable(&source.file, 500);
    if args.json {
        super::print(&(serde_json::to_string(&report)? + "\n"))?;
    } else {
        super::print(&format!("{file} against {}\n{}", survey.extent(), text(&report, &file)))?;
    }
    for hole in &report.holes {
        complain(format_args!("warning: a grant may only seem unused: {hole}"));
    }
    Ok(if report.findings.is_empty() { ExitCode::SUCCESS } else { HAS_FINDINGS.into() })
}

fn text(report: &Report, file: &str) -> String {
    let mut lines = Vec::new();
    for tool in &report.tools {
        let actions: Vec<_> = tool.actions.iter().map(|action| action.name()).collect();
        let calls = counted(tool.calls, "call");
        lines.extend([String::new(), format!("{} ({calls}: {})", tool.name, actions.join(", "))]);
        let rows: [(&str, Column); 4] = [
            ("reach", |it| Some(it.egress.iter().collect())),
            ("run", |it| Some(it.programs.as_ref()?.iter().collect())),
            ("write", |it| Some(it.write.as_ref()?.iter().collect())),
            ("secrets", |it| Some(it.secrets.iter().collect())),
        ];
        for (label, list) in rows {
            let [may, did] = [&tool.may, &tool.did].map(|rights| listed(list(rights)));
            if may == did {
                lines.push(format!("  {label:8} may, and did: {may}"));
            } else {
                lines.extend([format!("  {label:8} may: {may}"), format!("  {:8} did: {did}", "")]);
            }
        }
    }
    lines.push(String::new());
    for finding in &report.findings {
        let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
        lines.push(format!("{file}{line}: {}: {}", finding.kind, finding.summary));
    }
    lines.push(counted(report.findings.len() as u64, "finding"));
    lines.iter().map(|line| printable(line, 2000) + "\n").collect()
}

fn listed(all: Option<Vec<&String>>) -> String {
    let Some(all) = all else { return "anything".into() };
    let shown: Vec<_> = all.iter().take(SHOWN).map(|it| it.as_str()).collect();
    match all.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}
