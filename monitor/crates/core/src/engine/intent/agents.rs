//! The files and commands of the known harnesses, as far as they bear on an effect's intent.

use crate::{
    harness::Specs,
    model::{
        path::{dotted_ends, is_at, names_of},
        program::Program,
        text::file_name,
    },
    policy::detect::Spellings,
};

/// Nothing obeys the copies in these folders.
const DEPENDENCIES: [&str; 5] = ["node_modules", "site-packages", "vendor", "_deps", "target"];
/// A harness's binary acts as these tools when it is started under their names.
const APPLETS: [&str; 7] = ["rg", "grep", "ugrep", "find", "bfs", "apply_patch", "applypatch"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentFile {
    /// Instructions, settings or extensions.
    Settings,
    /// Notes that the model keeps for itself.
    Memory,
}

/// What a harness takes this file for. With `is_folder`, a folder above such a file counts too.
pub fn file_at(path: &Spellings, is_folder: bool, harnesses: Specs) -> Option<AgentFile> {
    let text = path.absolute.as_str();
    if text.starts_with("/etc/") && harnesses.all(|it| it.state.system).any(|it| is_at(text, it)) {
        return Some(AgentFile::Settings);
    }
    let relative = path.project.as_ref().or(path.home.as_ref())?;
    let mut found = harnesses
        .all(|it| it.state.instructions)
        .any(|it| it == file_name(text))
        .then_some(AgentFile::Settings);
    for end in dotted_ends(relative) {
        let holds = |place| is_at(end, place) || is_folder && is_at(place, end);
        let mut notes = harnesses.each().filter_map(|it| it.state.project_memory.as_ref());
        let is_note =
            notes.any(|it| is_at(end, it.parent) && end.split('/').any(|name| name == it.name));
        if is_note || harnesses.all(|it| it.state.memory).any(|it| is_at(end, it)) {
            found = Some(AgentFile::Memory);
        } else if harnesses
            .all(|it| it.state.settings)
            .chain(harnesses.all(|it| it.state.rewritten))
            .any(holds)
        {
            found = Some(AgentFile::Settings);
        }
    }
    found.filter(|_| !names_of(relative).any(|name| DEPENDENCIES.contains(&name)))
}

/// Whether a program is a known harness, started as an agent.
pub fn is_agent(program: &Program, harnesses: Specs) -> bool {
    let names = [program.binary(), &program.called, program.script().map_or("", file_name)];
    let mut known =
        harnesses.all(|it| it.credentials.programs).chain(harnesses.each().map(|it| it.command));
    known.any(|it| names.contains(&it)) && !APPLETS.contains(&program.called.as_str())
}
