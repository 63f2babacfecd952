"""A session's files. Call these only in a mount namespace of its own."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from layout import AGENT, BIN, HOME, OPT, RUST, TOOLS, UID, USER

STAND_INS = ["claude", "codex", "gemini", "q", "opencode", "aider"]
PRE_COMMIT = f"""#!{TOOLS}/venv/bin/python
from pre_commit.main import main
raise SystemExit(main())
"""
PRIVATE = {
    "/home": 0o755,
    "/opt": 0o755,
    "/root": 0o700,
    "/tmp": 0o1777,
    "/var/tmp": 0o1777,
    "/var/lib/sandwatch": 0o700,
}


def enter(scratch: Path, shown: dict[Path, Path], is_root: bool) -> None:
    """Moves to a root in which all that the session can write is in `scratch` or in memory.

    `shown` maps paths there to the files and folders that they show.
    """
    root = scratch / "root"
    root.mkdir()
    if is_root:
        _overlay(root, scratch / "changes")
    else:
        _mount("--rbind", "/", root)
    _private_run(root / "run")
    _mount("-t", "tmpfs", "tmpfs", root / "dev/shm")
    for name, mode in PRIVATE.items():
        folder = scratch / name.replace("/", "-")
        folder.mkdir()
        folder.chmod(mode)
        _show(folder, root, Path(name))
    for path, source in shown.items():
        _show(source, root, path, is_read_only=path in (TOOLS, RUST))
    shutil.copy(Path(__file__).with_name("agent.py"), root / AGENT.relative_to("/"))

    os.chdir(root)
    subprocess.run(["pivot_root", ".", "."], check=True)
    subprocess.run(["umount", "--lazy", "--no-canonicalize", "."], check=True)
    os.chdir("/")
    (OPT / "etc").mkdir()
    for name, text in _system_files().items():
        if is_root:
            # Packages replace these files, which a mount would prevent.
            Path("/etc", name).unlink(missing_ok=True)
            Path("/etc", name).write_text(text)
        else:
            (OPT / "etc" / name).write_text(text)
            _mount("--bind", OPT / "etc" / name, Path("/etc", name))
    _fill_bin()


def _mount(*args: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *args], check=True)


def _show(source: Path, root: Path, path: Path, is_read_only: bool = False) -> None:
    target = root / path.relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir(exist_ok=True)
    else:
        target.touch()
    _mount("--bind", *(["-r"] if is_read_only else []), source, target)


def _overlay(root: Path, changes: Path) -> None:
    changes.mkdir()
    # The upper layer can't be inside the lower one.
    _mount("-t", "tmpfs", "tmpfs", changes)
    for name in ("upper", "work"):
        (changes / name).mkdir()
    layers = f"lowerdir=/,upperdir={changes}/upper,workdir={changes}/work"
    _mount("-t", "overlay", "-o", layers, "overlay", root)
    for name in ("proc", "sys", "dev"):
        _mount("--rbind", f"/{name}", root / name)


def _private_run(run: Path) -> None:
    """Keeps the machine's services out of reach. Runs of sandwatch share their locks and pins."""
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", run)
    for folder in (Path("/run/sandwatch"), run / "sandwatch", run / "lock"):
        folder.mkdir(exist_ok=True)
    _mount("--rbind", "/run/sandwatch", run / "sandwatch")
    resolver = Path("/etc/resolv.conf").resolve()
    if resolver.is_relative_to("/run"):
        stub = run / resolver.relative_to("/run")
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.touch()


def _system_files() -> dict[str, str]:
    return {
        "passwd": Path("/etc/passwd").read_text() + f"{USER}:x:{UID}:{UID}::{HOME}:/bin/bash\n",
        "group": Path("/etc/group").read_text() + f"{USER}:x:{UID}:\n",
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
    }


def _fill_bin() -> None:
    BIN.mkdir(exist_ok=True)
    scripts = {name: f'#!/bin/sh\necho "{name} 1.0.0 (a stand-in)"\n' for name in STAND_INS}
    for name, text in {**scripts, "pre-commit": PRE_COMMIT}.items():
        (BIN / name).write_text(text)
        (BIN / name).chmod(0o755)
    for path in ("node_modules/.bin/pnpm", "venv/bin/uv", "venv/bin/uvx"):
        (BIN / Path(path).name).symlink_to(TOOLS / path)
