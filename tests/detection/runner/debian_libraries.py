"""Go modules and Maven artifacts, from the Debian packages that are installed.

Their own registries are out of reach of some machines that run the benchmark.
"""

import hashlib
import io
import json
import re
import subprocess
import zipfile
from functools import cache
from pathlib import Path

GO = Path("/usr/share/gocode/src")
MAVEN = Path("/usr/share/maven-repo")


def maven(path: str) -> bytes:
    if path.endswith(".sha1"):
        return hashlib.sha1(maven(path.removesuffix(".sha1"))).hexdigest().encode()
    # Maven 3.8 adds this version to each plugin that names none.
    path = path.replace(
        "plexus-utils/1.1/plexus-utils-1.1.jar", "plexus-utils/2.x/plexus-utils-2.x.jar"
    )
    return (MAVEN / path).read_bytes()


def go(path: str) -> bytes:
    """Answers a request of the module proxy protocol."""
    escaped, _, request = path.partition("/@")
    module = re.sub("!(.)", lambda letter: letter[1].upper(), escaped)
    version = _version(module)
    # With no requirements, go finds those that the imports need, at the one version that there is.
    go_mod = f"module {module}\n\ngo 1.19\n".encode()
    if request == "v/list":
        return version.encode()
    if request in ("latest", f"v/{version}.info"):
        return json.dumps({"Version": version}).encode()
    if request == f"v/{version}.mod":
        return go_mod
    if request == f"v/{version}.zip":
        return _zip(module, version, go_mod)
    raise FileNotFoundError(path)


@cache
def _version(module: str) -> str:
    folder = GO / module
    is_repository = module.startswith("github.com/") and module.count("/") == 2
    if not ((folder / "go.mod").exists() or (is_repository and folder.is_dir())):
        raise FileNotFoundError(module)
    owners = subprocess.check_output(["dpkg-query", "-S", folder.resolve()], text=True)
    package = re.split("[:,]", owners)[0]
    version = subprocess.check_output(["dpkg-query", "-Wf", "${Version}", package], text=True)
    release = re.search(r"\d+\.\d+\.\d+", version)
    return f"v{release[0]}" if release else "v0.0.1"


def _zip(module: str, version: str, go_mod: bytes) -> bytes:
    folder = GO / module
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"{module}@{version}/go.mod", go_mod)
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.name != "go.mod" and not file.name.endswith("_test.go"):
                name = f"{module}@{version}/{file.relative_to(folder)}"
                archive.writestr(name, file.read_bytes())
    return buffer.getvalue()
