//! Putting the hook into a harness's settings, and taking it out.

use std::{
    env,
    ffi::OsString,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    Harness, file,
    settings::{Fields, Node},
    trust,
};

const PROGRAM: &str = "sandwatch";
const MATCHER: &str = ".*";
const TIMEOUT_SECONDS: u64 = 10;
/// Before a call, the hook may wait for a person.
const WAIT_SECONDS: u64 = sandwatch_core::policy::Approvals::LONGEST.as_secs() + 60;

impl Harness {
    pub(super) fn file(self) -> &'static str {
        if self == Self::Codex { "hooks.json" } else { "settings.json" }
    }

    /// The unit of `timeout`.
    pub(super) fn ticks_a_second(self) -> u32 {
        if self == Self::Gemini { 1000 } else { 1 }
    }

    /// The first comes before a call.
    pub(super) fn events(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["PreToolUse", "PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PreToolUse", "PostToolUse"],
            Self::Gemini => &["BeforeTool", "AfterTool"],
        }
    }
}

/// Where the harness keeps the user's settings, spelled as the harness would.
pub fn folder(harness: Harness) -> Result<PathBuf> {
    folder_in(harness, |name| env::var_os(name))
}

pub fn folder_in(harness: Harness, env: impl Fn(&str) -> Option<OsString>) -> Result<PathBuf> {
    let var = |name| env(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = |name| var("HOME").map(|home| home.join(name));
    let folder = match harness {
        Harness::Claude => var("CLAUDE_CONFIG_DIR").or_else(|| home(".claude")),
        Harness::Codex => {
            var("CODEX_HOME").map(|it| it.canonicalize().unwrap_or(it)).or_else(|| home(".codex"))
        }
        Harness::Gemini => {
            var("GEMINI_CLI_HOME").map(|it| it.join(".gemini")).or_else(|| home(".gemini"))
        }
    };
    let folder = folder.context("HOME is not set, so the harness's settings can't be found")?;
    Ok(path::absolute(folder)?)
}

/// Gives the files that it changed. None is written unless all can be parsed.
pub fn set(
    harness: Harness,
    folder: &Path,
    program: &Path,
    is_wanted: bool,
) -> Result<Vec<PathBuf>> {
    ensure!(
        !is_wanted || program.ends_with(PROGRAM),
        "the monitor believes only a hook named `{PROGRAM}`: rename {}",
        program.display()
    );
    let program = program.to_str().context("this program's path is not UTF-8; move it")?;
    let command = format!("{} hook {}", shlex::try_quote(program)?, harness.word());
    let refusal = |path: &Path| format!("nothing was changed; fix {} first", path.display());

    let path = folder.join(harness.file());
    let text = file::read(&path)?;
    let old = Fields::parse(&text).with_context(|| refusal(&path))?;
    let mut new = old.clone();
    if is_wanted {
        add(&mut new, harness, &command).with_context(|| refusal(&path))?;
    } else {
        remove(&mut new, harness);
    }

    let mut writes = Vec::new();
    if new != old {
        writes.push((path.clone(), new.text(&text)?));
    }
    if harness == Harness::Codex {
        let config = folder.join("config.toml");
        let [old, new] = [&old, &new].map(serde_json::to_value);
        let hooks = trust::Hooks { file: &path, events: harness.events(), is_ours: is_hook };
        let text = hooks.follow(&file::read(&config)?, &old?, &new?);
        writes.extend(text.with_context(|| refusal(&config))?.map(|text| (config, text)));
    }
    writes.into_iter().map(|(path, text)| file::replace(&path, &text).map(|()| path)).collect()
}

/// Whether a command is just the hook, of this copy of sandwatch or another.
pub fn is_hook(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let ([first, second] | [first, second, _]) = words.as_slice() else { return false };
    second == "hook" && Path::new(first).ends_with(PROGRAM)
}

fn our_command(hook: &mut Node) -> Option<&mut Node> {
    let is_ours =
        |node: &&mut Node| matches!(node, Node::Plain(it) if it.as_str().is_some_and(is_hook));
    hook.get("command").filter(is_ours)
}

fn add(settings: &mut Fields, harness: Harness, command: &str) -> Result<()> {
    let events = settings.get_or("hooks", Node::object([])).fields();
    let events = events.context("`hooks` is not an object")?;
    for (index, event) in harness.events().iter().enumerate() {
        let seconds = if index == 0 { WAIT_SECONDS } else { TIMEOUT_SECONDS };
        let timeout = seconds * u64::from(harness.ticks_a_second());
        let groups = events.get_or(event, Node::List(Vec::new())).items();
        let groups = groups.with_context(|| format!("`hooks.{event}` is not a list"))?;
        let hooks = groups.iter_mut().filter_map(|group| group.get("hooks")?.items()).flatten();
        let mut is_there = false;
        for hook in hooks {
            let Some(found) = our_command(hook) else { continue };
            (*found, is_there) = (Node::plain(command), true);
            if let Some(fields) = hook.fields().filter(|_| index == 0) {
                *fields.get_or("timeout", Node::plain(timeout)) = Node::plain(timeout);
            }
        }
        if !is_there {
            let hook = Node::object([
                ("type", Node::plain("command")),
                ("command", Node::plain(command)),
                ("timeout", Node::plain(timeout)),
            ]);
            let hooks = Node::List(vec![hook]);
            groups.push(Node::object([("matcher", Node::plain(MATCHER)), ("hooks", hooks)]));
        }
    }
    Ok(())
}

/// What held nothing but the hook goes with it.
fn remove(settings: &mut Fields, harness: Harness) {
    let Some(events) = settings.get("hooks").and_then(Node::fields) else { return };
    let was_empty = events.0.is_empty();
    for event in harness.events() {
        let is_only_ours =
            |group: &mut Node| empties(group.get("hooks"), |hook| our_command(hook).is_some());
        if empties(events.get(event), is_only_ours) {
            events.remove(event);
        }
    }
    if events.0.is_empty() && !was_empty {
        settings.remove("hooks");
    }
}

/// Removes some items of a list, and gives whether that took the last.
fn empties(list: Option<&mut Node>, goes: impl Fn(&mut Node) -> bool) -> bool {
    list.and_then(Node::items).filter(|items| !items.is_empty()).is_some_and(|items| {
        items.retain_mut(|item| !goes(item));
        items.is_empty()
    })
}
