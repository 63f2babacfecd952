//! Fragments of a config, which add selectors, sinks and APIs to it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    Config,
    parse::{FORMAT, POLICY_KEYS, check_selectors, plain_path},
    selector, sink,
};
use crate::policy::{
    apis,
    document::{Node, Result},
    wildcard,
};

const KEYS: &[&str] = &["version", "sandboxes", "sinks", "apis"];
const MAX_INCLUDES: usize = 64;

/// One entry of `include`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Include {
    pub folder: PathBuf,
    /// A file's name, in which `*` is any text.
    pub name: String,
}

impl Include {
    /// The one file that it names, which must exist. None if it has a wildcard.
    pub fn file(&self) -> Option<PathBuf> {
        (!self.name.contains('*')).then(|| self.folder.join(&self.name))
    }

    /// Hidden files are left out, such as an editor's lock and the kubelet's `..data`.
    pub fn matches(&self, name: &str) -> bool {
        !name.starts_with('.') && wildcard::matches(&self.name, name)
    }
}

pub(super) fn parse_all(list: &Node, folder: &Path) -> Result<Vec<Include>> {
    list.at_most(MAX_INCLUDES, "; join some with `*`")?.list(|text| {
        let (above, name) = text.rsplit_once('/').unwrap_or(("", text));
        let path = folder.join(plain_path(text)?);
        if above.contains('*') || text.contains(['?', '[', '{']) {
            return Err("the only wildcard is `*`, in the file's name");
        }
        if matches!(name, "" | "." | "..") {
            return Err("name the files in that folder, as in conf.d/*.toml");
        }
        Ok(Include { folder: path.parent().unwrap_or(folder).into(), name: name.into() })
    })
}

impl Config {
    /// Adds the tables of each file, given with its text, after those that there are.
    pub fn add_fragments(&mut self, fragments: &[(PathBuf, String)]) -> Result<()> {
        fragments.iter().try_for_each(|(file, text)| self.add_fragment(file, text))?;
        if fragments.is_empty() { Ok(()) } else { check_selectors(self) }
    }

    /// Relative paths are taken to be beside `file`.
    fn add_fragment(&mut self, file: &Path, text: &str) -> Result<()> {
        let (name, folder) = (file.to_string_lossy(), file.parent().unwrap_or(Path::new("")));
        FORMAT.check_size(&name, text.len())?;
        // A team may have commented all of its tables out. A file with nothing in it has more likely failed to be written.
        if text.contains('#')
            && text.lines().map(str::trim).all(|it| it.is_empty() || it.starts_with('#'))
        {
            return Ok(());
        }
        let text = text.replace("\r\n", "\n");
        for field in &FORMAT.open(&name, &text)?.root().fields()? {
            match field.key {
                "version" => {}
                "sandboxes" => selector::add_all(&mut self.sandboxes, field, file)?,
                "sinks" => sink::add_all(&mut self.sinks, field, folder)?,
                "apis" => self.apis.extend(apis::entries(field, &BTreeMap::new())?),
                key if selector::KEYS.contains(&key) => {
                    return Err(field.misplaced("under [[sandboxes]]"));
                }
                key if super::parse::KEYS.contains(&key) => {
                    return Err(field.misplaced("in the main config, and not in a fragment"));
                }
                key if POLICY_KEYS.contains(&key) => {
                    return Err(field.misplaced(
                        "in a policy; keep policies where `include` does not match them",
                    ));
                }
                _ => return Err(field.unknown(KEYS)),
            }
        }
        Ok(())
    }
}
