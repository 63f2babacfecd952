"""The registries that this machine's tools use, and a cache of what they have served."""

import hashlib
import json
import os
import subprocess
import tempfile
import time
import tomllib
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

INDEX_SECONDS = 24 * 3600
PYPI_FILES = "https://files.pythonhosted.org/"


def _answer(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _folder(url: str) -> str:
    return url.rstrip("/") + "/"


@cache
def npm() -> str:
    return _folder(_answer("npm", "config", "get", "registry"))


@cache
def pypi() -> str:
    configured = os.environ.get("PIP_INDEX_URL") or _answer(
        "/usr/bin/pip3", "config", "get", "global.index-url"
    )
    return _folder(configured or "https://pypi.org/simple")


@cache
def crates() -> str:
    config = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "config.toml"
    sources = tomllib.loads(config.read_text()).get("source", {}) if config.exists() else {}
    url = sources.get(sources.get("crates-io", {}).get("replace-with"), {}).get("registry", "")
    if url.startswith("sparse+"):
        return _folder(url.removeprefix("sparse+"))
    return "https://index.crates.io/"


@cache
def debian() -> str:
    found = _answer("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    urls = (url for url in found if url.startswith("http"))
    return _folder(next(urls, "http://deb.debian.org/debian"))


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def get(self, url: str, accept: str = "*/*", *, is_index: bool = False) -> bytes:
        """Packages are kept for good, and indexes for a day or while their registry is away."""
        path = self.folder / hashlib.sha256(f"{accept} {url}".encode()).hexdigest()
        if path.exists() and not (is_index and time.time() - path.stat().st_mtime > INDEX_SECONDS):
            return path.read_bytes()
        try:
            request = urllib.request.Request(url, headers={"Accept": accept})
            with urllib.request.urlopen(request, timeout=120) as response:
                body: bytes = response.read()
        except urllib.error.URLError:
            if path.exists():
                return path.read_bytes()
            raise
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.write(body)
        os.replace(file.name, path)
        return body

    def crate(self, name: str, version: str) -> bytes:
        url = json.loads(self.get(crates() + "config.json", is_index=True))["dl"]
        if "{" not in url:
            url += "/{crate}/{version}/download"
        return self.get(url.replace("{crate}", name).replace("{version}", version))
