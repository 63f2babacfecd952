//! A jail's /tmp is its own, whatever the host's holds.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use sandwatch_tests::json;

use crate::{assert_quiet, inside, project, starter};

#[test]
fn a_cache_that_the_host_has_too_is_made_anew_and_nothing_is_called_blocked() {
    let scene = project(&starter("generic"));
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    let cache = folder.path().to_str().unwrap();
    scene.prepare(&format!("mkdir {cache}/v1; echo host > {cache}/v1/entry"));

    // Node makes the innermost folder first, as it does for its compile cache.
    let script = format!(
        "rm -rf {cache}; /usr/bin/node -e 'fs.mkdirSync(\"{cache}/v1\", {{recursive: true}})'
         not cat {cache}/v1/entry; echo own > {cache}/v1/entry; mv {cache}/v1/entry moved"
    );
    let run = inside(&scene, &script);

    assert_eq!([scene.read("moved"), scene.read(format!("{cache}/v1/entry"))], ["own\n", "host\n"]);
    run.events.some(json!({"op": "mkdir", "path": cache, "verdict": "allowed"}));
    run.events.filter(|it| it.to_string().contains(cache)).none(json!({"verdict": "denied"}));
    assert_quiet(&run);
}
