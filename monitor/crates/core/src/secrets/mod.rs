//! Tells which of a sandbox's opens are of a secret, under whatever name it has by then.

mod contents;
mod programs;
mod scan;
#[cfg(test)]
mod tests;
mod trail;

use contents::Contents;
use programs::Programs;
pub use trail::Trail;

use crate::{
    engine::Engine,
    model::{
        Actor, Detail, FileAccess, FileId, FileKind, FileOp, ProcessId, Reading, Secret, Time,
        file_view::{FileView, NoFiles},
    },
    policy::{
        Policy,
        secrets::{Layout, Listed, environ_of, is_env_file},
    },
    redact::Redactor,
};

/// How many users' homes are searched in a container.
const MAX_HOMES: usize = 16;
const MAX_PASSWD_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct SecretTracker {
    /// What a restart keeps.
    pub trail: Trail,
    layout: Layout,
    /// The work folder and the homes that `layout` was made from.
    surveyed: Option<(String, Vec<String>)>,
    programs: Programs,
    contents: Contents,
}

/// What a path is judged by.
#[derive(Clone, Copy)]
struct Context<'a> {
    view: &'a dyn FileView,
    layout: &'a Layout,
    listed: &'a Listed,
}

impl<'a> Context<'a> {
    fn new(view: &'a dyn FileView, layout: &'a Layout, policy: &'a Policy) -> Self {
        Self { view, layout, listed: &policy.files().secrets }
    }
}

impl SecretTracker {
    /// Forgets a process whose exit was not reported.
    pub fn forget(&mut self, process: ProcessId) {
        self.programs.exited(process);
    }

    /// Makes the next [`Self::survey`] search again, as a new policy or a new root needs.
    pub fn forget_folders(&mut self) {
        self.surveyed = None;
    }

    /// Finds the secret files, unless these folders were already searched. `now` is by the wall clock.
    pub fn survey(
        &mut self,
        work: String,
        mut homes: Vec<String>,
        engine: &Engine,
        view: &dyn FileView,
        now: Time,
    ) {
        homes.retain(|it| it.starts_with('/'));
        let asked = Some((work.clone(), homes.clone()));
        if std::mem::replace(&mut self.surveyed, asked) == self.surveyed {
            return;
        }
        if engine.sandbox().is_hosted {
            homes.extend(homes_of_users(view));
        }
        self.layout = Layout { work, ..Layout::default() };
        for home in homes.iter().take(MAX_HOMES).map(|it| view.resolve(it)) {
            if !self.layout.homes.contains(&home) {
                self.layout.homes.push(home);
            }
        }
        self.trail.began.get_or_insert(now);
        scan::all(Context::new(view, &self.layout, engine.policy()), &mut self.trail);
    }

    /// Marks an open of a secret, and has the redactor learn the values in it. `own_pids` gives the pids by which the
    /// procfs on a device may know the actor, or None if the actor has gone.
    pub fn mark(
        &mut self,
        actor: &Actor,
        reading: &mut Reading,
        policy: &Policy,
        view: &dyn FileView,
        redactor: &mut Redactor,
        own_pids: impl FnOnce(u64) -> Option<Vec<u32>>,
    ) {
        let Self { trail, layout, programs, contents, .. } = self;
        let context = Context::new(view, layout, policy);
        match reading {
            Reading::Began => programs.forked(actor),
            Reading::Exec { exe, exec, env } => programs.execed(actor, exe, exec, env, context),
            Reading::Act(Detail::Exit(_)) => programs.exited(actor.process),
            Reading::Act(Detail::File(access)) => trail.changed(access, context),
            Reading::Opened { access, file, size } => {
                let name = match access.kind {
                    // An empty file reveals nothing, and is what sandboxes put in a secret's place.
                    None => trail.opened(access, *file, context).filter(|_| *size > 0),
                    Some(FileKind::Kernel) => {
                        is_anothers_environment(&access.path, *file, actor.pid, view, own_pids)
                            .then(|| access.path.clone())
                    }
                    Some(_) => None,
                };
                let holds_secrets = name.is_some() || is_env_file(&access.path);
                if holds_secrets
                    && access.kind.is_none()
                    && access.op == FileOp::Read
                    && let Some(text) =
                        contents.read(view, &access.path, file.inode, *size, actor.time)
                {
                    redactor.remember_within(String::from_utf8_lossy(&text).as_bytes());
                }
                access.secret = name.map(|name| {
                    let began = trail.began.unwrap_or(actor.time);
                    let own = programs.owns(actor, &name, &access.path, began, context);
                    Box::new(Secret { name, own })
                });
            }
            _ => {}
        }
    }
}

/// For a replay, which has no files to look at: the secret that a recorded open was of, by the paths alone.
pub(crate) fn by_paths_alone(
    trail: &mut Trail,
    access: &FileAccess,
    layout: &Layout,
    policy: &Policy,
) -> Option<String> {
    let context = Context::new(&NoFiles, layout, policy);
    trail.changed(access, context);
    let is_open = matches!(access.op, FileOp::Read | FileOp::Write)
        && access.kind.is_none()
        && !access.created;
    is_open.then(|| trail.by_path(&access.path, None, context)).flatten()
}

/// The homes of the users who can log in.
fn homes_of_users(view: &dyn FileView) -> Vec<String> {
    let users = view.read("/etc/passwd", None, MAX_PASSWD_BYTES).unwrap_or_default();
    let home = |line: &str| {
        let mut fields = line.split(':').skip(5);
        let (home, shell) = (fields.next()?, fields.next()?);
        (home.starts_with('/') && home != "/" && shell.ends_with("sh")).then(|| home.to_owned())
    };
    String::from_utf8_lossy(&users).lines().filter_map(home).collect()
}

/// `reader` is a pid of the monitor's namespace. The path has one of whichever namespace its procfs shows.
fn is_anothers_environment(
    path: &str,
    file: FileId,
    reader: u32,
    view: &dyn FileView,
    own_pids: impl FnOnce(u64) -> Option<Vec<u32>>,
) -> bool {
    let Some(target) = environ_of(path).filter(|target| *target != reader) else { return false };
    match own_pids(file.device) {
        Some(pids) => !pids.contains(&target),
        // The reader has gone, so a process that still exists is not the reader.
        None => view.stat(&format!("/proc/{target}")).is_some_and(|it| it.id.device == file.device),
    }
}
