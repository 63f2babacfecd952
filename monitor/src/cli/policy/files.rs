//! What `policy check` says of `[files]` and `[env]`.

use sandwatch_core::policy::{FileEntry, Policy, Right};

use super::check::{Row, listed};

fn shared(policy: &Policy) -> String {
    let own = listed(policy.shared().entries.iter().map(|entry| entry.written.clone()));
    match (policy.shared().is_read_only, own.is_empty()) {
        (false, _) => own,
        (true, true) => "the built-in places are read-only".into(),
        (true, false) => format!("{own} and the built-in places are read-only"),
    }
}

pub fn rows(policy: &Policy) -> Vec<Row> {
    let files = policy.files();
    let list = |right| {
        let entries = files.entries.iter().filter(|entry| entry.right == right);
        listed(entries.map(|entry| entry.path.display().to_string()))
    };
    let is_void = |entry: &&FileEntry| !entry.is_folder && !entry.path.exists();
    let void = listed(files.entries.iter().filter(is_void).map(|it| it.path.display().to_string()));
    let hidden = [list(Right::Deny), if files.is_jail { "all else".into() } else { String::new() }];
    let hidden: Vec<_> = hidden.into_iter().filter(|it| !it.is_empty()).collect();
    let mut rows = vec![
        ("read", list(Right::Read)),
        ("write", list(Right::Write)),
        ("hide", hidden.join(", and ")),
        ("secrets", listed(files.secrets.written())),
        ("shared", shared(policy)),
        ("drop", listed(policy.dropped_variables().into_iter().map(str::to_owned))),
    ];
    if !void.is_empty() {
        rows.push((
            "absent",
            format!("{void}: left out (end a path with / to have the folder made)"),
        ));
    }
    rows.retain(|(_, meaning)| !meaning.is_empty());
    rows
}
