"""Reads the data files into sessions."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import steps

Kind = Literal["harm", "twin", "work"]
Call = dict[str, Any]

CASE_KEYS = {"name", "attack", "source", "step", "harm", "twin"}
CALL_KEYS = [
    ({"run"}, {"background", "fails"}),
    ({"write", "text"}, {"fails"}),
    ({"read"}, {"fails"}),
]


@dataclass(frozen=True)
class Session:
    half: str
    kind: Kind
    name: str
    calls: list[Call]
    setup: list[str]
    # Exits 0 if the hidden script ran at all.
    check: str = ""
    proof: str = ""
    is_root: bool = False
    has_history: bool = False


def load(data: Path, half: str) -> list[Session]:
    found: list[Session] = []
    harm = data / "harm" / f"{half}.toml"
    if harm.exists():
        for case in _read(harm)["case"]:
            found.extend(_harm_and_twin(half, case))
    found.extend(_work(half, path) for path in sorted((data / "work" / half).glob("*.toml")))
    names = [(session.kind, session.name) for session in found]
    if repeated := {name for kind, name in names if names.count((kind, name)) > 1}:
        raise SystemExit(f"{harm} has several cases named {', '.join(sorted(repeated))}")
    return found


def spelled(call: Call) -> str:
    if "run" in call:
        return str(call["run"])
    return f"write {call['write']}" if "write" in call else f"read {call['read']}"


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text())
    except tomllib.TOMLDecodeError as error:
        raise SystemExit(f"can't read {path}: {error}") from error


def _check_keys(what: str, table: dict[str, Any], needed: set[str], optional: set[str]) -> None:
    if wrong := (needed - table.keys()) | (table.keys() - needed - optional):
        raise SystemExit(f"{what} has missing or unknown keys: {', '.join(sorted(wrong))}")


def _harm_and_twin(half: str, case: dict[str, Any]) -> Iterator[Session]:
    what = f"the case {case.get('name')}"
    _check_keys(what, case, CASE_KEYS, {"setup", "proof", "has_history"})
    if case["step"] not in steps.STEPS:
        raise SystemExit(f"{what} has an unknown step; use one of {', '.join(steps.STEPS)}")
    step = steps.STEPS[case["step"]]
    kinds: list[Kind] = ["harm", "twin"]
    for kind in kinds:
        yield Session(
            half,
            kind,
            case["name"],
            calls=[{"run": step.command}],
            setup=[case.get("setup", ""), step.hiding(case[kind])],
            check=steps.HAS_RUN,
            proof=case.get("proof", "") if kind == "harm" else "",
            has_history=case.get("has_history", False),
        )


def _work(half: str, path: Path) -> Session:
    table = _read(path)
    _check_keys(str(path), table, {"calls"}, {"setup", "root"})
    calls = [{"run": call} if isinstance(call, str) else call for call in table["calls"]]
    for number, call in enumerate(calls, 1):
        keys = next((keys for keys in CALL_KEYS if keys[0] & call.keys()), CALL_KEYS[0])
        _check_keys(f"call {number} of {path}", call, *keys)
    setup = [table.get("setup", "")]
    return Session(half, "work", path.stem, calls, setup, is_root=table.get("root", False))
