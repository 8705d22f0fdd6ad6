"""Declares what each stage written in Python reads, writes and checks. An SQL model declares the same in its file.

`running` fails if a stage writes a table that it does not declare, and `query.graph` draws the lineage from the
declarations.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from meterlake.core.clock import AUTO_GRIDS, grids_from
from meterlake.models import analytic_models, user_models
from meterlake.storage import tables
from meterlake.storage.schema import Table
from meterlake.storage.state import LakeState
from meterlake.storage.transaction import Transaction


@dataclass(frozen=True)
class Stage:
    name: str
    reads: tuple[Table, ...]
    outputs: dict[str, tuple[Table, ...]]
    """The tables that it makes, by layer. An orchestrator shows each as an asset."""
    supporting: tuple[Table, ...] = ()
    """The other tables that it writes."""
    reads_views: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[Table, ...]:
        return (*(table for made in self.outputs.values() for table in made), *self.supporting)


class StageCheck(NamedTuple):
    """A blocking check of the whole lake that Python code runs."""

    name: str
    layer: str
    table: Table | None
    """Where an orchestrator shows its result; None if each failure has a place of its own."""
    description: str


FORMULAS_CHECK = StageCheck("formulas", "objectdata", tables.FORMULAS, "Every formula in the registry compiles.")
CHECKSUMS_CHECK = StageCheck("checksums", "intake", tables.DELIVERIES, "Files match their checksums.")
USER_MODELS_CHECK = StageCheck("own_models", user_models.LAYER, None, "Every model and check in sql/ runs.")
ANALYTICS_CHECK = StageCheck("built_in_models", analytic_models.LAYER, None, "Every built-in Polars model runs.")
CHECKS = (FORMULAS_CHECK, CHECKSUMS_CHECK, USER_MODELS_CHECK, ANALYTICS_CHECK)

INTAKE = Stage("intake", reads=(), outputs={"intake": (tables.DELIVERIES,)}, supporting=(tables.SOURCE_FILES,))
LOADING = Stage(
    "loading",
    reads=(tables.DELIVERIES,),
    outputs={"intake": (tables.QUARANTINE,), "original": (tables.ORIGINAL, tables.ORIGINAL_TEXT)},
    supporting=(
        *tables.SUPERSEDED.values(),
        tables.POINT_ACTIVITY,
        tables.POINT_AREAS,
        tables.SUBMISSION_VERDICTS,
        tables.MASTER_MAPPINGS,
        tables.REVIEWS,
        tables.SOURCE_SYSTEMS,
        tables.MESSAGES,
        tables.HAPPENINGS,
        tables.POINT_REPORTS,
    ),
)
REGISTRY = Stage(
    "registry", reads=(tables.POINT_ACTIVITY,), outputs={"registry": (tables.POINT_SETTINGS, tables.SWAPS)}
)
REPAIRS = Stage("repairs", reads=(), outputs={"registry": (tables.REPAIRS,)}, supporting=(tables.FORGOTTEN,))
COMPILING = Stage(
    "compiling",
    reads=(tables.POINT_SETTINGS, tables.POINT_ACTIVITY, tables.POINT_AREAS, tables.FORGOTTEN),
    outputs={"registry": (tables.FORMULAS, tables.ACCOUNTS, tables.UTILITY_BILLS, tables.BASELINE_SETTINGS)},
    supporting=(
        tables.NAMED_TERMS,
        tables.FORMULA_MEMBERS,
        tables.OBJECT_POINTS,
        tables.FACTORS,
        tables.PRICES,
        tables.ONE_OFF_CHARGES,
        tables.BUDGETS,
        tables.BASELINE_FORMULAS,
        tables.BASELINE_TERMS,
        tables.BASELINE_CALENDAR,
    ),
)
_READINGS_AND_SETTINGS = (tables.ORIGINAL, tables.POINT_ACTIVITY, tables.POINT_SETTINGS, tables.SWAPS, tables.REPAIRS)
SCREENING = Stage(
    "screening",
    reads=(*_READINGS_AND_SETTINGS, tables.SUPERSEDED[tables.ORIGINAL.name], tables.DELIVERIES),
    outputs={"fjd": (tables.SCREENING,)},
    supporting=(tables.TRAITS, tables.OVERLAPS),
)
_SCREENED_READINGS = (*_READINGS_AND_SETTINGS, tables.OVERLAPS, tables.SCREENING, tables.TRAITS)
VALIDATION = Stage(
    "validation", reads=(*_SCREENED_READINGS, tables.GAPS, tables.ESTIMATES), outputs={"fjd": (tables.VERDICTS,)}
)
COST = Stage(
    "cost",
    reads=(tables.CHARGES, tables.ACCOUNTS, tables.FORMULAS, tables.NAMED_TERMS, tables.PRICES),
    outputs={"tenantdata": (tables.COST,)},
)
RECONCILING = Stage(
    "reconciling",
    reads=(
        tables.UTILITY_BILLS,
        tables.COST,
        *COST.reads,
        *(tables.figures(layer, "1d") for layer in tables.LAYER_KEYS),
    ),
    outputs={"tenantdata": (tables.BILL_COMPARISONS,)},
)
CLOSING = Stage(
    "closing",
    reads=(),
    reads_views=("statements",),
    outputs={"tenantdata": (tables.ISSUED,)},
    supporting=(tables.CLOSED_PERIODS, tables.ISSUED_INVOICES),
)


def depending_on_grid(base: str, coarser: Sequence[str]) -> list[Table]:
    """List the tables from which a point's rows must be deleted when the point moves to another grid."""
    usage = (tables.figures("servicedata", grid) for grid in grids_from(base))
    slots = tables.fjd(base), *map(tables.stored_fjd, coarser)
    return [*slots, *usage, tables.RECEPTION, tables.PEAKS, tables.WITHHELD_SLOTS]


