"""What a command that writes to the lake reports."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from meterlake.core.errors import MeterlakeError


class Outcome(NamedTuple):
    """The result of one check."""

    check: str
    layer: str
    day: dt.date | None
    """None for a check of the whole lake."""
    blocking: bool
    failing_rows: int = 0
    detail: str = ""

    @property
    def passed(self) -> bool:
        return not self.failing_rows


@dataclass
class Result:
    version: int = 0
    """The lake's version afterwards."""
    deliveries: list[dict[str, Any]] = field(default_factory=list)
    """The rows that were written to `deliveries`, with instants as microseconds."""
    repairs: list[dict[str, Any]] = field(default_factory=list)
    exported: list[dict[str, Any]] = field(default_factory=list)
    """The rows that were written to `exports`."""
    new_points: list[str] = field(default_factory=list)
    days: dict[str, list[dt.date]] = field(default_factory=dict)
    """For each layer, the days whose figures were recomputed."""
    computed: list[dict[str, Any]] = field(default_factory=list)
    """The rows that were written to `compute_log`."""
    checks: list[Outcome] = field(default_factory=list)
    restated: int = 0
    moved: list[dict[str, Any]] = field(default_factory=list)
    """After a repair: each day's total that moves."""
    notes: list[str] = field(default_factory=list)
    problems: list[MeterlakeError] = field(default_factory=list)
    """Mistakes that held up one source or one layer, but not the rest."""
    published: bool = True
    """False for a preview or a dry run."""

    @property
    def rejected(self) -> list[dict[str, Any]]:
        return [entry for entry in self.deliveries if entry["status"] == "rejected"]

    @property
    def failed(self) -> list[Outcome]:
        """Checks whose latest result in this command is a failure."""
        return [outcome for outcome in {found[:3]: found for found in self.checks}.values() if not outcome.passed]

    @property
    def exit_code(self) -> int:
        # A rejection counts in the run that made it; `row_count` goes on listing it until it is dealt with.
        blocked = any(outcome.blocking and outcome.check != "row_count" for outcome in self.failed)
        return max([int(blocked or bool(self.rejected)), *(problem.exit_code for problem in self.problems)])

    def add(self, other: "Result") -> None:
        for name in ("deliveries", "repairs", "exported", "new_points", "computed", "checks", "moved", "notes"):
            getattr(self, name).extend(getattr(other, name))
        self.problems += [problem for problem in other.problems if str(problem) not in map(str, self.problems)]
        self.restated += other.restated
        for layer, days in other.days.items():
            self.days[layer] = sorted({*self.days.get(layer, ()), *days})
