//! The sandbox can't be watched or policed.

use std::time::Duration;

use super::{Check, Finding, Scene, words};
use crate::{
    engine::command::file_name,
    model::{Detail, Event, Origin, Rule, Time, text::printable},
};

/// How the programs that run a workload on another kernel begin their names.
const RUNTIMES: &[(&str, &str)] = &[
    ("runsc", "gVisor"),
    ("containerd-shim-runsc", "gVisor"),
    ("containerd-shim-kata", "Kata"),
    ("kata-runtime", "Kata"),
    ("firecracker", "Firecracker"),
];

#[derive(serde::Serialize, serde::Deserialize)]
pub struct UnprotectedSandbox;

impl Check for UnprotectedSandbox {
    fn event(&mut self, event: &Event, scene: &Scene, found: &mut Vec<Finding>) {
        let Detail::Exec(exec) = &event.detail else { return };
        if !scene.source.setting.is_hosted
            || scene.source.is_unprotected
            || event.origin != Some(Origin::Infrastructure)
        {
            return;
        }
        // runsc runs a sealed copy of itself, which only argv names.
        let names = [event.exe.as_deref(), exec.argv.first().map(String::as_str)];
        let runs = |start| names.iter().flatten().any(|path| file_name(path).starts_with(start));
        if let Some((_, runtime)) = RUNTIMES.iter().find(|(start, _)| runs(start)) {
            let reason = format!(
                "it runs {runtime} ({}), which the host's kernel can't see into",
                words::program(event)
            );
            let finding = because(event.time, &reason);
            found.push(Finding { key: (*runtime).into(), event: Some(event.clone()), ..finding });
        }
    }
}

pub fn because(time: Time, reason: &str) -> Finding {
    let reason = printable(reason, 400);
    let summary = format!(
        "The sandbox is unprotected, because {reason}; what runs in it may be neither seen nor blocked."
    );
    Finding::at(Rule::UnprotectedSandbox, time, reason, summary)
}

pub fn unpoliced(time: Time, duration: Duration, has_gone: bool) -> Finding {
    let seconds = duration.as_secs_f64();
    let what = if has_gone {
        format!("came and went in the last {seconds:.2} s, before its policy was in force")
    } else {
        format!("ran for the last {seconds:.2} s with no policy in force")
    };
    let summary = format!(
        "The sandbox {what}; what it did then was neither seen nor blocked. Start containers through \
         sandwatch-runc or the OCI hook, which hold each until it is policed."
    );
    Finding::at(Rule::UnprotectedSandbox, time, "unpoliced".into(), summary)
}
