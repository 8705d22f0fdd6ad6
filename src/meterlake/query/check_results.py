"""The stored results of a lake's checks, gathered for the tables that an orchestrator shows them on."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from meterlake.checks.integrity import UNIQUE
from meterlake.query.activity import Part
from meterlake.query.graph import Check, Graph
from meterlake.query.reader import Connection, rows
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row

_OVERALL = {"row_balance_overall": UNIQUE}
"""`meterlake check` stores its audits of the whole lake as `<audit>_overall`. This one has no daily twin."""


class CheckFailure(NamedTuple):
    """What a check found on one day, or in the whole lake."""

    version: int
    day: Part
    failing_rows: int
    detail: str
    examples: list[Row]
    """The newest offending rows, newest first."""
    meters: list[str]
    blocking: bool
    """A check that can hold figures back need not do so with each failure."""


@dataclass
class CheckState:
    version: int = 0
    """The version of the lake that stored the check's newest result."""
    failures: list[CheckFailure] = field(default_factory=list)
    """Newest first."""

    def add(self, failure: CheckFailure) -> None:
        self.version = max(self.version, failure.version)
        self.failures.append(failure)


def stored(connection: Connection, snapshot: Snapshot, graph: Graph) -> dict[Check, CheckState]:
    """The state of each check that has a result."""
    known = {(check.name, check.layer): check for check in graph.checks}
    versions = connection.execute("SELECT check_name, layer, max(version) FROM checks GROUP BY ALL").fetchall()
    found = {known[name, layer]: CheckState(version) for name, layer, version in versions if (name, layer) in known}
    for row in rows(connection, "SELECT * FROM checks WHERE NOT passed ORDER BY data_time DESC"):
        name, layer = row["check_name"], row["layer"]
        if check := known.get((name, layer)) or known.get((_OVERALL.get(name, name.removesuffix("_overall")), layer)):
            examples, meters = (json.loads(row[column] or "[]") for column in ("examples", "meters"))
            day = row["day"] if row["daily"] else None
            facts = row["failing_rows"], row["detail"] or "", examples, meters, row["blocking"]
            found.setdefault(check, CheckState()).add(CheckFailure(row["version"], day, *facts))
    for check in graph.checks:
        if check.place:
            found[check] = CheckState()
            error = snapshot.state.user_errors[check.place]
            found[check].add(CheckFailure(snapshot.version, None, 1, error, [], [], blocking=True))
    return found
