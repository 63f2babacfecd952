//! The running programs that have credentials of their own.

use std::{collections::BTreeMap, rc::Rc};

use super::Context;
use crate::{
    model::{Actor, Exec, ProcessId, Time, file_view::FileView},
    policy::secrets::owners::{self, Invocation},
};

/// A program that exceeds any of these limits owns no credential.
const MAX_PROCESSES: usize = 1024;
const MAX_CODE_FOLDERS: usize = 32;
const MAX_ARGV_BYTES: usize = 16 << 10;
/// Folders outside any dot folder in which a user installs toolchains.
const USERS_TOOLCHAINS: [&str; 4] =
    ["/miniconda3/", "/anaconda3/", "/miniforge3/", "/google-cloud-sdk/"];

#[derive(Clone, Default)]
struct Running {
    invocation: Option<Rc<Invocation>>,
    /// The git client that the process is, or descends from.
    client: Option<Rc<Invocation>>,
}

#[derive(Default)]
pub struct Programs(BTreeMap<ProcessId, Running>);

impl Programs {
    fn keep(&mut self, process: ProcessId, running: Running) {
        if running.invocation.is_none() && running.client.is_none() {
            self.0.remove(&process);
            return;
        }
        self.0.insert(process, running);
        // Only lost exits fill the map. Ids rise with time, so this drops the oldest.
        if self.0.len() > MAX_PROCESSES {
            self.0.pop_first();
        }
    }

    pub fn forked(&mut self, who: &Actor) {
        if let Some(parent) = self.0.get(&who.parent) {
            self.keep(who.process, parent.clone());
        }
    }

    pub(super) fn execed(
        &mut self,
        who: &Actor,
        exe: &str,
        exec: &Exec,
        env: &[String],
        Context { view, listed, .. }: Context,
    ) {
        let harnesses = listed.harnesses;
        let may_own = owners::may_own(exe, harnesses)
            && !who.is_truncated
            && exec.argv.iter().map(|word| word.len() + 1).sum::<usize>() <= MAX_ARGV_BYTES
            && !env.iter().any(|entry| owners::injects_code(entry));
        let invocation = may_own
            .then(|| Invocation::new(exe, &exec.argv, &exec.cwd, harnesses, |it| view.resolve(it)));
        let invocation = invocation.flatten().filter(Invocation::is_known).and_then(|it| {
            let folders = env.iter().flat_map(|entry| owners::code_folders(exe, entry));
            let code_folders: Vec<_> = folders.take(MAX_CODE_FOLDERS + 1).map(Into::into).collect();
            let is_small = code_folders.len() <= MAX_CODE_FOLDERS
                && code_folders.iter().map(String::len).sum::<usize>() <= MAX_ARGV_BYTES;
            is_small.then(|| Rc::new(Invocation { code_folders, ..it }))
        });
        let inherited = || self.0.get(&who.process)?.client.clone();
        let client = invocation.clone().filter(|it| it.is_git_client()).or_else(inherited);
        self.keep(who.process, Running { invocation, client });
    }

    pub fn exited(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }

    /// Whether the process is using a credential of its own. `began` is when monitoring began.
    pub(super) fn owns(
        &self,
        who: &Actor,
        name: &str,
        path: &str,
        began: Time,
        context: Context,
    ) -> bool {
        let Some(Running { invocation: Some(it), client }) = self.0.get(&who.process) else {
            return false;
        };
        let is_installed = |path: &str| is_installed(path, began, context);
        // A folder of the system's that is missing, as CUDA's often are, adds no code.
        let is_trusted = |folder: &String| {
            let real = context.view.resolve(folder);
            folder.starts_with('/')
                && (is_installed(&real)
                    || real.starts_with("/usr/") && context.view.stat(&real).is_none())
        };
        it.uses(name, path, |it| context.view.resolve(it))
            && it.code_folders.iter().all(is_trusted)
            && is_installed(&it.exe)
            && runs_its_own_script(it, context.view, is_installed)
            && (!it.is_git_helper() || client.as_ref().is_some_and(|it| is_installed(&it.exe)))
    }
}

/// Pip is mostly run from a virtual environment that the session itself has made, so that is taken as it is.
fn runs_its_own_script(
    it: &Invocation,
    view: &dyn FileView,
    is_installed: impl Fn(&str) -> bool,
) -> bool {
    let exists = |path: String| view.stat(&path).is_some();
    if let Some(module) = it.module() {
        // Python looks in the current folder first.
        let package = module.split('.').next().unwrap_or(module);
        return !["", ".py", ".pyc"].iter().any(|end| exists(format!("{}/{package}{end}", it.cwd)));
    }
    it.script.as_deref().is_none_or(is_installed)
        || it.pip_environment().is_some_and(|folder| exists(format!("{folder}/pyvenv.cfg")))
}

/// Whether a program can be trusted, since its name proves nothing. It must predate monitoring, lie outside the work
/// folder, and belong to root or to a toolchain.
fn is_installed(path: &str, began: Time, Context { view, layout, .. }: Context) -> bool {
    let is_toolchain = || {
        layout.is_in_dot_folder(path)
            || layout
                .homes
                .iter()
                .filter_map(|home| path.strip_prefix(home.as_str()))
                .any(|rest| USERS_TOOLCHAINS.iter().any(|folder| rest.starts_with(folder)))
    };
    // In a user namespace, root has another number.
    let is_roots = |owner| owner == 0 || view.stat("/usr").is_some_and(|usr| usr.owner == owner);
    layout.in_work(path).is_none()
        && view
            .stat(path)
            .is_some_and(|it| it.changed < began && (is_roots(it.owner) || is_toolchain()))
}
