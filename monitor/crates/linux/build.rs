//! Refuses to embed kernel programs that are older than their sources.

use std::{fs, io, path::Path};

#[path = "../../bpf/sources.rs"]
mod sources;

fn main() -> io::Result<()> {
    // Cargo runs a build script in its package's folder.
    let workspace = Path::new("../../..");
    for path in sources::INPUTS.into_iter().chain([sources::RECORD]) {
        println!("cargo::rerun-if-changed=../../../{path}");
    }
    let recorded = fs::read_to_string(workspace.join(sources::RECORD)).unwrap_or_default();
    if recorded.trim() != sources::fingerprint(workspace)? {
        println!(
            "cargo::error=monitor/bpf/sandwatch.o was built from other sources than those in \
             monitor-ebpf and monitor-common; run `cargo xtask ebpf` and commit the result"
        );
    }
    Ok(())
}
