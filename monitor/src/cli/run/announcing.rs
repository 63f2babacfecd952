//! Whether the command's calls will be announced before they run, for a policy that needs that.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, bail};

use super::Args;
use crate::{
    cli::{complain, hook},
    policy::{Mode, Policy},
    sandbox::account::Account,
};

/// What is missing, as the advice that mends it.
pub struct Lack(Option<String>);

impl Lack {
    /// Refuses an enforcing policy that would not be enforced, and warns of an auditing one.
    pub fn at_start(
        args: &Args,
        policy: Option<&Policy>,
        user: &Account,
        env: &[(OsString, OsString)],
    ) -> Result<Self> {
        let Some(policy) = policy.filter(|_| !args.announces_calls) else { return Ok(Self(None)) };
        let lack = user.on_files(|| Ok(Self::find(args.command[0].as_ref(), env)))?;
        lack.check(policy)?;
        if let Some(problem) = lack.problem(policy) {
            complain(format_args!("warning: {problem}"));
        }
        Ok(lack)
    }

    fn find(program: &Path, env: &[(OsString, OsString)]) -> Self {
        Self(hook::missing(program, env).map(|harness| {
            format!(
                "run `sandwatch hook install {harness}` as the command's user, or give --announces-calls if the harness posts to /v1/calls or uses `sandwatch mcp`"
            )
        }))
    }

    pub fn check(&self, policy: &Policy) -> Result<()> {
        match self.problem(policy) {
            Some(problem) if policy.mode() == Mode::Enforce => bail!(problem),
            _ => Ok(()),
        }
    }

    fn problem(&self, policy: &Policy) -> Option<String> {
        let (advice, rules) = self.0.as_ref().zip(policy.needs_announcing())?;
        Some(format!("with calls known only from logs, {rules} can only be audited: {advice}"))
    }
}
