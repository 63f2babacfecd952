//! Carries `sandwatch allow` out.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use sandwatch_core::{
    engine::Answer,
    model::{Allowance, Input, List, text::path::path_of},
};

use super::sandbox::Sandbox;
use crate::control::{Changes, Wanted};

pub fn allow(sandbox: &mut Sandbox, wanted: &Wanted, saves: bool, by: &str) -> Result<Changes> {
    let source = sandbox.enforcement.policy.source.as_ref();
    let file = source.map(|it| Path::new(&it.cwd).join(&it.file));
    let changes = match wanted {
        Wanted::Entry(allowance) => open(sandbox, allowance.clone(), saves, by)?,
        Wanted::Alert(id) => match sandbox.state.engine().answer_to(id).map_err(Error::msg)? {
            Answer::Open(allowance) => open(sandbox, allowance, saves, by)?,
            Answer::Accept(exceptions) => {
                sandbox.feed([Input::Accepted {
                    time: sandbox.now(),
                    by: by.into(),
                    alert: id.clone(),
                }]);
                let lines = exceptions.iter().map(|it| {
                    let fields: Vec<_> = it
                        .exception()
                        .iter()
                        .map(|(key, value)| format!("{key} {value}"))
                        .collect();
                    format!("+ [rules.{}] except {}", it.rule, fields.join(" and "))
                });
                Changes { lines: lines.collect(), exceptions, ..Changes::default() }
            }
        },
    };
    Ok(Changes { file, ..changes })
}

fn open(sandbox: &mut Sandbox, mut allowance: Allowance, saves: bool, by: &str) -> Result<Changes> {
    let enforced = &sandbox.enforcement.policy;
    let found = enforced.source.clone().zip(enforced.rules.policy.clone());
    let (mut source, policy) = found.context("it has no policy, so nothing is blocked")?;
    if let Some(rest) =
        allowance.entry.strip_prefix('~').filter(|it| it.is_empty() || it.starts_with('/'))
    {
        allowance.entry = format!("{}{rest}", policy.home());
    }
    allowance.is_saved = saves;
    let at_home = allowance
        .entry
        .strip_prefix(policy.home())
        .filter(|it| it.starts_with('/') && policy.home().len() > 1);
    let written = at_home.map_or_else(
        || allowance.clone(),
        |rest| Allowance::new(allowance.list, format!("~{rest}")),
    );
    let is_same = |it: &&mut Allowance| (it.list, &it.entry) == (allowance.list, &allowance.entry);
    if !policy.is_widened_by(&allowance).map_err(Error::msg)? {
        let is_protected = sandbox
            .observer
            .jail
            .as_ref()
            .is_some_and(|it| it.protects(&path_of(&allowance.entry)));
        ensure!(
            allowance.list != List::Write || !is_protected,
            "{} is protected: change it yourself, or name it in [files] write and start a new run",
            allowance.entry
        );
        let earlier = sandbox
            .enforcement
            .policy
            .source
            .iter_mut()
            .flat_map(|it| &mut it.allowed)
            .find(is_same);
        let entry = earlier.is_some().then_some(written);
        if let Some(earlier) = earlier {
            earlier.is_saved |= saves;
        }
        let lines = vec![format!("{} is allowed already", allowance.entry)];
        return Ok(Changes { lines, entry, ..Changes::default() });
    }
    source.allowed.push(allowance.clone());
    sandbox.change_policy(source)?;
    let mut lines = vec![format!("+ {allowance}")];
    if sandbox.enforcement.is_isolated {
        lines.push(
            "The sandbox is isolated, so it has no network until `sandwatch sandbox resume`".into(),
        );
    }
    sandbox.feed([Input::Allowed { time: sandbox.now(), by: by.into(), allowance }]);
    Ok(Changes { lines, entry: Some(written), ..Changes::default() })
}