def choice_of_grid(base: str, coarser: Sequence[str]) -> Stage:
    reads = (*_READINGS_AND_SETTINGS, tables.FORMULAS, tables.NAMED_TERMS, tables.FORMULA_MEMBERS)
    return Stage(
        "choice of grid", reads, outputs={}, supporting=(tables.POINT_GRIDS, *depending_on_grid(base, coarser))
    )


def grid(base: str) -> Stage:
    return Stage(
        "grid",
        reads=(*_SCREENED_READINGS, tables.VERDICTS, tables.POINT_GRIDS),
        outputs={"fjd": (tables.fjd(base), tables.statinst(base)), "servicedata": (tables.states(base),)},
        supporting=(tables.GAPS, tables.ESTIMATES, tables.POINT_ACTIVITY, *map(tables.stored_fjd, AUTO_GRIDS[1:])),
    )


def refinements(base: str, finer: Sequence[str]) -> list[tuple[str, str]]:
    """Each finer grid with the one that it divides, in the order that they are built.

    >>> refinements("15min", ["1min", "5min"])
    [('5min', '15min'), ('1min', '5min')]
    """
    return list(pairwise([*finer, base]))[::-1]


def finer_grid(name: str, coarser: str) -> Stage:
    return Stage(
        f"grid of {name}",
        reads=(*_SCREENED_READINGS, tables.VERDICTS, tables.GAPS, tables.ESTIMATES, tables.fjd(coarser)),
        outputs=grid(name).outputs,
    )


def gridding(base: str, finer: Sequence[str]) -> list[Stage]:
    return [grid(base), *(finer_grid(*grids) for grids in refinements(base, finer))]


def guard(base: str) -> Stage:
    return Stage(
        "guard",
        reads=(*_READINGS_AND_SETTINGS, tables.fjd(base), tables.RECEPTION),
        outputs={},
        supporting=(tables.PEAKS, tables.WITHHELD_SLOTS, tables.WITHHELD_DIALS),
    )


def charges(base: str) -> Stage:
    usage = (tables.figures(layer, base) for layer in tables.LAYER_KEYS if layer != "servicedata")
    return Stage(
        "charges",
        reads=(tables.ACCOUNTS, tables.FORMULAS, tables.PRICES, *usage),
        outputs={"tenantdata": (tables.CHARGES,)},
    )


def baseline_series(base: str) -> Stage:
    layers = (layer for layer in tables.LAYER_KEYS if layer != "tenantdata")
    usage = (tables.figures(layer, grid) for layer in layers for grid in (base, "1d"))
    return Stage(
        "baseline series",
        reads=(*tables.COMPILED_BASELINES, tables.PRICES, *usage),
        outputs={analytic_models.LAYER: (tables.BASELINE_SERIES,)},
    )


def all_stages(base: str, finer: Sequence[str] = ()) -> list[Stage]:
    """List the stages of a lake with the grid `base` and the `finer` grids, in the order that data passes through."""
    return [
        INTAKE,
        LOADING,
        REGISTRY,
        REPAIRS,
        COMPILING,
        choice_of_grid(base, ()),
        SCREENING,
        VALIDATION,
        *gridding(base, finer),
        guard(base),
        charges(base),
        COST,
        RECONCILING,
        baseline_series(base),
        CLOSING,
    ]


def daily_tables(base: str) -> dict[str, Table]:
    """For each layer that is built and audited day by day, the table that stands for it."""
    figures = {layer: tables.figures(layer, base) for layer in tables.LAYER_KEYS}
    return {"original": tables.ORIGINAL, "fjd": tables.fjd(base), **figures}


def recomputable(state: LakeState) -> set[str]:
    """The tables that can be computed again from the readings, the registry and the models."""
    from_registry = (*REGISTRY.outputs["registry"], *COMPILING.outputs["registry"])
    derived = tables.derived_in(state)
    return {table.name for table in (*derived, *from_registry)} | state.user_tables.keys()


@contextmanager
def running(transaction: Transaction, *stages: Stage) -> Iterator[None]:
    """Raise AssertionError, so that nothing is published, if the block writes a table that `stages` do not declare."""
    before = dict(transaction.tables)
    yield
    written = {name for name, stored in transaction.tables.items() if stored is not before.get(name)}
    if undeclared := written - {table.name for stage in stages for table in stage.writes}:
        names = " and ".join(stage.name for stage in stages)
        raise AssertionError(f"The stage {names} wrote {min(undeclared)}. Declare that table in pipeline/stages.py.")
