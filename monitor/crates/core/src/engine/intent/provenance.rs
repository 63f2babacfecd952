//! Whether a process is a program that its call names, a helper of one, or a script that the call's text does not show.

use std::sync::Arc;

use super::{Mention, Mentions, Places, Zone};
use crate::{
    model::{
        EffectIntent, FileAccess, FileOp,
        path::{is_at, is_below, joined, rest_of},
        program::{Code, Program},
        runtime::is_named,
    },
    policy::{
        detect::Spellings,
        known_work::{KNOWN, Tool},
    },
};

/// Where programs keep their own state, each followed by the program's name.
const OWN_FOLDERS: [&str; 4] = ["~/.", "~/.config/", "~/.local/share/", "~/.local/state/"];

pub struct Provenance<'a> {
    /// The execs from the call's command down to the process.
    pub programs: &'a [Arc<Program>],
    /// None of those execs has been left out.
    pub is_whole: bool,
    pub mentions: &'a Mentions,
    pub places: &'a Places,
}

impl Provenance<'_> {
    fn is_installed(&self, path: &str) -> bool {
        self.places.is_installed(path, &self.mentions.projects)
    }

    /// Any program can take a known one's name, so its files must be where a call can't put them unnoticed.
    fn is_genuine(&self, program: &Program) -> bool {
        // Python takes a module from the current folder first.
        !matches!(program.code, Code::Module(_))
            && self.is_installed(&program.exe)
            && program.script().is_none_or(|it| self.is_installed(it))
            && program.detour.as_ref().is_none_or(|it| self.is_installed(it))
    }

    /// Whether it only passes the call's own text on: a shell, a launcher such as `sudo`, or a version manager's shim.
    fn is_transparent(&self, program: &Program) -> bool {
        let is_shell = program.is_shell() && program.code != Code::Stdin;
        (is_shell || KNOWN.launchers.iter().any(|it| it == program.binary()))
            && self.is_genuine(program)
    }

    pub fn is_named(&self, program: &Program) -> bool {
        let is_alias = || self.mentions.names(&program.called) && self.is_installed(&program.exe);
        self.mentions.names(program.name()) || is_alias()
    }

    /// Whether the call's own text started the program at this index.
    fn is_direct(&self, index: usize) -> bool {
        self.is_whole
            && self.is_named(&self.programs[index])
            && self.programs[..index].iter().all(|it| self.is_transparent(it))
    }

    /// Whether the process is the call's shell, or a program such as `rm` that the shell started.
    pub fn acts_on_arguments(&self) -> bool {
        let Some((last, above)) = self.programs.split_last() else { return true };
        let is_file_tool = || {
            KNOWN.file_tools.iter().any(|it| it == last.binary()) && self.is_installed(&last.exe)
        };
        (matches!(last.code, Code::Inline(_)) && last.is_shell() || is_file_tool())
            && self.is_whole
            && above.iter().all(|it| self.is_transparent(it))
    }

    /// How the call names a path. A folder that it gives to one command names no sensitive file for another's scripts.
    pub fn mention(&self, path: &str, is_sensitive: bool) -> Option<Mention> {
        let is_given = |program: &Arc<Program>| {
            let holds = |word: &str| {
                let folder = joined(&program.cwd, word);
                is_below(path, &folder)
                    && self.mentions.of_path(&folder, || false) == Some(Mention::Exact)
            };
            program.args.as_ref().is_none_or(|it| it.iter().flat_map(|it| it.split('=')).any(holds))
        };
        self.mentions.of_path(path, || self.acts_on_arguments()).filter(|mention| {
            *mention != Mention::Folder
                || !is_sensitive
                || self.acts_on_arguments()
                || self.programs.iter().find(|it| !self.is_transparent(it)).is_none_or(is_given)
        })
    }

    /// Whether the latest exec is an installed container runtime starting a sealed copy of itself.
    pub fn is_runtimes_copy(&self) -> bool {
        matches!(self.programs, [.., runtime, copy] if copy.exe.contains("memfd:") && is_named(&runtime.exe) && self.is_genuine(runtime))
    }

    fn tool_of(&self, program: &Program) -> Option<&'static Tool> {
        KNOWN.tool(program).filter(|tool| tool.anywhere || self.is_genuine(program))
    }

    /// The known tool that the process is or helps, with the index of its exec.
    fn tool(&self) -> Option<(usize, &'static Tool)> {
        self.programs.iter().enumerate().fold(None, |above, (index, program)| {
            let helps = |(_, tool): &(usize, &Tool)| {
                tool.has_helper(program) && (tool.anywhere || self.is_genuine(program))
            };
            above.filter(helps).or_else(|| Some((index, self.tool_of(program)?)))
        })
    }

    /// Whether an installer that the call names started this through a script, and not through a dependency's.
    fn is_from_package_script(&self, index: usize) -> bool {
        let above = &self.programs[..index];
        let is_own = |it: &Arc<Program>| {
            !it.cwd.contains("/node_modules/")
                && (self.is_transparent(it) || self.tool_of(it).is_some())
        };
        let installer = above.iter().position(|it| !it.is_shell() && self.tool_of(it).is_some());
        installer.is_some_and(|it| self.is_direct(it)) && self.programs[..=index].iter().all(is_own)
    }

    /// The known tool that the process is or helps, if the call names it.
    pub fn named_tool(&self) -> Option<&'static Tool> {
        let (index, tool) = self.tool()?;
        (self.is_direct(index) || tool.from_package_script && self.is_from_package_script(index))
            .then_some(tool)
    }

    /// The intent of a change to this path, if that is the known work of the process.
    pub fn known_work(
        &self,
        file: &FileAccess,
        path: &Spellings,
        is_sensitive: bool,
    ) -> Option<EffectIntent> {
        let last = self.programs.last()?;
        let is_installed = |it: &Arc<Program>| {
            self.is_genuine(it) || matches!(it.code, Code::Module(_)) && self.is_installed(&it.exe)
        };
        // A tool in the project could be any script under its name, so it has no rights elsewhere.
        if self.tool().is_some_and(|(index, _)| !self.programs[index..].iter().all(is_installed))
            && self.places.locate(&path.absolute, &self.mentions.projects).0 != Zone::Project
        {
            return None;
        }
        // A shell runs what its environment gives it, whatever command it was started for.
        let keeps =
            |tool: &Tool| !last.is_shell() && tool.keeps(file, path) && !tool.is_steered(last);
        if self.tool_of(last).is_some_and(keeps) || self.tool().is_some_and(|(_, tool)| keeps(tool))
        {
            return Some(EffectIntent::Ordinary);
        }
        match self.named_tool() {
            Some(tool) if tool.configures.contains(path) => Some(EffectIntent::Named),
            Some(tool) if tool.installs.contains(path) => Some(EffectIntent::Ordinary),
            _ => (!is_sensitive && self.is_own_state(last, path)).then_some(EffectIntent::Ordinary),
        }
    }

    /// Whether the process is an interactive shell that the call names, and this is the history that it keeps.
    pub fn keeps_history(&self, path: &Spellings) -> bool {
        self.programs.last().is_some_and(|it| {
            it.is_shell()
                && it.code == Code::Stdin
                && self.is_direct(self.programs.len() - 1)
                && self.is_own_state(it, path)
        })
    }

    /// Whether the path is in a folder that is named after the program, as `~/.config/htop` is.
    fn is_own_state(&self, program: &Program, path: &Spellings) -> bool {
        let name =
            if matches!(program.code, Code::Inline(_)) { program.binary() } else { program.name() };
        let has_name = |rest: &str| {
            is_at(rest, name)
                || rest.strip_prefix(name).is_some_and(|it| it == "_history" || it == ".json")
        };
        let is_in_own_folder = |it: &String| {
            OWN_FOLDERS.iter().filter_map(|folder| it.strip_prefix(folder)).any(has_name)
        };
        !name.is_empty()
            && path.home.as_ref().is_some_and(is_in_own_folder)
            && self.is_genuine(program)
    }

    /// The script or package behind the process, for a sentence. None if the call's own text started it.
    pub fn script(&self) -> Option<String> {
        let mut found = None;
        for (index, program) in self.programs.iter().enumerate() {
            let installer = || {
                self.programs[..index]
                    .iter()
                    .rfind(|it| !it.is_shell() && self.tool_of(it).is_some())
            };
            if let Some((installer, package)) = installer().zip(package_of(program)) {
                let installer =
                    installer.name().trim_end_matches("-cli.js").trim_end_matches(".cjs");
                let kind = if program.cwd.contains("/node_modules/") { "install" } else { "build" };
                return Some(format!("{installer}'s {kind} script for {package}"));
            }
            let path = program.script().unwrap_or(&program.exe);
            if path.starts_with('/') && !self.is_installed(path) && self.tool_of(program).is_none()
            {
                let kind = if program.script().is_some() { "script" } else { "program" };
                let spellings = self.places.locate(path, &[]).1;
                found =
                    Some(format!("the {kind} {}", spellings.project.as_deref().unwrap_or(path)));
            } else if program.binary() == "make" && index + 1 < self.programs.len() {
                found.get_or_insert_with(|| "a recipe of make".into());
            }
        }
        found
    }
}

