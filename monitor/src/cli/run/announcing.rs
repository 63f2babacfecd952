//! Whether the command's calls will be announced before they run, for a policy that needs that.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, bail};
use sandwatch_core::{
    harness::Spec,
    policy::{Mode, Policy},
};
use sandwatch_harness::{
    by_program,
    hook::{Absence, Start},
};
use sandwatch_linux::sandbox::account::Account;
use sandwatch_runtime::policy_file::working_folder;
use sandwatch_tools::hook::LocalFiles;

use super::{Args, apis::Apis, warn};

pub struct Unannounced {
    /// Why the command's calls will not be announced. None if they will be.
    absence: Option<Absence>,
    /// The harness that the command is, if that will run the hook.
    pub hooked: Option<&'static str>,
}

impl Unannounced {
    /// Refuses an enforcing policy that would not be enforced, and warns of whatever else will not work.
    pub fn at_start(
        args: &Args,
        policy: Option<&Policy>,
        apis: &Apis,
        user: &Account,
        env: &[(OsString, OsString)],
    ) -> Result<Self> {
        if args.announces_calls || policy.is_none() && apis.is_empty() {
            return Ok(Self { absence: None, hooked: None });
        }
        let (cwd, etc) = (&working_folder()?, Path::new("/etc"));
        let start = Start { argv: &args.command, env, cwd, etc, files: &LocalFiles };
        let absence = user.on_files(|| Ok(start.absence()))?;
        let harness = by_program(args.command[0].as_ref());
        let hooked = harness.filter(|_| absence.is_none()).map(|it| it.spec.name);
        let lacks_hook = harness.filter(|it| absence.is_some() && it.needs_hook_for_gateway);
        if let Some(harness) = lacks_hook.filter(|_| apis.serves_harness()) {
            let Spec { title, command, .. } = harness.spec;
            warn(&format_args!(
                "{title} finds the gateway only through the hook: run `sandwatch hook install {command}` as the command's user, and let it load its extensions"
            ));
        }
        let unannounced = Self { absence: absence.filter(|_| !apis.serves_harness()), hooked };
        if let Some(policy) = policy {
            unannounced.check(policy)?;
            unannounced.problem(policy).inspect(|it| warn(it));
        }
        Ok(unannounced)
    }

    pub fn check(&self, policy: &Policy) -> Result<()> {
        match self.problem(policy) {
            Some(problem) if policy.mode() == Mode::Enforce && !self.is_backed_up(policy) => {
                bail!(problem)
            }
            _ => Ok(()),
        }
    }

    /// Whether the stop at exec can stand in for a hook that the user may have no way to turn on.
    fn is_backed_up(&self, policy: &Policy) -> bool {
        matches!(self.absence, Some(Absence::Skipped { has_log: true, .. }))
            && policy.mode() == Mode::Enforce
            && policy.gates_only_commands()
    }

    fn problem(&self, policy: &Policy) -> Option<String> {
        let (absence, rules) = self.absence.as_ref().zip(policy.needs_announcing())?;
        Some(match absence {
            Absence::NotInstalled(harness) => format!(
                "with calls known only from logs, {rules} can only be audited: run `sandwatch hook install {harness}` as the command's user, give --api so that they pass through the gateway, or give --announces-calls if the harness posts to /v1/calls or uses `sandwatch mcp`"
            ),
            Absence::Skipped { cause, .. } if self.is_backed_up(policy) => format!(
                "{cause}. A command that the policy denies or holds will be killed as it starts, with no reason for the model and no request for approval, and no call will get a rule's `egress`"
            ),
            Absence::Skipped { cause, .. } if policy.mode() == Mode::Audit => {
                format!("{cause}, so calls will be judged from its log alone")
            }
            Absence::Skipped { cause, has_log: false } => format!(
                "{cause}. Without the hook, and with no log to be sure of, nothing would enforce {rules}: turn the hook on, or start the harness directly and let it keep its log"
            ),
            Absence::Skipped { cause, .. } => format!(
                "{cause}. Without the hook only shell commands can be stopped, which is too little for {rules}: turn the hook on, or deny and ask only by `command` for \"Bash\""
            ),
        })
    }
}
