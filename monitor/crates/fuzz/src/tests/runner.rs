//! The fuzzer itself.

use crate::*;

const SAMPLE: &str = r#"{"command":"ls","count":2}"#;

fn inputs() -> Vec<Vec<u8>> {
    let mut inputs = Vec::new();
    run("inputs", &[SAMPLE], |bytes| inputs.push(bytes.to_vec()));
    inputs
}

#[test]
fn the_suite_gets_the_same_varied_inputs_each_time() {
    let all = inputs();
    assert_eq!(all, inputs());
    assert!(all.iter().collect::<std::collections::BTreeSet<_>>().len() > CASES / 2);
    assert!(all.iter().any(|it| it.len() > STRETCHED_BYTES / 2));
    let mut values = all.iter().flat_map(|it| serde_json::from_slice::<serde_json::Value>(it));
    assert!(values.any(|it| !it["command"].is_string() && it["_"] == "ls"));
}

#[test]
fn an_input_that_panics_fails_the_test_and_is_left_in_a_file() {
    let panic = catch_unwind(|| run("cut", &[SAMPLE], |bytes| assert!(bytes.ends_with(b"}"))));
    let message = panic.unwrap_err().downcast::<String>().unwrap();
    let file = env::temp_dir().join(format!("sandwatch-fuzz-cut-{}", std::process::id()));
    assert!(message.contains(file.to_str().unwrap()) && !fs::read(&file).unwrap().ends_with(b"}"));
    fs::remove_file(file).unwrap();
}