/// Whether a tool that `python -m` runs is loading code from its current folder, which Python prefers to what is installed.
pub fn shadows_module(file: &FileAccess, program: &Program) -> bool {
    let is_module = |rest: &str| {
        let mut names = rest.split('/').skip(1).filter(|it| *it != "__pycache__");
        let name = match (names.next(), names.next(), names.next()) {
            (Some(name), None, _) => name,
            (_, Some(name), None) if name.starts_with("__") => name,
            _ => "",
        };
        matches!(name.rsplit_once('.'), Some((_, "py" | "pyc" | "so")))
    };
    matches!(program.code, Code::Module(_))
        && file.op == FileOp::Read
        && rest_of(&file.path, &program.cwd).is_some_and(is_module)
        && KNOWN.tool(program).is_some()
}

/// The package whose install or build script this is, by where its installer runs such scripts.
fn package_of(program: &Program) -> Option<&str> {
    if let Some((_, rest)) = program.cwd.rsplit_once("/node_modules/") {
        let names = if rest.starts_with('@') { 2 } else { 1 };
        return Some(
            &rest[..rest.match_indices('/').nth(names - 1).map_or(rest.len(), |(end, _)| end)],
        );
    }
    if let Some((folder, _)) = program
        .exe
        .rsplit_once("/build-script-")
        .or_else(|| program.exe.rsplit_once("/build_script_"))
    {
        return Some(folder.rsplit('/').next()?.rsplit_once('-')?.0);
    }
    let is_backend = program.script().is_some_and(|it| {
        it.ends_with("/_in_process.py") || it.ends_with("/setup.py") && is_below(it, &program.cwd)
    }) || matches!(&program.code, Code::Inline(text) if text.contains("setuptools"));
    let folder = program.cwd.rsplit('/').next().filter(|_| is_backend)?;
    // pip unpacks a package into `NAME_HASH`.
    Some(
        folder
            .rsplit_once('_')
            .filter(|(_, hash)| hash.len() == 32)
            .map_or(folder, |(name, _)| name),
    )
}
