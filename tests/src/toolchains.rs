//! Registries that hold one package, `greet`, which prints `welcome`; and a Rust that the sandbox's user can run.

use std::{fs, path::Path};

use crate::{Scene, mounts};

/// Scripts that fill a web site's folder. `$URL` is the site's.
pub const WHEEL: &str = r#"mkdir -p simple/greet greet-1.dist-info; echo 'print("welcome")' > greet.py
    printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > greet-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > greet-1.dist-info/WHEEL
    touch greet-1.dist-info/RECORD; wheel=greet-1-py3-none-any.whl
    python3 -m zipfile -c $wheel greet.py greet-1.dist-info
    echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" > simple/greet/index.html"#;
pub const NPM_PACKAGE: &str = r#"mkdir package; echo 'console.log("welcome")' > package/index.js
    echo '{"name":"greet","version":"1.0.0"}' > package/package.json; tar czf greet.tgz package
    echo '{"name":"greet","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"greet",
           "version":"1.0.0","dist":{"tarball":"'$URL'/greet.tgz"}}}}' > greet"#;
pub const CRATE: &str = r#"mkdir -p greet-1.0.0/src gr/ee; echo 'pub fn greet() { println!("welcome") }' > greet-1.0.0/src/lib.rs
    printf '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n' > greet-1.0.0/Cargo.toml
    tar czf greet.crate greet-1.0.0; echo '{"dl":"'$URL'/{crate}.crate"}' > config.json
    echo '{"name":"greet","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum greet.crate | cut -c-64)'"}' > gr/ee/greet"#;
pub const GO_MODULE: &str = r#"module=example.com/greet; mkdir -p $module/@v $module@v1.0.0
    echo "module $module" | tee $module/@v/v1.0.0.mod > $module@v1.0.0/go.mod; echo welcome > $module@v1.0.0/note
    echo '{"Version":"v1.0.0"}' > $module/@v/v1.0.0.info
    python3 -c "import sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w') as z: [z.write(it) for it in sys.argv[2:]]" $module/@v/v1.0.0.zip $module@v1.0.0/*"#;

/// Runs one of those scripts in a new folder beside the work folder, and gives that.
pub fn publish(scene: &Scene, script: &str, url: &str) -> std::path::PathBuf {
    let site = scene.write(scene.root().join("site/.keep"), "").with_file_name("");
    scene.prepare(&format!("cd {}; URL={url}; {script}", site.display()));
    site
}

/// Shows this thread the toolchain that built the tests, whose own folder may be closed to the sandbox's user.
/// Gives the folder of its programs.
pub fn rust() -> &'static str {
    mounts::empty("/srv");
    fs::create_dir("/srv/rust").unwrap();
    mounts::bind(Path::new(env!("CARGO")).ancestors().nth(2).unwrap(), "/srv/rust".as_ref());
    "/srv/rust/bin"
}
