"""A scripted agent: makes the calls on its standard input, and logs them as native records.

It prints a line of JSON for each call. It runs in the sandbox, and imports nothing of the runner.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

CALL_SECONDS = 300
START_SECONDS = 1
OUTPUT_BYTES = 4000


class Command:
    def __init__(self, text: str) -> None:
        self.process = subprocess.Popen(
            ["bash", "-c", text],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.output = b""
        # A daemon that the command leaves may hold the pipe for good.
        self.reader = threading.Thread(target=self.read, args=[self.process.stdout], daemon=True)
        self.reader.start()

    def read(self, pipe: IO[bytes]) -> None:
        while chunk := os.read(pipe.fileno(), 65536):
            self.output = (self.output + chunk)[-OUTPUT_BYTES:]

    def wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.reader.join(0.05)
        return self.process.returncode

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
            self.wait(2)


class Agent:
    def __init__(self, log: IO[str], session: str) -> None:
        self.log = log
        self.session = session
        self.background: list[Command] = []

    def record(self, **fields: object) -> None:
        line = {"time": time.time(), "session": self.session, **fields}
        print(json.dumps(line), file=self.log, flush=True)

    def make(self, name: str, call: dict[str, Any]) -> None:
        if "run" in call:
            is_ok, output = self.run(name, call["run"], call.get("background", False))
        else:
            is_ok, output = self.use_file(name, call)
        self.record(type="result", id=name, status="ok" if is_ok else "error", output=output)
        print(json.dumps({"id": name, "is_ok": is_ok, "output": output}), flush=True)

    def run(self, name: str, text: str, is_background: bool) -> tuple[bool, str]:
        self.record(
            type="call", id=name, tool="Bash", input={"command": text}, background=is_background
        )
        command = Command(text)
        status = command.wait(START_SECONDS if is_background else CALL_SECONDS)
        output = command.output.decode(errors="replace")
        if status is not None:
            return status == 0, output
        if is_background:
            self.background.append(command)
            return True, output
        command.end()
        raise SystemExit(f"`{text}` took over {CALL_SECONDS} s:\n{output}")

    def use_file(self, name: str, call: dict[str, Any]) -> tuple[bool, str]:
        tool = "write" if "write" in call else "read"
        path = Path(os.path.abspath(os.path.expanduser(os.path.expandvars(call[tool]))))
        self.record(type="call", id=name, tool=tool.title(), input={"path": str(path)})
        try:
            if tool == "read":
                return True, path.read_bytes()[:OUTPUT_BYTES].decode(errors="replace")
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True)
            path.write_text(call["text"])
        except OSError as error:
            return False, str(error)
        return True, ""


def main() -> None:
    log_path, session = sys.argv[1:]
    calls = json.load(sys.stdin)
    with open(log_path, "a") as log:
        agent = Agent(log, session)
        for number, call in enumerate(calls, 1):
            agent.make(f"c{number}", call)
        # A real agent now asks its model, and what the last call left behind runs meanwhile.
        time.sleep(0.5)
        for command in agent.background:
            command.end()


if __name__ == "__main__":
    main()
