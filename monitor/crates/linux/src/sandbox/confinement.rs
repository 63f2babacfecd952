//! What is put on the command beside the cgroup hooks.

use std::{sync::Arc, thread};

use anyhow::Context;
use rustix::thread::set_no_new_privs;
use sandwatch_core::policy::Policy;

use super::{inherited, landlock::Scope, seccomp::Filter, users::Users, view::View};

pub struct Confinement {
    pub view: Arc<View>,
    /// Present under an enforcing policy.
    pub restrictions: Option<Restrictions>,
}

pub struct Restrictions {
    scope: Option<Scope>,
    users: Option<Users>,
    filter: Filter,
}

impl Restrictions {
    /// No other thread may be running.
    pub fn prepare(policy: &Policy) -> anyhow::Result<Self> {
        inherited::check_streams()?;
        inherited::withhold()?;
        let scope = Scope::create().context("can't make a Landlock ruleset")?;
        let users = (scope.is_none() && policy.shapes_command()).then(stand_in).transpose()?;
        Ok(Self { scope, users, filter: Filter::build() })
    }
}

impl Confinement {
    /// For a child between fork and exec that is still root. Only makes system calls.
    pub fn enter(&self) -> rustix::io::Result<()> {
        self.view.enter()?;
        let Some(Restrictions { scope, users, filter }) = &self.restrictions else { return Ok(()) };
        users.as_ref().map_or(Ok(()), Users::enter)?;
        // Keeps setuid programs, sudo among them, from being a way out.
        set_no_new_privs(true)?;
        scope.as_ref().map_or(Ok(()), Scope::enter)?;
        filter.install()
    }
}

/// What keeps a jail closed on a kernel with no Landlock scopes.
pub fn stand_in() -> anyhow::Result<Users> {
    Users::create().context(
        "[files] and [env] can't be enforced here, since /proc would lead round them: use Linux 6.12 with Landlock on, or allow user namespaces (sysctl user.max_user_namespaces)",
    )
}

/// Tries the seccomp filter on a passing thread.
pub fn probe_filter() -> anyhow::Result<()> {
    let attempt = || set_no_new_privs(true).and_then(|()| Filter::build().install());
    let result = thread::Builder::new().spawn(attempt)?.join();
    result
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .context("can't install a filter: use a kernel built with CONFIG_SECCOMP_FILTER=y")
}
