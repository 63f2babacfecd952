//! A project in memory with real files' names, and what agents do to it all day.

use std::{
    fmt::Write,
    fs,
    io::{Error, Result},
};

use sandwatch_tests::mounts;

use super::stage::{Stage, output};

pub const FILES: u32 = 20_000;
pub const SEARCH: &str = "! grep -r needle tree";
pub const COPY: &str = "cp -r tree copy";
pub const PROCESSES: &str = "for i in $(seq 400); do /bin/true; done";
const LINES: usize = 60;

/// Makes the folder `tree`, and gives one file of it. Made-up names would compress better than a project's.
pub fn make(stage: &Stage) -> Result<String> {
    let work = stage.scene.work();
    mounts::empty(&work.to_string_lossy());
    let list = "find /usr/include /usr/share /usr/lib -type f -printf 'tree%p\\n' | sort";
    let names = output(stage.scene.command("sh").args(["-c", list]))?;
    let names: Vec<_> = names.lines().take(FILES as usize).collect();
    if names.len() < FILES as usize {
        return Err(Error::other(format!("/usr has under {FILES} files to take names from")));
    }
    for (number, name) in names.iter().enumerate() {
        let (path, mut text) = (work.join(name), String::new());
        for line in 0..LINES {
            let _ = writeln!(text, "let value_{line} = compute({number}, {line});");
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    Ok(work.join(names[names.len() / 2]).display().to_string())
}
