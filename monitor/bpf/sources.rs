//! The fingerprint of the sources that `sandwatch.o` is built from. Shared by `build.rs` and xtask.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// Relative to the workspace, as are the inputs.
pub const RECORD: &str = "monitor/bpf/sources.hash";
pub const INPUTS: [&str; 4] = [
    "monitor-common/Cargo.toml",
    "monitor-common/src",
    "monitor-ebpf/Cargo.toml",
    "monitor-ebpf/src",
];

/// FNV-1a is enough: this catches a forgotten rebuild, and `cargo xtask ebpf --check` the rest.
pub fn fingerprint(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for input in INPUTS {
        collect(workspace, input.into(), &mut files)?;
    }
    files.sort();
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for file in files {
        let content = fs::read(workspace.join(&file))?;
        let bytes = [file.as_os_str().as_encoded_bytes(), b"\0", &content, b"\0"].concat();
        // git may check text out with CRLF.
        for byte in bytes.into_iter().filter(|&byte| byte != b'\r') {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}"))
}

fn collect(workspace: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if workspace.join(&path).is_dir() {
        for entry in fs::read_dir(workspace.join(&path))? {
            let name = entry?.file_name();
            // Editors leave hidden lock files beside the sources.
            if !name.as_encoded_bytes().starts_with(b".") {
                collect(workspace, path.join(name), files)?;
            }
        }
    } else if path.extension().is_some_and(|ending| ending == "rs" || ending == "toml") {
        files.push(path);
    }
    Ok(())
}
