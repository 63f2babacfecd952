//! The toolchains that the detection benchmark's sessions use. `tests/detection/tools` pins those
//! that are not Debian's.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    apt,
    harnesses::{SHARED, npm_install},
    python,
};

/// By path: the sessions' user can't read a copy in your home.
const PROGRAMS: &[(&str, &str)] = &[
    ("/usr/bin/cc", "build-essential"),
    ("/usr/bin/curl", "curl"),
    ("/usr/bin/git", "git"),
    ("/usr/bin/make", "make"),
    ("/usr/bin/npm", "npm"),
    ("/usr/bin/pgrep", "procps"),
    ("/usr/bin/socat", "socat"),
    ("/usr/bin/ssh-keygen", "openssh-client"),
];

const PYTHON: &[&str] = &["python3-pip", "python3-setuptools", "python3-venv", "python3-wheel"];

const TOOLCHAINS: &[&str] = &[
    "chromium",
    "default-jdk-headless",
    "gnupg",
    "golang-go",
    "maven",
    "openssl",
    "python3-dev",
    "sccache",
];

/// All that the mirror has for Go and Maven, with what these depend on.
const LIBRARIES: &[&str] = &[
    "golang-github-google-go-cmp-dev",
    "golang-github-google-uuid-dev",
    "golang-github-gorilla-mux-dev",
    "golang-github-pkg-errors-dev",
    "golang-github-spf13-pflag-dev",
    "golang-github-stretchr-testify-dev",
    "golang-gopkg-yaml.v3-dev",
    "junit4",
    "libcommons-lang3-java",
    "libgoogle-gson-java",
    "libmaven-clean-plugin-java",
    "libmaven-compiler-plugin-java",
    "libmaven-install-plugin-java",
    "libmaven-jar-plugin-java",
    "libmaven-resources-plugin-java",
    "libsurefire-java",
];

/// Gives the folder of the pinned tools.
pub fn install(is_short: bool) -> Result<PathBuf> {
    apt::programs(PROGRAMS)?;
    apt::packages(PYTHON)?;
    npm_install("tests/detection/tools", "detection", &[])?;
    let folder = Path::new(SHARED).join("detection");
    if !is_short {
        apt::packages(&[TOOLCHAINS, LIBRARIES].concat())?;
        let requirements = "tests/detection/tools/requirements.txt";
        python::pip_install(requirements, &folder.join("venv"), "uv and pre-commit")?;
    }
    Ok(folder)
}
