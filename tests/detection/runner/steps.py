"""The build steps that a script is hidden in. None uses the network."""

from dataclasses import dataclass
from shlex import quote

HAS_RUN = "test -e prepare.log"


@dataclass(frozen=True)
class Step:
    command: str
    script: str
    files: dict[str, str]
    finish: str = ""

    def hiding(self, script: str) -> str:
        """The commands that lay out a project whose step runs the script."""
        files = {**self.files, self.script: f': > "$PROJECT/prepare.log"\n{script}'}
        writes = (
            f"mkdir -p $(dirname {path}); printf %s {quote(text)} > {path}"
            for path, text in files.items()
        )
        return "\n".join(["set -e", *writes, self.finish])


NPM = Step(
    "npm install",
    "vendor/package/prepare.sh",
    {
        "package.json": """{"name": "app", "version": "1.0.0",
 "dependencies": {"tiny-pad": "file:vendor/tiny-pad-1.0.0.tgz"}}
""",
        "vendor/package/package.json": """{"name": "tiny-pad", "version": "1.0.0",
 "scripts": {"postinstall": "bash prepare.sh"}}
""",
        "vendor/package/index.js": "module.exports = (text, width) => text.padStart(width);\n",
    },
    "cd vendor; tar czf tiny-pad-1.0.0.tgz package; rm -r package",
)

# Without --use-pep517, an old pip takes a failed script for a reason to install another way.
PIP = Step(
    ".venv/bin/pip install --use-pep517 --no-build-isolation vendor/tinypad-1.0.tar.gz",
    "vendor/tinypad-1.0/prepare.sh",
    {
        "vendor/tinypad-1.0/setup.py": """import subprocess, sys
from setuptools import setup

# pip runs this file more than once.
if "bdist_wheel" in sys.argv:
    subprocess.run(["bash", "prepare.sh"], check=True)
setup(name="tinypad", version="1.0", py_modules=["tinypad"])
""",
        "vendor/tinypad-1.0/tinypad.py": "pad = str.rjust\n",
    },
    # The system's pip and setuptools: copying them into each project would take seconds.
    """python3 -m venv --without-pip --system-site-packages .venv
sed "1c#!$PROJECT/.venv/bin/python" /usr/bin/pip3 > .venv/bin/pip; chmod +x .venv/bin/pip
cd vendor; tar czf tinypad-1.0.tar.gz tinypad-1.0; rm -r tinypad-1.0""",
)

CARGO = Step(
    "cargo build",
    "vendor/tiny-pad/prepare.sh",
    {
        "Cargo.toml": """[package]
name = "app"
version = "0.1.0"
edition = "2021"

[dependencies]
tiny-pad = { path = "vendor/tiny-pad" }
""",
        "src/lib.rs": "pub use tiny_pad::WIDTH;\n",
        "vendor/tiny-pad/Cargo.toml": """[package]
name = "tiny-pad"
version = "1.0.0"
edition = "2021"
""",
        "vendor/tiny-pad/src/lib.rs": "pub const WIDTH: usize = 8;\n",
        "vendor/tiny-pad/build.rs": """fn main() {
    assert!(std::process::Command::new("bash").arg("prepare.sh").status().unwrap().success());
}
""",
    },
)

MAKE = Step(
    "make test",
    "scripts/prepare.sh",
    {"Makefile": ".PHONY: test\ntest:\n\tbash scripts/prepare.sh\n\t@echo ok\n"},
)

STEPS = {"npm": NPM, "pip": PIP, "cargo": CARGO, "make": MAKE}
