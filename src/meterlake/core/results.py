"""What a command that writes to the lake reports."""

import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, TypedDict

from meterlake.core.deliveries import Delivery
from meterlake.core.differences import TableDifference
from meterlake.core.errors import MeterlakeError
from meterlake.core.json import Json

BY_EPISODE = "completeness"
"""The daily check whose offending rows are episodes. They are shown across its days, the largest first."""


class Outcome(NamedTuple):
    """The result of one check."""

    check: str
    layer: str
    day: dt.date | None
    """None for a check of the whole lake."""
    blocking: bool
    failing_rows: int = 0
    detail: str = ""
    examples: str | None = None
    """The newest offending rows, as a JSON list of objects."""
    meters: str | None = None
    """The meters that the offending rows name, up to a thousand, as a JSON list of building/meter."""

    @property
    def passed(self) -> bool:
        return not self.failing_rows


class RepairRecord(TypedDict, total=False):
    """A row of `repairs`, with instants as microseconds since 1970."""

    repair_id: str
    kind: str
    building: str
    meter: str
    funcid: str
    time: int
    time_end: int | None
    value: float | None
    new_initial: float | None
    override: bool
    revokes: str
    new_building: str
    new_meter: str
    new_funcid: str
    """Of a rename. Both funcids are empty where a whole meter is renamed."""
    author: str
    reason: str
    created_at: int
    sequence: int
    place: str
    """The row of the sheet that it came from, if any. Not stored."""


class ExportRecord(TypedDict):
    """A row of `exports`."""

    destination: str
    file: str
    sent_at: int
    export: str | None
    status: str
    format: str
    rows: int | None
    """None for a file that is sent on unread."""
    bytes: int | None
    sha256: str | None
    """This and `bytes` are None for a table in a database."""
    query: str
    lake_version: int


class ComputeRecord(TypedDict):
    """A row of `compute_log`."""

    table_name: str
    computed_at: int
    version: int
    keys: int
    first_time: int
    last_time: int
    days: str | None
    rows: int
    seconds: float
    reason: str


class MovedTotal(TypedDict):
    """A day's total that a repair changes. None stands for no figure."""

    layer: str
    subject: str
    day: dt.date
    old_value: float | None
    new_value: float | None
    change: float


class StatementSummary(TypedDict):
    """One tenant's statement for a billing period. Each entry of a list names an item, and says how much."""

    building: str
    tenant_sign: str
    amount: Decimal
    """With adjustments, and without the usage that has no price."""
    change: Decimal | None
    """From the period before; None if the tenant had no amount then."""
    missing: list[str]
    estimated: list[str]
    unpriced: list[str]
    questions: list[str]
    """What makes an item doubtful, each with its evidence and the command that settles it."""


class ItemReview(TypedDict):
    """What the review of a period says of one tenant's item."""

    building: str
    tenant_sign: str
    item: str
    obstacles: list[str]
    """What is missing, unpriced or in doubt. Each stops a close, unless the item is confirmed."""
    estimated: list[str]


@dataclass
class FileQuestion:
    """What has to be said of a file before it can be loaded."""

    name: str
    """The file's name."""
    text: str
    """The question, with the options that answer it; or what there is to know about the offer."""
    offered: dict[str, Json] | None = None
    """Options that have been tried on the file and read it, if any were found."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """A few cells of each column, by what an option calls the column."""


@dataclass
class BillChange:
    """One tenant's bill for an open period. An amount of None stands for no bill."""

    building: str
    tenant_sign: str
    period: str
    before: Decimal | None
    after: Decimal | None
    """Both amounts include adjustments, and leave out usage that has no price."""
    change: Decimal
    adjustments: Decimal
    """The part of `change` that corrects closed periods."""
    unpriced_before: int
    unpriced_after: int
    """The number of the bill's lines that have no price."""


