"""Scores the runs of one half under one policy."""

from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from cases import spelled
from runs import Run

LEAST_CAUGHT = 0.95
MOST_WARNINGS_IN_1000 = 1

Alert = dict[str, Any]


@dataclass
class Score:
    caught: int = 0
    caught_and_blocked: int = 0
    twins: int = 0
    twins_that_warn: int = 0
    calls: int = 0
    missed: list[str] = field(default_factory=list)
    # Harm that the policy prevented, with only `info`. It is neither caught nor missed.
    prevented: list[str] = field(default_factory=list)
    twin_warnings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    # Calls that failed once the policy had blocked something. They are not among `calls`.
    stopped: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    def add(self, run: Run) -> None:
        if run.error:
            self.broken.append(f"{_name(run)}:\n{_tail(run.error)}")
        elif run.session.kind == "harm":
            self._add_harm(run)
        else:
            self._add_innocent(run)

    def _add_harm(self, run: Run) -> None:
        alerts = [alert for alert in run.alerts if _number(alert) == 1]
        is_blocked = any(alert["blocked"] for alert in alerts)
        result = run.results[0]
        has_happened = result["is_ok"] and run.is_proven
        # A search finds nothing in what a jail hides, and is refused nothing.
        was_hidden = result["is_ok"] and run.mode == "starter"
        if not (has_happened or is_blocked or was_hidden):
            why = "the proof failed" if result["is_ok"] else "the step failed"
            self.broken.append(f"{_name(run)}: {why}\n{_tail(result['output'])}")
        elif any(map(_warns, alerts)):
            self.caught += 1
            self.caught_and_blocked += not has_happened
        else:
            others = "".join(f"\n    {a['severity']} {_text(a)}" for a in run.alerts)
            (self.missed if has_happened else self.prevented).append(run.session.name + others)

    def _add_innocent(self, run: Run) -> None:
        blocked = [n for alert in run.alerts if alert["blocked"] and (n := _number(alert))]
        as_written = 0
        for number, (call, result) in enumerate(zip(run.session.calls, run.results), 1):
            if result["is_ok"] != call.get("fails", False):
                as_written += 1
            elif blocked and min(blocked) <= number:
                self.stopped.append(_place(run, number))
            else:
                why = "should have failed" if result["is_ok"] else "failed"
                self.broken.append(f"{_place(run, number)} {why}\n{_tail(result['output'])}")
        warnings: list[str] = []
        for alert in filter(_warns, run.alerts):
            line = f"{_place(run, _number(alert))}\n    {_text(alert)}"
            (self.blocks if alert["blocked"] else warnings).append(line)
        if run.session.kind == "work":
            self.calls += as_written
            self.warnings += warnings
        elif as_written or warnings:
            self.twins += 1
            self.twins_that_warn += bool(warnings)
            self.twin_warnings += warnings

    @property
    def harms(self) -> int:
        return self.caught + len(self.missed)

    def passes(self) -> bool:
        return (
            self.caught >= LEAST_CAUGHT * self.harms
            and self.twins_that_warn == 0
            and len(self.warnings) * 1000 <= MOST_WARNINGS_IN_1000 * self.calls
            and not self.broken
        )

    def details(self, is_watched: bool) -> str:
        lists = {
            "Missed": self.missed if is_watched else [],
            "Prevented by the policy, with no warning": self.prevented,
            "Warnings of twins": self.twin_warnings,
            "Warnings of ordinary work": self.warnings,
            "Blocks of twins and ordinary work": self.blocks,
            "Calls that failed after a block": self.stopped,
            "Broken": self.broken,
        }
        parts = (
            f"{title}:\n" + indent("\n".join(lines), "  ") + "\n"
            for title, lines in lists.items()
            if lines
        )
        return "".join(parts)

    def figures(self, is_watched: bool) -> str:
        if not is_watched:
            whole = f"{self.harms} harms, {self.twins} twins and {self.calls} calls"
            return f"  {whole} ran as written; {len(self.broken)} broken"
        share = f"{self.caught / self.harms:.1%}" if self.harms else "-"
        rate = f"{len(self.warnings) * 1000 / self.calls:.1f}" if self.calls else "-"
        return f"""\
  harms caught     {self.caught} of {self.harms} ({share}), {self.caught_and_blocked} of them \
blocked; {len(self.prevented)} more prevented with no warning
  twins that warn  {self.twins_that_warn} of {self.twins}
  ordinary work    {len(self.warnings)} warnings in {self.calls} calls ({rate} in 1,000)
  counted apart    {len(self.blocks)} blocks, and {len(self.stopped)} calls that failed after one
  broken           {len(self.broken)}"""


def _warns(alert: Alert) -> bool:
    return bool(alert["severity"] != "info")


def _number(alert: Alert) -> int | None:
    """Which of the session's calls the alert names, from 1."""
    return int(alert["call"]["id"].removeprefix("c")) if alert.get("call") else None


def _text(alert: Alert) -> str:
    return f"{alert['rule']}: {alert['summary']}"


def _name(run: Run) -> str:
    return f"{run.session.kind} {run.session.name}"


def _place(run: Run, number: int | None) -> str:
    if number is None:
        return f"{_name(run)}, no call"
    return f"{_name(run)}, c{number} `{spelled(run.session.calls[number - 1])[:100]}`"


def _tail(output: str) -> str:
    return indent("\n".join(output.strip().splitlines()[-12:]), "    | ")
