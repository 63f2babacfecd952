#!/usr/bin/env python3
"""A harness that stays outside its sandbox and tells sandwatch of each call.

Standard input stands in for the model: one {"id": ..., "command": ...} a line.
docs/guides/connect-a-harness.md shows the set-up.
"""

import argparse
import json
import secrets
import shlex
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

# As the selector's `executors` names it.
SHELL = ["bash", "--noprofile", "--norc"]
# In seconds. A call may wait for a person for up to an hour.
PATIENCE = 3660


class Reporter:
    """Gives native records to sandwatch, at a URL or through a log on the host."""

    def __init__(self, to: str, sandbox: str, token_file: Path | None, ca_file: str | None) -> None:
        self.to = to
        self.token_file = token_file
        self.tls = ssl.create_default_context(cafile=ca_file)
        self.common = {"sandbox": sandbox, "session": secrets.token_hex(8)}

    def report(self, **record: object) -> str | None:
        """Returns the reason if the record is a call that may not run. A log gives no answer."""
        line = json.dumps({**self.common, "time": time.time(), **record}) + "\n"
        if self.token_file is None:
            with open(self.to, "a", encoding="utf-8") as log:
                log.write(line)
            return None
        headers = {
            "Authorization": f"Bearer {self.token_file.read_text().split()[0]}",
            "Content-Type": "application/jsonl",
        }
        request = urllib.request.Request(self.to, line.encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE, context=self.tls) as answer:
                calls = json.load(answer)["calls"]
        except urllib.error.HTTPError as refusal:
            sys.exit(f"sandwatch answered {refusal.code}: {refusal.read().decode().strip()}")
        except OSError as error:
            sys.exit(f"can't reach {self.to}: {error}")
        return next((call["reason"] for call in calls if not call["allowed"]), None)


class Exec:
    """Enters the sandbox anew for each command."""

    def __init__(self, enter: list[str]) -> None:
        self.enter = enter

    def run(self, command: str) -> tuple[int, bytes]:
        done = subprocess.run(
            [*self.enter, "sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        return done.returncode, done.stdout


class Shell:
    """Gives every command to one bash, which keeps its folder and variables."""

    def __init__(self, enter: list[str]) -> None:
        self.bash = subprocess.Popen(
            [*enter, *SHELL], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        # What bash does as it starts is no part of the first call.
        self.run(":")

    def run(self, command: str) -> tuple[int, bytes]:
        assert self.bash.stdin and self.bash.stdout
        end = secrets.token_hex(16)
        script = f"eval {shlex.quote(command)} </dev/null 2>&1; echo {end}$?\n"
        self.bash.stdin.write(script.encode())
        self.bash.stdin.flush()
        output = b""
        for line in self.bash.stdout:
            text, is_last, code = line.partition(end.encode())
            output += text
            if is_last:
                return int(code), output
        sys.exit("the shell has ended")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", required=True, help="its name, or its container's id")
    parser.add_argument("--to", required=True, help="the URL of /v1/calls, or a log's path")
    parser.add_argument("--token-file", type=Path, help="for a URL")
    parser.add_argument("--ca-file", help="for a certificate from a private CA")
    parser.add_argument("--shell", action="store_true", help="keep one bash for all commands")
    parser.add_argument("enter", nargs="+", help="how to enter, such as: runc exec agent-1")
    args = parser.parse_args()
    if ("://" in args.to) != (args.token_file is not None):
        parser.error("--token-file goes with a URL, and a URL needs it")

    reporter = Reporter(args.to, args.sandbox, args.token_file, args.ca_file)
    tool = Shell(args.enter) if args.shell else Exec(args.enter)
    for line in sys.stdin:
        ask = json.loads(line)
        call, command = ask["id"], ask["command"]
        refusal = reporter.report(type="call", id=call, tool="shell", input={"command": command})
        if refusal is not None:
            print(json.dumps({"id": call, "denied": refusal}), flush=True)
            continue
        code, output = tool.run(command)
        reporter.report(type="result", id=call, status="error" if code else "ok")
        answer = {"id": call, "code": code, "output": output.decode(errors="replace")}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
