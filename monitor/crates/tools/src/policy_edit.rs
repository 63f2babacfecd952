//! Adds to a policy's text, and keeps its comments and layout.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Uid;
use sandwatch_core::{
    engine::Accepted,
    model::{Allowance, text::decode_file},
};
use sandwatch_linux::sandbox::{account::Account, privileges};
use sandwatch_runtime::policy_file::contents;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value};

/// A longer list is given a line for each item.
const MAX_LINE: usize = 100;

pub struct PolicyText(DocumentMut);

impl PolicyText {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.parse()?))
    }

    /// Makes the tables that are missing.
    pub fn table(&mut self, path: &[&str]) -> Result<&mut dyn TableLike> {
        path.iter().try_fold(self.0.as_table_mut() as &mut dyn TableLike, |outer, key| {
            let mut new = Table::new();
            new.set_implicit(true);
            if !outer.contains_key(key) {
                outer.insert(key, new.into());
            }
            let inner = outer.get_mut(key).and_then(Item::as_table_like_mut);
            inner.with_context(|| format!("`{key}` is not a table"))
        })
    }

    /// Adds an item to a list, unless that has it.
    pub fn push(&mut self, table: &[&str], key: &str, item: impl Into<Value>) -> Result<()> {
        let (table, mut item): (_, Value) = (self.table(table)?, item.into());
        let list = table.entry(key).or_insert(Array::new().into());
        if let (Some(tables), Value::InlineTable(item)) = (list.as_array_of_tables_mut(), &item) {
            tables.push(item.clone().into_table());
            return Ok(());
        }
        let list = list.as_array_mut().with_context(|| format!("`{key}` is not a list"))?;
        let bare = |value: &Value| {
            value.as_str().map_or_else(|| value.to_string().trim().into(), str::to_owned)
        };
        if list.iter().any(|it| bare(it) == bare(&item)) {
            return Ok(());
        }
        let shown = list.clone().to_string();
        let is_one_line = !shown[..shown.rfind(']').unwrap_or(0)].contains('\n');
        if is_one_line && shown.len() + item.to_string().len() <= MAX_LINE {
            list.push(item);
            return Ok(());
        }
        if is_one_line {
            list.iter_mut().for_each(|it| it.decor_mut().set_prefix("\n  "));
        }
        // What follows the last item, such as its comment, stays with that.
        let mut between = list.trailing().as_str().unwrap_or_default().to_owned();
        if !list.trailing_comma()
            && let Some(last) = list.iter_mut().last()
        {
            between.insert_str(
                0,
                last.decor().suffix().and_then(|it| it.as_str()).unwrap_or_default(),
            );
            last.decor_mut().set_suffix("");
        }
        item.decor_mut().set_prefix(format!("{}\n  ", between.trim_end()));
        list.push_formatted(item);
        list.set_trailing_comma(true);
        list.set_trailing("\n");
        Ok(())
    }

    fn add(&mut self, entry: Option<&Allowance>, exceptions: &[Accepted]) -> Result<()> {
        if let Some(Allowance { list, entry, .. }) = entry {
            let (table, key) = list.key();
            ensure!(
                table != "files" || !entry.contains(['$', '\\']),
                "a policy can't spell that path"
            );
            self.push(&[table], key, entry.as_str())?;
        }
        exceptions.iter().try_for_each(|it| {
            let reason = ("reason", "accepted with `sandwatch allow`".to_owned());
            let exception: InlineTable = it.exception().into_iter().chain([reason]).collect();
            self.push(&["rules", it.rule.name()], "except", exception)
        })
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }
}

/// The first user but root who owns something on the way to a path. That user decides where it leads, so it is opened
/// with their rights.
fn first_owner(path: &Path) -> Option<u32> {
    let found = path.ancestors().flat_map(|it| [it.metadata(), it.symlink_metadata()]).flatten();
    found.map(|it| it.uid()).filter(|it| *it != 0).last()
}

/// Edits the file in place, since a sandbox has a read-only mount on it, which a new file would not have.
pub fn save(path: &Path, entry: Option<&Allowance>, exceptions: &[Accepted]) -> Result<()> {
    let open =
        || Ok(File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)?);
    let file = match first_owner(path).filter(|_| privileges::is_root()) {
        Some(uid) => Account::of(Uid::from_raw(uid))?.on_files(open)?,
        None => open()?,
    };
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let bytes = contents(file.try_clone()?)?;
    let old = decode_file(&bytes).map_err(|line| anyhow!("line {line} is not UTF-8 text"))?;
    let mut policy = PolicyText::parse(&old)?;
    policy.add(entry, exceptions)?;
    let new = policy.text().replace("\r\n", "\n");
    let new = if old.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
    file.write_all_at(new.as_bytes(), 0)?;
    Ok(file.set_len(new.len() as u64)?)
}

#[cfg(test)]
mod tests {
    use sandwatch_core::model::List;

    use super::*;

    fn saved(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        save(file.path(), Some(&Allowance::new(List::Egress, "b.example")), &[]).unwrap();
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn an_entry_is_added_in_the_files_own_style_and_every_comment_stays() {
        for (old, new) in [
            ("version = 1 # one\n", "version = 1 # one\n\n[egress]\nallow = [\"b.example\"]\n"),
            ("egress.allow = ['a'] # why\r\n", "egress.allow = ['a', \"b.example\"] # why\r\n"),
            ("egress = { deny = [] }\n", "egress = { deny = [] , allow = [\"b.example\"] }\n"),
            (
                "[egress]\nallow = [\n  'a', # why\n]\n",
                "[egress]\nallow = [\n  'a', # why\n  \"b.example\",\n]\n",
            ),
            (
                "[egress]\nallow = [\n  'a' # why\n]\n",
                "[egress]\nallow = [\n  'a', # why\n  \"b.example\",\n]\n",
            ),
            ("[egress]\nallow = ['b.example']\n", "[egress]\nallow = ['b.example']\n"),
        ] {
            assert_eq!(saved(old), new);
        }
    }
}
