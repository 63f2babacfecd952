//! Marks the opens of secrets, which takes looks at the sandbox's files that the engine can't make.

mod contents;
mod environ;
mod programs;
mod scan;
mod trail;

use programs::Programs;
use sandwatch_core::model::file_view::FileView;
use sandwatch_core::{
    model::{Detail, FileKind, FileOp, ProcessId, Secret},
    policy::secrets::{Layout, Listed, is_env_file},
};
use sandwatch_linux::files::Root;
use sandwatch_linux::sensor::{Reading, Subject};
pub use trail::Trail;

use super::{watch::Edges, watched::Watched};

/// Of a container's users.
const MOST_HOMES: usize = 16;

#[derive(Default)]
pub struct Finder {
    view: Root,
    layout: Layout,
    /// The work folder and the homes that `layout` was made from.
    asked: (String, Vec<String>),
    programs: Programs,
    contents: contents::Contents,
}

impl Finder {
    pub fn forget(&mut self, process: ProcessId) {
        self.programs.exited(process.0);
    }
}

/// What a path is judged by.
#[derive(Clone, Copy)]
pub struct Ground<'a> {
    view: &'a Root,
    layout: &'a Layout,
    listed: &'a Listed,
}

impl Watched {
    fn work_and_homes(&self) -> (String, Vec<String>) {
        let given = self.info().folders.clone().map(|it| (it.work, it.home));
        let (work, home) = given.or_else(|| self.notes.folders.clone()).unwrap_or_default();
        let (work, other) = self.calls.harness_folders().unwrap_or((work, None));
        (work, other.into_iter().chain([home]).filter(|it| it.starts_with('/')).collect())
    }

    /// Learns which files the secrets are, if the policy is new or more is known of the sandbox's folders.
    pub fn look_for_secrets(&mut self, edges: &Edges, is_policy_new: bool) {
        let (view, asked) = (self.calls.view(), self.work_and_homes());
        let is_hosted = self.info().is_hosted;
        let (finder, trail) = (&mut self.intake.secrets, &mut self.notes.secrets);
        if !is_policy_new && view == finder.view && asked == finder.asked {
            return;
        }
        let others = if is_hosted { view.homes() } else { Vec::new() };
        let mut homes = Vec::new();
        for home in asked.1.iter().chain(&others).take(MOST_HOMES).map(|it| view.resolve(it)) {
            if !homes.contains(&home) {
                homes.push(home);
            }
        }
        finder.layout = Layout { work: asked.0.clone(), homes };
        (finder.view, finder.asked) = (view, asked);
        trail.began.get_or_insert_with(|| edges.clock.on_wall(edges.clock.now()));
        let listed = &self.flow.engine.policy().files().secrets;
        scan::all(Ground { view: &finder.view, layout: &finder.layout, listed }, trail);
    }

    pub fn mark_secret(&mut self, edges: &Edges, subject: Subject, reading: &mut Reading) {
        let (Finder { view, layout, programs, contents, .. }, trail) =
            (&mut self.intake.secrets, &mut self.notes.secrets);
        let ground = Ground { view, layout, listed: &self.flow.engine.policy().files().secrets };
        match reading {
            Reading::Began => programs.forked(subject),
            Reading::Exec { exe, exec, env } => {
                programs.execed(subject, exe, exec, env, ground.view);
            }
            Reading::Act(Detail::Exit(_)) => programs.exited(subject.0.process),
            Reading::Act(Detail::File(access)) => trail.changed(access, ground),
            Reading::Opened { access, file, size } => {
                let name = match access.kind {
                    // An empty file tells nothing, and is what sandboxes put in a secret's place.
                    None => trail.opened(access, *file, ground).filter(|_| *size > 0),
                    Some(FileKind::Kernel) => {
                        environ::is_anothers(&access.path, *file, subject.0.pid, ground.view)
                            .then(|| access.path.clone())
                    }
                    Some(_) => None,
                };
                let holds_secrets = name.is_some() || is_env_file(&access.path);
                if holds_secrets && access.kind.is_none() && access.op == FileOp::Read {
                    let text =
                        contents.read(view, &access.path, file.inode, *size, edges.clock.now());
                    if let Some(text) = text {
                        self.redactor.remember_within(text.as_bytes());
                    }
                }
                access.secret = name.map(|name| {
                    let began =
                        trail.began.unwrap_or_else(|| edges.clock.on_wall(edges.clock.now()));
                    let own = programs.owns(subject, &name, &access.path, began, ground);
                    Box::new(Secret { name, own })
                });
            }
            _ => {}
        }
    }
}
