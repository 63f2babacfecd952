//! The saved recordings, stores and outputs in `tests/fixtures`. The large ones are xz files.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::Value;

use crate::Records;

/// The fields that hold a sentence for a person, which may be reworded at any time.
const SENTENCES: &[&str] = &["summary", "reason"];

/// A file or folder of `tests/fixtures`.
pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Whether `SANDWATCH_TEST_UPDATE` asks for fixtures to be written again.
pub fn is_updating() -> bool {
    env::var_os("SANDWATCH_TEST_UPDATE").is_some()
}

/// The content of an xz file.
#[track_caller]
pub fn decompress(file: &Path) -> Vec<u8> {
    xz(&["--decompress"], file)
}

/// Writes the content of `plain` to the xz file `compressed`.
#[track_caller]
pub fn compress(plain: &Path, compressed: &Path) {
    fs::write(compressed, xz(&["--extreme", "--threads=1"], plain)).unwrap();
}

#[track_caller]
fn xz(options: &[&str], input: &Path) -> Vec<u8> {
    let file = File::open(input).unwrap_or_else(|error| panic!("{}: {error}", input.display()));
    let output = Command::new("xz").args(options).stdin(file).output();
    let output = output.expect("can't run xz; install xz-utils");
    assert!(output.status.success(), "xz failed on {}: {output:?}", input.display());
    output.stdout
}

/// Describes the first place at which two outputs differ in more than their wording.
pub fn first_difference(expected: &Records, actual: &Records) -> Option<String> {
    let [expected, actual] = [expected, actual].map(|records| records.map(without_wording));
    let index =
        (0..expected.len().max(actual.len())).find(|&i| expected.get(i) != actual.get(i))?;
    let line = |records: &Records| records.get(index).map_or("nothing".into(), Value::to_string);
    Some(format!(
        "line {} differs ({} lines expected, {} given)\n  expected: {}\n     given: {}",
        index + 1,
        expected.len(),
        actual.len(),
        line(&expected),
        line(&actual)
    ))
}

/// A sentence may change, but must still be there.
fn without_wording(mut record: Value) -> Value {
    for name in SENTENCES {
        if let Some(Value::String(text)) = record.get_mut(name).filter(|text| *text != "") {
            *text = "…".into();
        }
    }
    if let Some(Value::Array(evidence)) = record.get_mut("evidence") {
        *evidence = evidence.drain(..).map(without_wording).collect();
    }
    record
}

/// Saves a run's recording as `TEST.run-N.record.xz` in the folder `SANDWATCH_TEST_RECORDINGS`, if that is set.
pub(crate) fn keep_recording(run: &Path) {
    let Some(folder) = env::var_os("SANDWATCH_TEST_RECORDINGS") else { return };
    let (record, number) = (run.join("record"), run.file_name().unwrap().display());
    let test = thread::current().name().unwrap_or("unnamed").replace("::", ".");
    // A run that was refused has none.
    if record.exists() {
        compress(&record, &Path::new(&folder).join(format!("{test}.{number}.record.xz")));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_wording_of_a_sentence_may_differ() {
        let alert = json!({"rule": "egress_denied", "summary": "One."});
        let differs = |others: &[Value]| {
            let others = others.iter().cloned().collect();
            first_difference(&Records::from_iter([alert.clone()]), &others).is_some()
        };
        assert!(!differs(&[json!({"rule": "egress_denied", "summary": "Another."})]));
        assert!(differs(&[json!({"rule": "egress_denied", "summary": ""})]));
        assert!(differs(&[json!({"rule": "egress_denied"})]));
        assert!(differs(&[json!({"rule": "event_loss", "summary": "One."})]));
        assert!(differs(&[]));
        assert!(differs(&[alert.clone(), alert.clone()]));
    }
}
