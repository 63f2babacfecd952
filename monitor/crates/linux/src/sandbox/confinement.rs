//! What confines the command besides the cgroup hooks: its mounts, Landlock, a user namespace and seccomp.

use std::sync::Arc;

use anyhow::Context;
use rustix::thread::set_no_new_privs;
use sandwatch_core::policy::Policy;

use super::{
    inherited, landlock::Scope, seccomp::Filter, user_namespace::UserNamespace, view::View,
};
use crate::sys::on_temporary_thread;

#[derive(Clone)]
pub struct Confinement {
    pub view: Arc<View>,
    /// Present under an enforcing policy.
    pub restrictions: Option<Arc<Restrictions>>,
}

pub struct Restrictions {
    scope: Option<Scope>,
    users: Option<UserNamespace>,
    filter: Filter,
}

impl Restrictions {
    /// No other thread may be running.
    pub fn prepare(policy: &Policy) -> anyhow::Result<Self> {
        inherited::check_streams()?;
        inherited::withhold()?;
        let scope = Scope::create().context("can't make a Landlock ruleset")?;
        let users =
            (scope.is_none() && policy.shapes_command()).then(fallback_namespace).transpose()?;
        Ok(Self { scope, users, filter: Filter::build() })
    }
}

impl Confinement {
    /// For a child between fork and exec that is still root. Only makes system calls.
    pub fn enter(&self) -> rustix::io::Result<()> {
        self.view.enter()?;
        let Some(restrictions) = &self.restrictions else { return Ok(()) };
        let Restrictions { scope, users, filter } = &**restrictions;
        users.as_ref().map_or(Ok(()), UserNamespace::enter)?;
        // Keeps setuid programs, sudo among them, from being a way out.
        set_no_new_privs(true)?;
        scope.as_ref().map_or(Ok(()), Scope::enter)?;
        filter.install()
    }
}

/// The user namespace that keeps a jail closed on a kernel with no Landlock scopes.
pub fn fallback_namespace() -> anyhow::Result<UserNamespace> {
    UserNamespace::create().context(
        "[files] and [env] can't be enforced here, since /proc would bypass them: use Linux 6.12 with Landlock on, or allow user namespaces (sysctl user.max_user_namespaces)",
    )
}

/// Tries the seccomp filter on a temporary thread.
pub fn probe_filter() -> anyhow::Result<()> {
    on_temporary_thread(|| {
        set_no_new_privs(true)
            .and_then(|()| Filter::build().install())
            .context("can't install a filter: use a kernel built with CONFIG_SECCOMP_FILTER=y")
    })
}
