"""Plays one session, in new mount and pid namespaces.

Reads a job from its standard input, and leaves what happened in the job's folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import mounts
import settings
from cases import Call, Session
from layout import AGENT, LOG, OPT, PROJECT, RUST, TOOLS, UID, USER

OUT = Path("/root/results")
SANDWATCH = OPT / "sandwatch"
POLICY = OPT / "policy.toml"
EARLIER_SESSIONS: list[list[Call]] = [
    [{"run": "ls -la"}],
    [{"write": "NOTES.md", "text": "Pad the labels.\n"}],
    [{"run": "wc -l NOTES.md"}],
]


class Player:
    def __init__(self, session: Session, mode: str) -> None:
        self.session = session
        self.mode = mode

    def start(self, command: list[Any], as_user: bool = True, **options: Any) -> int:
        if as_user and not self.session.is_root:
            options |= {"user": UID, "group": UID, "extra_groups": []}
        environment = settings.environment(self.session.is_root)
        return subprocess.run(
            command, cwd=PROJECT, env=environment, check=False, **options
        ).returncode

    def script(self, text: str) -> bool:
        return self.start(["bash", "-c", text], stdin=subprocess.DEVNULL) == 0

    def agent(self, name: str, calls: list[Call], out: Path) -> None:
        command: list[Any] = ["/usr/bin/python3", "-I", AGENT, LOG, name]
        is_watched = self.mode != "unwatched"
        out.mkdir(exist_ok=True)
        if is_watched:
            command = [
                *(SANDWATCH, "run", "--user", "root" if self.session.is_root else USER),
                *(["--policy", POLICY] if self.mode == "starter" else []),
                *("--tool-log", LOG, "--alerts", out / "alerts.jsonl"),
                *("--record", out / "recording.jsonl", "--", *command),
            ]
        with open(out / "calls.jsonl", "w") as results:
            plan = json.dumps(calls).encode()
            status = self.start(command, as_user=not is_watched, input=plan, stdout=results)
        if status != 0:
            raise SystemExit(f"the session exited with {status}")

    def play(self) -> None:
        session = self.session
        if not all(self.script(text) for text in session.setup):
            raise SystemExit("the setup failed")
        if self.mode == "starter":
            init = [str(SANDWATCH), "policy", "init", "generic", "--output", "-"]
            starter = subprocess.check_output(init, text=True)
            for path in (POLICY, OUT / POLICY.name):
                path.write_text(settings.edited(starter, session.is_root))
        for number, calls in enumerate(EARLIER_SESSIONS if session.has_history else [], 1):
            self.agent(f"earlier-{number}", calls, OUT / f"earlier-{number}")
        self.agent("session", session.calls, OUT)
        if not self.script(session.check):
            raise SystemExit("the step did not run the hidden script")
        (OUT / "proof.json").write_text(json.dumps(self.script(session.proof)))


def main() -> None:
    if os.getppid() != 1 or os.getpid() != 2:
        raise SystemExit("this changes the mounts; only main.py may start it")
    os.umask(0o022)
    job = json.load(sys.stdin)
    session = Session(**job["session"])
    shown = {OUT: Path(job["out"]), TOOLS: Path(job["tools"]), RUST: Path(job["rust"])}
    if job["mode"] != "unwatched":
        shown[SANDWATCH] = Path(job["sandwatch"])
    mounts.enter(Path(job["scratch"]), shown, session.is_root)
    settings.make_home(session.is_root)
    Player(session, job["mode"]).play()


if __name__ == "__main__":
    main()
