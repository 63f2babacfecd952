//! Today's binary on what earlier builds wrote, which is saved in `tests/fixtures`.
#![cfg(test)]

mod golden;
mod release;
mod release_maker;
mod release_settings;

use std::{fs, path::Path, process::Command};

use sandwatch_tests::{Records, fixtures, sandwatch};
use tempfile::TempDir;

/// The outputs of a replay.
const OUTPUTS: [&str; 2] = ["events", "alerts"];

/// Replays a compressed recording, and gives a folder that holds the [`OUTPUTS`].
fn replay(recording: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("record"), fixtures::decompress(recording)).unwrap();
    let mut command = Command::new(sandwatch());
    command.args(["replay", "record", "--events", "events", "--alerts", "alerts"]);
    let output = command.env_clear().current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "can't replay {}: {output:?}", recording.display());
    folder
}

/// The JSON Lines in an xz file.
fn saved(file: &Path) -> Records {
    Records::parse(&fixtures::decompress(file))
}
