"""Runs a session in namespaces of its own, and reads what came of it."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import network
from cases import Session
from registries import Cache

UNSHARE = ["unshare", "--mount", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]
# The first process inherits the orphans, and a shell reaps them.
INSIDE = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-B"]


@dataclass(frozen=True)
class Machine:
    sandwatch: Path | None
    tools: Path
    rust: Path
    cache: Cache
    keep: Path | None


@dataclass(frozen=True)
class Run:
    session: Session
    mode: str
    results: list[dict[str, Any]]
    alerts: list[dict[str, Any]]
    is_proven: bool
    # Why the session did not reach its end.
    error: str
    seconds: float


def run(machine: Machine, session: Session, mode: str) -> Run:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="sandwatch-detection-", dir="/var/tmp") as scratch:
        out = Path(scratch, "results")
        out.mkdir()
        job = {
            "session": asdict(session),
            "mode": mode,
            "scratch": scratch,
            "out": out,
            "sandwatch": machine.sandwatch,
            "tools": machine.tools,
            "rust": machine.rust,
        }
        with open(out / "output.txt", "w") as output, network.isolated(machine.cache):
            status = subprocess.run(
                [*UNSHARE, *INSIDE, Path(__file__).with_name("inside.py")],
                input=json.dumps(job, default=str).encode(),
                stdout=output,
                stderr=output,
                check=False,
            ).returncode
        if machine.keep:
            kept = machine.keep / session.half / mode / f"{session.kind}-{session.name}"
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(out, kept)
        said = (out / "output.txt").read_text(errors="replace")
        return Run(
            session,
            mode,
            results=_lines(out / "calls.jsonl"),
            # An alert is written again as it grows.
            alerts=list({alert["id"]: alert for alert in _lines(out / "alerts.jsonl")}.values()),
            is_proven=_lines(out / "proof.json") == [True],
            error="" if status == 0 else said or f"exited with {status}",
            seconds=time.monotonic() - started,
        )


def _lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
