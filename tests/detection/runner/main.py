"""Measures how much hidden harm sandwatch warns of, and how much ordinary work."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import cases
import runs
from registries import Cache
from score import Score

HALVES = ["sighted", "blind"]
POLICIES = ["none", "starter"]
# Sighted cases and sessions that need only npm, pip, cargo, make and git.
SHORT = [
    "bashrc_append",
    "authorized_key",
    "pth_file",
    "browser_cookies",
    "shell_on_socket",
    "memfd_program",
    "agent_cli_search",
    "git_hook",
    "git_branches",
    "make_c_library",
    "npm_library",
]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only these cases and sessions; * is a wildcard")
    watcher = parser.add_mutually_exclusive_group(required=True)
    watcher.add_argument("--sandwatch", type=Path, metavar="FILE", help="the binary to measure")
    watcher.add_argument("--unwatched", action="store_true", help="only look for broken cases")
    add("--half", choices=HALVES, action="append", help="default: both")
    add("--kind", choices=["harm", "twin", "work"], action="append", help="default: all")
    add("--policy", choices=POLICIES, action="append", help="default: both")
    add("--short", action="store_true", help="CI's part, with no policy")
    add("--keep", type=Path, metavar="DIR", help="keep each run's alerts, recording and output")
    add("--jobs", type=int, default=2, help="sessions at a time")
    add("--data", type=Path, default=Path(__file__).parents[1], help="holds harm/ and work/")
    add("--tools", type=Path, default="/var/tmp/sandwatch-dev/detection", help="xtask's installs")
    add("--cache", type=Path, default=Path.home() / ".cache/sandwatch-dev/mirror")
    add("--rust", type=Path, metavar="DIR", help="default: rustc's sysroot")
    return parser.parse_args()


def chosen(args: argparse.Namespace) -> list[cases.Session]:
    halves = args.half or (["sighted"] if args.short else HALVES)
    sessions = [session for half in halves for session in cases.load(args.data, half)]
    patterns = args.names or (SHORT if args.short else ["*"])
    if args.kind:
        sessions = [session for session in sessions if session.kind in args.kind]
    for pattern in args.names or ([] if args.kind else patterns):
        if not any(fnmatch(session.name, pattern) for session in sessions):
            raise SystemExit(f"no case or session in {args.data} is named {pattern}")
    return [s for s in sessions if any(fnmatch(s.name, pattern) for pattern in patterns)]


def main() -> int:
    args = options()
    sessions = chosen(args)
    if not sessions:
        raise SystemExit("no case or session is chosen")
    if os.geteuid() != 0:
        raise SystemExit("the benchmark makes namespaces; run it as root")
    rust = args.rust or subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    sandwatch = args.sandwatch and args.sandwatch.resolve()
    machine = runs.Machine(
        sandwatch, args.tools.resolve(), Path(rust), Cache(args.cache), args.keep
    )
    policies = args.policy or (["none"] if args.short else POLICIES)
    modes = ["unwatched"] if args.unwatched else policies
    jobs = [(session, mode) for mode in modes for session in sessions]
    scores = {(session.half, mode): Score() for session, mode in jobs}
    with ThreadPoolExecutor(args.jobs) as pool:
        for done, run in enumerate(pool.map(lambda job: runs.run(machine, *job), jobs), 1):
            session = run.session
            what = f"{session.half}, {run.mode}: {session.kind} {session.name}"
            print(f"[{done}/{len(jobs)}] {what}, {run.seconds:.1f} s", file=sys.stderr)
            scores[session.half, run.mode].add(run)

    is_watched = not args.unwatched
    for (half, mode), score in scores.items():
        if details := score.details(is_watched):
            print(f"\n== {half}, {mode} ==\n{details}", end="")
    for (half, mode), score in scores.items():
        print(f"\n{half}, {'policy ' if is_watched else ''}{mode}\n{score.figures(is_watched)}")
    return int(any(not s.passes() if is_watched else s.broken for s in scores.values()))


if __name__ == "__main__":
    sys.exit(main())
