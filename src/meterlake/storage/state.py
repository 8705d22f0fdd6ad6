"""The lake's state: the small facts, beside its tables, that every commit carries. Part of the stored format."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, TypedDict

from meterlake.core.clock import AUTO_GRIDS, GRIDS, NEVER, grids_from
from meterlake.core.json import Json


class View(NamedTuple):
    name: str
    sql: str
    inputs: list[str]
    comment: str
    columns: dict[str, str]
    """A comment for each column that no stored table describes."""


class Reads(NamedTuple):
    """What a model, view or macro reads."""

    tables: dict[str, list[str] | None]
    """Each table or view, with names among which are the columns that it uses; None if it may use any."""
    functions: list[str]
    decimals: list[int]
    """The numbers of decimal places that it rounds to."""
    files: list[Json] = []  # noqa: RUF012
    """For each local path in a query, the offsets at which its quoted text begins and ends, and the path."""
    unwatched: str = ""
    """Why a query reads something outside the lake that is not among `files`; empty if it does not."""


class OutsideInputs(NamedTuple):
    """What one of the project's own models or checks read outside the lake."""

    files: dict[str, str]
    """The stamp of each pattern of files, as `models.outside` has them. Imported modules are files too."""
    unwatched: str = ""
    """Why it may have read more than those, so that each run computes it again; empty if it cannot have."""


class UserTable(NamedTuple):
    """How one of the project's own models was last built."""

    digest: str
    """Of its file; empty if it failed, so that the next run tries it again."""
    inputs: list[str]
    python: bool
    sql: str
    lineage: list[tuple[str, list[tuple[str, str]]]]
    """Each column, with the tables and columns that it is computed from."""
    upstream: list[str] = []  # noqa: RUF012
    """The keys of the user's own Dagster assets that its header names, with / between their parts."""


class UserCheck(NamedTuple):
    """How one of the project's own checks was last run."""

    digest: str
    inputs: list[str]
    header: dict[str, str]
    sql: str = ""


class ListedFile(TypedDict):
    """A line of a source's count file."""

    source: str
    count_file: str
    stamp: str
    """The count file's size and time."""
    line: str
    name: str
    rows: int
    earlier: int
    """How many deliveries of this name came before the one that the line stands for."""
    is_missing: bool


def rules_name(version: int, builtin_digest: str) -> str:
    return f"{version}-{builtin_digest}"


@dataclass
class ProjectFacts:
    """The settings, files and clock that figures depend on. While they stay the same, only new data needs a build."""

    timezone: str = ""
    grid: str = ""
    auto_grid: bool = False
    completeness: float = 0.0
    completeness_blocks: bool = False
    billing_day: int = 0
    fresh_seconds: int = 0
    regions: list[str] = field(default_factory=list)
    senders: dict[str, int] = field(default_factory=dict)
    """For each source that says so, the seconds between its deliveries."""
    clock: int = NEVER
    registry_digest: str = ""
    schedules_digest: str = ""
    builtin_digest: str = ""
    rules_version: int = 1
    """The version of the Python code that computes the figures. A lake of format 1 records none, and has version 1."""
    user_models_digest: str = ""


