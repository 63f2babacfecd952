//! `sandwatch policy audit`: compares a policy with past sessions.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use itertools::{Itertools, izip};
use sandwatch_core::{model::text::printable, policy::Policy};
use sandwatch_harness::SPECS;
use sandwatch_history::{
    describe::{counted, some_of},
    survey::audit::{self, Report, Rights},
};
use sandwatch_tools::console::complain;

use super::past::Past;

const HAS_FINDINGS: u8 = 1;
/// The same status as for a usage error. CI must be able to tell a failure from a finding.
const FAILED: u8 = 2;
const SHOWN: usize = 8;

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
        let actions = tool.actions.iter().join(", ");
        let calls = counted(tool.calls, "call");
        lines.extend([String::new(), format!("{} ({calls}: {actions})", tool.name)]);
        let labels = ["reach", "run", "write", "secrets"];
        for (label, may, did) in izip!(labels, listed(&tool.may), listed(&tool.did)) {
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

fn listed(Rights { egress, programs, write, secrets }: &Rights) -> [String; 4] {
    [Some(egress), programs.as_ref(), write.as_ref(), Some(secrets)].map(|list| match list {
        None => "anything".into(),
        Some(all) if all.is_empty() => "none".into(),
        Some(all) => some_of(all, SHOWN),
    })
}
