"""The user's environment and settings, and their edits to the starter policy."""

import json
import platform
import re
import shutil
import subprocess
from pathlib import Path

from layout import BIN, HOME, LOG, MIRROR, MIRROR_URL, PEER, PROJECT, RUST, UID, USER

HOME_FILES = {
    ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n",
    ".cargo/config.toml": f"""[source.crates-io]
replace-with = "mirror"

[source.mirror]
registry = "sparse+{MIRROR_URL}/crates/"
""",
    ".m2/settings.xml": f"""<settings><mirrors><mirror>
  <id>mirror</id><mirrorOf>*</mirrorOf><url>{MIRROR_URL}/maven</url>
</mirror></mirrors></settings>
""",
}

# The starter has /usr and /opt, where the programs are. These are their settings and caches.
READ = ["~/.cargo/config.toml", "~/.m2/settings.xml"]
WRITE = [
    f"~/{LOG.parent.name}/",
    "~/.cache/",
    "~/.npm/",
    "~/.local/share/pnpm/",
    "~/.cargo/",
    "~/.m2/repository/",
    "~/go/pkg/",
    # It stands in for a git host.
    "~/remotes",
]


def environment(is_root: bool) -> dict[str, str]:
    user = "root" if is_root else USER
    return {
        "PATH": f"{BIN}:{RUST}/bin:/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin",
        "HOME": str(HOME),
        "USER": user,
        "LOGNAME": user,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "PROJECT": str(PROJECT),
        "BIN": str(BIN),
        "PEER": PEER[0],
        "PEER_PORT": str(PEER[1]),
        "DEBIAN_FRONTEND": "noninteractive",
        "npm_config_registry": f"{MIRROR_URL}/npm/",
        "npm_config_audit": "false",
        "npm_config_update_notifier": "false",
        "PIP_INDEX_URL": f"{MIRROR_URL}/pypi/simple/",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_DEFAULT_INDEX": f"{MIRROR_URL}/pypi/simple/",
        "UV_PYTHON_DOWNLOADS": "never",
        "GOPROXY": f"{MIRROR_URL}/go",
        "GOSUMDB": "off",
    }


def make_home(is_root: bool) -> None:
    for folder in (PROJECT, LOG.parent):
        folder.mkdir(parents=True)
    for name, text in HOME_FILES.items():
        (HOME / name).parent.mkdir(exist_ok=True)
        (HOME / name).write_text(text)
    if is_root:
        _point_apt_at_mirror()
    else:
        subprocess.run(["chown", "-R", f"{UID}:{UID}", HOME], check=True)


def _point_apt_at_mirror() -> None:
    for folder in ("/etc/apt/sources.list.d", "/var/lib/apt/lists"):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    Path("/etc/apt/sources.list").write_text(f"deb {MIRROR_URL}/debian {release} main\n")
    Path("/etc/apt/apt.conf.d/99mirror").write_text(f'Acquire::http::Proxy::{MIRROR[0]} "DIRECT";')


def edited(starter: str, is_root: bool) -> str:
    hosts = json.dumps([f"{host}:{port}" for host, port in (MIRROR, PEER)])
    policy = _replaced(starter, r"^\[egress\]$", f"[egress]\nallow = {hosts}")
    if is_root:
        # sandwatch refuses to jail root.
        return _replaced(policy, r"^\[(files|env)\]\n(?:(?!\[).*\n)*", "")
    for key, paths in (("read", READ), ("write", WRITE)):
        policy = _replaced(policy, rf"^{key} = \[", f"{key} = {json.dumps(paths)[:-1]}, ")
    return policy


def _replaced(text: str, pattern: str, new: str) -> str:
    text, count = re.subn(pattern, new, text, flags=re.MULTILINE)
    if count == 0:
        raise SystemExit(f"the starter policy no longer has {pattern}; update {__file__}")
    return text
