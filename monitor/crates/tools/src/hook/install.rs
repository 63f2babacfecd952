//! Putting the hook into a harness's settings, and taking it out.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sandwatch_harness::{
    Harness,
    hook::{Change, PROGRAM, is_hook},
};

use super::{
    LocalFiles, file,
    settings::{Fields, Node},
};

const MATCHER: &str = ".*";
const TIMEOUT_SECONDS: u64 = 10;
/// Before a call, the hook may wait for a person.
const WAIT_SECONDS: u64 = sandwatch_core::policy::Approvals::LONGEST.as_secs() + 60;

/// Where the harness keeps the user's settings, spelled as the harness would.
pub fn folder(harness: &Harness) -> Result<PathBuf> {
    let folder = harness.user_folder(|name| env::var_os(name), &LocalFiles);
    let folder = folder.context("HOME is not set, so the harness's settings can't be found")?;
    Ok(path::absolute(folder)?)
}

/// Installs or removes the hook, and returns the files changed. None is written unless all can be parsed.
pub fn set(
    harness: &Harness,
    folder: &Path,
    program: &Path,
    is_wanted: bool,
) -> Result<Vec<PathBuf>> {
    ensure!(
        !is_wanted || program.ends_with(PROGRAM),
        "the monitor trusts only a hook named `{PROGRAM}`: rename {}",
        program.display()
    );
    let program = program.to_str().context("this program's path is not UTF-8; move it")?;
    let command = format!("{} hook {}", shlex::try_quote(program)?, harness.spec.command);
    let refusal = |path: &Path| format!("nothing was changed; fix {} first", path.display());

    let path = folder.join(harness.hook.file);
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
    if let Some(trust) = &harness.hook.trust {
        let config = folder.join(trust.file);
        let (old, new) = (&serde_json::to_value(&old)?, &serde_json::to_value(&new)?);
        let change = Change { file: &path, events: harness.hook.events, old, new };
        let text = (trust.update)(&file::read(&config)?, &change);
        writes.extend(text.with_context(|| refusal(&config))?.map(|text| (config, text)));
    }
    writes.into_iter().map(|(path, text)| file::replace(&path, &text).map(|()| path)).collect()
}

fn our_command(hook: &mut Node) -> Option<&mut Node> {
    let is_ours =
        |node: &&mut Node| matches!(node, Node::Plain(it) if it.as_str().is_some_and(is_hook));
    hook.get("command").filter(is_ours)
}

fn add(settings: &mut Fields, harness: &Harness, command: &str) -> Result<()> {
    let events = settings.get_or("hooks", Node::object([])).fields();
    let events = events.context("`hooks` is not an object")?;
    for (index, event) in harness.hook.events.iter().enumerate() {
        let seconds = if index == 0 { WAIT_SECONDS } else { TIMEOUT_SECONDS };
        let timeout = seconds * u64::from(harness.hook.ticks_a_second);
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

/// Removes the hook, and any list or object that this leaves empty.
fn remove(settings: &mut Fields, harness: &Harness) {
    let Some(events) = settings.get("hooks").and_then(Node::fields) else { return };
    let was_empty = events.0.is_empty();
    for event in harness.hook.events {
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

/// Removes some items of a list, and returns whether that emptied it.
fn empties(list: Option<&mut Node>, goes: impl Fn(&mut Node) -> bool) -> bool {
    list.and_then(Node::items).filter(|items| !items.is_empty()).is_some_and(|items| {
        items.retain_mut(|item| !goes(item));
        items.is_empty()
    })
}