@dataclass
class LakeState(ProjectFacts):
    """A transaction works on a shallow copy, so assign a new list or dict to a field; never change one in place."""

    lake_id: str = ""
    archive_checksum: str = ""
    """The checksum of the newest record in the archive. It is empty in a lake of format 1."""
    settled: bool = False
    """Whether the last build finished without a failed audit or a broken model."""
    all_waiting: bool = False
    """Whether a failed check holds back every figure, and not only those of the points in `pending`."""
    rebuilt: int = 0
    """The last version that computed everything afresh."""
    compacted_in: int = 0
    """The last version that only moved rows between files."""
    pinned: list[int] = field(default_factory=list)
    """The versions that closed a billing period. They never expire."""
    models_saw_pinned: list[int] = field(default_factory=list)
    """`pinned` when the user's models were last built. Statements are issued after the build that closes a period."""

    views: list[View] = field(default_factory=list)
    spreads: list[View] = field(default_factory=list)
    """For each table that lacks the points on a coarser grid, and under its name, the query that gives their rows."""
    macros: dict[str, str] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)
    """Tables that are no longer built. They stay, empty, so that their Delta logs go on if they return."""
    raw_tables: list[str] = field(default_factory=list)
    """Tables that hold delivered rows as they are."""
    declared: dict[str, Json] = field(default_factory=dict)
    """Each submitted table's `registry.declarations.Declaration`."""

    listed_files: list[ListedFile] = field(default_factory=list)
    """The lines of count files that were being followed at the last look at their sources."""

    shard_bounds: list[str] = field(default_factory=list)
    """The building and meter, joined, with which each shard but the first begins."""
    point_count: int | None = None
    """How many points had readings when the registry was last applied to them; None if it must be applied again."""
    point_columns: dict[str, str] = field(default_factory=dict)
    """The user's own columns in registry/points, with their SQL types."""
    finest_grid: str = ""
    """The finest grid that a row of registry/points asks for; empty if none does."""
    registry_files: dict[str, str] = field(default_factory=dict)
    """The digest of each registry file whose rows the lake was built with, by its path in the project."""
    text_points_digest: str = ""
    formulas_digest: str | None = None
    """Of all that the formulas were compiled from; None if they must be compiled again."""
    has_members: bool = False
    """Whether any formula chooses its points by a filter, and so changes as points appear."""
    tariffs: dict[str, Json] = field(default_factory=dict)
    """Each `accounting.prices.Tariff`, without its price series."""

    builtin_inputs: dict[str, list[str]] = field(default_factory=dict)
    """What each model file reads, by the file's digest. Kept because loading sqlglot would slow every run."""
    sql_reads: dict[str, Reads] = field(default_factory=dict)
    """The same for the user's models and checks, and for the views and macros that they read."""
    analytic_reads: dict[str, Reads] = field(default_factory=dict)
    """The same for the views and macros that the built-in Polars models read."""
    analytics_current: list[str] = field(default_factory=list)
    """The built-in Polars models whose tables are up to date. Any other is computed whole when it next runs."""
    analytics_until: int = NEVER
    """The end of the days that they were last given."""
    analytic_errors: dict[str, str] = field(default_factory=dict)
    """What went wrong in each of them that failed."""
    header_faults: dict[str, str] = field(default_factory=dict)
    """The user models that read more than their headers say, by their files' digests, each with a row that shows it."""
    outside_inputs: dict[str, OutsideInputs] | None = None
    """For each user model and check, by its path in the project. None in a lake whose release did not note them."""
    user_tables: dict[str, UserTable] = field(default_factory=dict)
    user_checks: dict[str, UserCheck] = field(default_factory=dict)
    user_errors: dict[str, str] = field(default_factory=dict)
    """What is wrong with each of the user's model and check files that failed, by its path in the project."""

    @property
    def rules(self) -> str:
        """Names the Python and the SQL that the figures were computed with."""
        return rules_name(self.rules_version, self.builtin_digest)

    @property
    def grids(self) -> list[str]:
        """The project's grid, and the coarser ones that its figures are summed to."""
        return list(grids_from(self.grid))

    @property
    def finer_grids(self) -> list[str]:
        """The grids below the project's that some points are on, the finest first.

        >>> LakeState(grid="15min", finest_grid="1min").finer_grids, LakeState(grid="1h", finest_grid="1d").finer_grids
        (['1min', '5min'], [])
        """
        names = list(GRIDS)
        return names[names.index(self.finest_grid) : names.index(self.grid)] if self.finest_grid else []

    @property
    def coarser_grids(self) -> tuple[str, ...]:
        """The grids above the project's that a point may be stored on."""
        return AUTO_GRIDS[1:] if self.auto_grid else ()

    @property
    def models_lag(self) -> bool:
        """Whether a period has been closed since the user's models were built."""
        return bool(self.user_tables) and self.models_saw_pinned != self.pinned

    def with_facts(self, facts: ProjectFacts) -> "LakeState":
        return replace(self, **vars(facts))

    def changes_since(self, earlier: "LakeState | None") -> dict[str, Json]:
        """The fields that differ from an earlier state's, or all of them, as they are stored."""
        return {
            _STORED_NAMES.get(name, name): _to_json(value)
            for name, value in vars(self).items()
            if earlier is None or getattr(earlier, name) != value
        }

    def after(self, changes: dict[str, Json]) -> "LakeState":
        """
        >>> state = LakeState(raw_tables=["prices"], user_checks={"sane": UserCheck("1f", ["points"], {})})
        >>> list(state.changes_since(LakeState()))
        ['plain_tables', 'own_checks']
        >>> LakeState().after(state.changes_since(None)) == state
        True
        """
        values = {_FIELD_NAMES[name]: value for name, value in changes.items() if name in _FIELD_NAMES}
        for name in values.keys() & {"views", "spreads"}:
            values[name] = [View(**view) for view in values[name]]
        for name, kind in (
            ("user_tables", UserTable),
            ("user_checks", UserCheck),
            ("sql_reads", Reads),
            ("analytic_reads", Reads),
            ("outside_inputs", OutsideInputs),
        ):
            if values.get(name):
                values[name] = {key: kind(**facts) for key, facts in values[name].items()}
        return replace(self, **values)


_STORED_NAMES = {
    "registry_digest": "registry",
    "schedules_digest": "schedules",
    "builtin_digest": "built_in",
    "user_models_digest": "own_models",
    "raw_tables": "plain_tables",
    "point_count": "points",
    "text_points_digest": "text_points",
    "formulas_digest": "formulas",
    "builtin_inputs": "reads",
    "user_tables": "own_tables",
    "user_checks": "own_checks",
}
"""The key in the log, where that is not the field's name."""
_FIELD_NAMES = {_STORED_NAMES.get(one.name, one.name): one.name for one in fields(LakeState)}


def _to_json(value: object) -> Json:
    if isinstance(value, View | UserTable | UserCheck | Reads | OutsideInputs):
        return value._asdict()
    if isinstance(value, list):
        return list(map(_to_json, value))
    return {key: _to_json(one) for key, one in value.items()} if isinstance(value, dict) else value
