//! Putting the hook into a harness's settings, and taking it out.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode},
    json,
};
use sandwatch_harness::{
    Harness,
    hook::{Change, LONGEST_WAIT, PROGRAM, is_hook},
};
use serde_json::{Map, Value};

use super::{LocalFiles, file};

const MATCHER: &str = ".*";
const TIMEOUT_SECONDS: u64 = 10;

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
    if let Some(template) = harness.hook.template {
        let values = [
            ("PROGRAM", Value::from(program)),
            ("COMMAND", command.into()),
            ("SECONDS", LONGEST_WAIT.as_secs().into()),
        ];
        let fill = |text: String, (name, value): &(&str, Value)| {
            text.replace(&format!("\"@{name}@\""), &value.to_string())
        };
        return set_file(
            path,
            &values.iter().filter(|_| is_wanted).fold(template.into(), fill),
            is_wanted,
        );
    }
    let text = Some(file::read(&path)?).filter(|it| !it.trim().is_empty());
    let text = text.as_deref().unwrap_or("{}\n");
    // The editor's parser takes comments and more, which a harness may not.
    let parse = |text: &str| serde_json::from_str::<Map<_, _>>(text).map(Value::Object);
    let old = &parse(text).with_context(|| refusal(&path))?;
    let edited =
        edit(text, harness, is_wanted.then_some(&command)).with_context(|| refusal(&path))?;
    let new = &parse(&edited)?;

    let mut writes = Vec::from_iter((new != old).then(|| (path.clone(), edited)));
    if let Some(trust) = &harness.hook.trust {
        let config = folder.join(trust.file);
        let change = Change { file: &path, events: harness.hook.events, old, new };
        let text = (trust.update)(&file::read(&config)?, &change);
        writes.extend(text.with_context(|| refusal(&config))?.map(|text| (config, text)));
    }
    writes.into_iter().map(|(path, text)| file::replace(&path, &text).map(|()| path)).collect()
}

/// For a hook that is a file of its own.
fn set_file(path: PathBuf, text: &str, is_wanted: bool) -> Result<Vec<PathBuf>> {
    let old = file::read(&path)?;
    if is_wanted && old != text {
        file::replace(&path, text)?;
    } else if !is_wanted && !old.is_empty() {
        fs::remove_file(&path).with_context(|| format!("can't remove {}", path.display()))?;
    } else {
        return Ok(Vec::new());
    }
    Ok(vec![path])
}

/// The settings with the hook's `command`, or with no hook. The rest of the text stays as the user wrote it.
fn edit(text: &str, harness: &Harness, command: Option<&str>) -> Result<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default())?;
    match command {
        Some(command) => add(&root.object_value_or_set(), harness, command)?,
        None => remove(&root.object_value_or_set(), harness),
    }
    Ok(root.to_string())
}

/// Of a repeated key, the last counts.
fn get(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|it| it.decoded_name().as_deref() == Some(key))
}

fn get_or(object: &CstObject, key: &str, default: CstInputValue) -> CstObjectProp {
    get(object, key).unwrap_or_else(|| object.append(key, default))
}

fn hooks_of(group: &CstNode) -> Option<CstArray> {
    get(&group.as_object()?, "hooks")?.array_value()
}

fn as_ours(hook: &CstNode) -> Option<CstObject> {
    let command = get(&hook.as_object()?, "command")?.value()?.as_string_lit()?;
    hook.as_object().filter(|_| command.decoded_value().is_ok_and(|it| is_hook(&it)))
}

fn add(settings: &CstObject, harness: &Harness, command: &str) -> Result<()> {
    let events = get_or(settings, "hooks", json!({})).object_value();
    let events = events.context("`hooks` is not an object")?;
    for (index, event) in harness.hook.events.iter().enumerate() {
        let seconds = if index == 0 { LONGEST_WAIT.as_secs() } else { TIMEOUT_SECONDS };
        let timeout = seconds * u64::from(harness.hook.ticks_a_second);
        let groups = get_or(&events, event, json!([])).array_value();
        let groups = groups.with_context(|| format!("`hooks.{event}` is not a list"))?;
        let lists = groups.elements().into_iter().filter_map(|group| hooks_of(&group));
        let ours: Vec<_> =
            lists.flat_map(|it| it.elements()).filter_map(|it| as_ours(&it)).collect();
        for hook in &ours {
            get_or(hook, "command", json!(null)).set_value(command.into());
            if index == 0 {
                get_or(hook, "timeout", json!(null)).set_value(timeout.into());
            }
        }
        if ours.is_empty() {
            let hook = json!({"type": "command", "command": command, "timeout": timeout});
            groups.append(json!({"matcher": MATCHER, "hooks": [hook]}));
        }
    }
    Ok(())
}

/// Removes the hook, and any list or object that this leaves empty.
fn remove(settings: &CstObject, harness: &Harness) {
    let Some(events) = get(settings, "hooks").and_then(|it| it.object_value()) else { return };
    let was_empty = events.properties().is_empty();
    for event in harness.hook.events {
        let is_only_ours = |group: &CstNode| empties(hooks_of(group), |it| as_ours(it).is_some());
        if empties(get(&events, event).and_then(|it| it.array_value()), is_only_ours) {
            remove_key(&events, event);
        }
    }
    if events.properties().is_empty() && !was_empty {
        remove_key(settings, "hooks");
    }
}

fn remove_key(object: &CstObject, key: &str) {
    std::iter::from_fn(|| object.get(key)).for_each(CstObjectProp::remove);
}

/// Removes some items of a list, and returns whether that emptied it.
fn empties(list: Option<CstArray>, goes: impl Fn(&CstNode) -> bool) -> bool {
    list.filter(|it| !it.elements().is_empty()).is_some_and(|list| {
        list.elements().into_iter().filter(goes).for_each(CstNode::remove);
        list.elements().is_empty()
    })
}