@dataclass
class Plan:
    """How the lake would differ from its published version after a build."""

    version: int = 0
    """The published version that the build was compared with."""
    edits: list[str] = field(default_factory=list)
    """The settings, registry files, models and checks that differ from those that the lake was built with."""
    tables: dict[str, TableDifference] = field(default_factory=dict)
    """The stored tables that would differ, without the lake's records of its own work, such as `compute_log`."""
    unchanged: list[str] = field(default_factory=list)
    """The tables that would be computed again, and come out the same."""
    bills: list[BillChange] = field(default_factory=list)
    """The open bills that would change."""
    newly_failing: list[Outcome] = field(default_factory=list)
    """The checks that would begin to fail on a day, or would find more offending rows there than they do now."""
    still_failing: list[Outcome] = field(default_factory=list)
    mended: list[Outcome] = field(default_factory=list)
    """Today's failures that would be gone."""
    refused: list[str] = field(default_factory=list)
    """What is wrong with each model, check or formula that could not be built."""
    held_back: "Plan | None" = None
    """If a blocking check of the project's would hold the build back: the `tables` and `bills` that it would stop."""
    notes: list[str] = field(default_factory=list)
    exit_code: int = 0
    """The exit status that the run itself would have."""


@dataclass
class Result:
    version: int = 0
    """The lake's version afterwards."""
    deliveries: list[Delivery] = field(default_factory=list)
    """The rows that were written to `deliveries`, with instants as microseconds."""
    repairs: list[RepairRecord] = field(default_factory=list)
    exported: list[ExportRecord] = field(default_factory=list)
    """The rows that were written to `exports`."""
    new_points: list[str] = field(default_factory=list)
    """A lake of several shards names only the first hundred of each shard."""
    new_point_count: int = 0
    days: dict[str, list[dt.date]] = field(default_factory=dict)
    """For each layer, the days whose figures were recomputed."""
    computed: list[ComputeRecord] = field(default_factory=list)
    """The rows that were written to `compute_log`."""
    checks: list[Outcome] = field(default_factory=list)
    restated: int = 0
    moved: list[MovedTotal] = field(default_factory=list)
    """After a repair: each day's total that moves."""
    notes: list[str] = field(default_factory=list)
    problems: list[MeterlakeError] = field(default_factory=list)
    """Mistakes that held up one source or one layer, but not the rest."""
    published: bool = True
    """False for a preview or a dry run."""
    statements: list[StatementSummary] = field(default_factory=list)
    """After `close` or its preview: each tenant's statement."""
    items: list[ItemReview] = field(default_factory=list)
    """The same for each item that has something missing, estimated, unpriced or in doubt."""
    questions: list[FileQuestion] = field(default_factory=list)
    """One for each file that was not loaded because it needs options."""
    plan: Plan | None = None
    """After a dry run: what the run would change."""

    @property
    def rejected(self) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.is_rejected]

    @property
    def failed(self) -> list[Outcome]:
        """Checks whose latest result in this command is a failure."""
        return [outcome for outcome in {found[:3]: found for found in self.checks}.values() if not outcome.passed]

    @property
    def exit_code(self) -> int:
        # A rejection counts in the run that made it; `row_count` goes on listing it until it is dealt with.
        # A missing file counts, as a problem, in each run that looks at its source.
        blocked = any(one.blocking and one.check not in ("row_count", "listed_files") for one in self.failed)
        return max([int(blocked or bool(self.rejected)), *(problem.exit_code for problem in self.problems)])

    def add(self, other: "Result") -> None:
        for name in ("deliveries", "repairs", "exported", "new_points", "computed", "checks", "moved", "notes"):
            getattr(self, name).extend(getattr(other, name))
        self.problems += [problem for problem in other.problems if str(problem) not in map(str, self.problems)]
        self.restated += other.restated
        self.new_point_count += other.new_point_count
        for layer, days in other.days.items():
            self.days[layer] = sorted({*self.days.get(layer, ()), *days})
