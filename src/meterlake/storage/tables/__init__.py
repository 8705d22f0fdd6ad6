"""Every built-in stored table, in one module for each layer. Views over them are in the sql folder."""

from collections.abc import Iterable

from meterlake.core.clock import AUTO_GRIDS, BASE_GRIDS, grids_from
from meterlake.storage.schema import Table
from meterlake.storage.state import LakeState
from meterlake.storage.tables.analytics import MODELLED
from meterlake.storage.tables.baseline_inputs import (
    BASELINE_CALENDAR,
    BASELINE_FORMULAS,
    BASELINE_SERIES,
    BASELINE_SETTINGS,
    BASELINE_TERMS,
    COMPILED_BASELINES,
)
from meterlake.storage.tables.billing import AMOUNT, CHARGE, CHARGES, CLOSED_PERIODS, COST, ISSUED, PERIOD
from meterlake.storage.tables.columns import (
    AREA,
    AUTHOR,
    BUILDING,
    COVERAGE,
    CYCLE,
    DATA_TIME,
    DATA_TYPE,
    DELIVERY_ID,
    DESCRIPTION,
    FLAG,
    FORMULA,
    LAYER_KEYS,
    LINE,
    MEASURED,
    NAME,
    NODE,
    OBJECT,
    POINT,
    REACH,
    TARIFF,
    TENANT,
    TIME_BEGIN,
    TIME_END,
    UNIT,
    VERSION,
)
from meterlake.storage.tables.control import CHECKS, COMPUTE_LOG, EXPORTS, PENDING, RESTATEMENTS
from meterlake.storage.tables.figure_layers import FIGURE, WITHHELD, WITHHELD_STRAYS, figures, states
from meterlake.storage.tables.fjd_layer import (
    ESTIMATES,
    GAPS,
    INCOMPLETE_DAYS,
    OVERLAPS,
    POINT_GRIDS,
    RECEPTION,
    SCREENING,
    TRAITS,
    VERDICTS,
    fjd,
    statinst,
    stored_fjd,
)
from meterlake.storage.tables.guard import PEAKS, WITHHELD_DIALS, WITHHELD_SLOTS
from meterlake.storage.tables.intake import (
    DELIVERIES,
    MASTER_MAPPINGS,
    QUARANTINE,
    REVIEWS,
    SOURCE_FILES,
    SOURCE_SYSTEMS,
    SUBMISSION_VERDICTS,
)
from meterlake.storage.tables.invoices import FORGOTTEN, ISSUED_INVOICES, ONE_OFF_CHARGES
from meterlake.storage.tables.original import ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY, POINT_AREAS, SUPERSEDED
from meterlake.storage.tables.reconciliation import BILL_COMPARISONS, BUDGETS, UTILITY_BILLS
from meterlake.storage.tables.registry import (
    ACCOUNTS,
    FACTORS,
    FORMULA_MEMBERS,
    FORMULAS,
    NAMED_TERMS,
    OBJECT_POINTS,
    POINT_SETTINGS,
    PRICES,
    REPAIRS,
    SWAPS,
)
from meterlake.storage.tables.streams import HAPPENINGS, MESSAGES, POINT_REPORTS

__all__ = [
    "ACCOUNTS",
    "AMOUNT",
    "AREA",
    "AUTHOR",
    "BASELINE_CALENDAR",
    "BASELINE_FORMULAS",
    "BASELINE_SERIES",
    "BASELINE_SETTINGS",
    "BASELINE_TERMS",
    "BILL_COMPARISONS",
    "BUDGETS",
    "BUILDING",
    "CHARGE",
    "CHARGES",
    "CHECKS",
    "CLOSED_PERIODS",
    "COMPILED_BASELINES",
    "COMPUTE_LOG",
    "COST",
    "COVERAGE",
    "CYCLE",
    "DATA_TIME",
    "DATA_TYPE",
    "DELIVERIES",
    "DELIVERY_ID",
    "DESCRIPTION",
    "ESTIMATES",
    "EXPORTS",
    "FACTORS",
    "FIGURE",
    "FLAG",
    "FORGOTTEN",
    "FORMULA",
    "FORMULAS",
    "FORMULA_MEMBERS",
    "GAPS",
    "HAPPENINGS",
    "INCOMPLETE_DAYS",
    "ISSUED",
    "ISSUED_INVOICES",
    "KEPT",
    "LAYER_KEYS",
    "LINE",
    "MASTER_MAPPINGS",
    "MEASURED",
    "MESSAGES",
    "MODELLED",
    "NAME",
    "NAMED_TERMS",
    "NODE",
    "OBJECT",
    "OBJECT_POINTS",
    "ONE_OFF_CHARGES",
    "ORIGINAL",
    "ORIGINAL_TEXT",
    "OVERLAPS",
    "PEAKS",
    "PENDING",
    "PERIOD",
    "POINT",
    "POINT_ACTIVITY",
    "POINT_AREAS",
    "POINT_GRIDS",
    "POINT_REPORTS",
    "POINT_SETTINGS",
    "PRICES",
    "QUARANTINE",
    "REACH",
    "RECEPTION",
    "REPAIRS",
    "RESTATEMENTS",
    "REVIEWS",
    "SCREENING",
    "SOURCE_FILES",
    "SOURCE_SYSTEMS",
    "SUBMISSION_VERDICTS",
    "SUPERSEDED",
    "SWAPS",
    "TARIFF",
    "TENANT",
    "TIME_BEGIN",
    "TIME_END",
    "TRAITS",
    "UNIT",
    "UTILITY_BILLS",
    "VERDICTS",
    "VERSION",
    "WITHHELD",
    "WITHHELD_DIALS",
    "WITHHELD_SLOTS",
    "WITHHELD_STRAYS",
    "derived",
    "derived_in",
    "figures",
    "fjd",
    "of_any_grid",
    "on_finer_grids",
    "states",
    "statinst",
    "stored_fjd",
]


def on_finer_grids(grids: Iterable[str]) -> list[Table]:
    """The tables of the points that are on a finer grid than their project."""
    return [
        table for grid in grids for table in (fjd(grid), statinst(grid), states(grid), figures("servicedata", grid))
    ]


def derived(base: str, finer: Iterable[str] = (), coarser: Iterable[str] = ()) -> list[Table]:
    """Return the tables that a rebuild computes afresh.

    `base` is the project's grid. `finer` and `coarser` are the other grids that its points may be stored on.
    """
    gridded = [
        table
        for grid in grids_from(base)
        for table in (statinst(grid), states(grid), *(figures(layer, grid) for layer in LAYER_KEYS))
    ]
    return [
        OVERLAPS,
        SCREENING,
        TRAITS,
        VERDICTS,
        GAPS,
        ESTIMATES,
        POINT_GRIDS,
        fjd(base),
        *map(stored_fjd, coarser),
        RECEPTION,
        PEAKS,
        INCOMPLETE_DAYS,
        WITHHELD,
        WITHHELD_DIALS,
        WITHHELD_SLOTS,
        WITHHELD_STRAYS,
        *gridded,
        *on_finer_grids(finer),
        CHARGES,
        COST,
        BILL_COMPARISONS,
        BASELINE_SERIES,
        *MODELLED,
        PENDING,
    ]


def derived_in(state: LakeState) -> list[Table]:
    return derived(state.grid, state.finer_grids, state.coarser_grids)


def of_any_grid() -> set[str]:
    """The names of the derived tables that a lake could have under any setting of `grid`."""
    return {table.name for table in (*derived(BASE_GRIDS[0], (), AUTO_GRIDS[1:]), *map(fjd, BASE_GRIDS))}


KEPT = [
    EXPORTS,
    DELIVERIES,
    QUARANTINE,
    SOURCE_FILES,
    ORIGINAL,
    ORIGINAL_TEXT,
    *SUPERSEDED.values(),
    POINT_ACTIVITY,
    POINT_AREAS,
    REPAIRS,
    CHECKS,
    RESTATEMENTS,
    COMPUTE_LOG,
    POINT_SETTINGS,
    SWAPS,
    FORMULAS,
    NAMED_TERMS,
    FORMULA_MEMBERS,
    OBJECT_POINTS,
    ACCOUNTS,
    FACTORS,
    PRICES,
    UTILITY_BILLS,
    BUDGETS,
    ONE_OFF_CHARGES,
    *COMPILED_BASELINES,
    CLOSED_PERIODS,
    ISSUED,
    ISSUED_INVOICES,
    FORGOTTEN,
    SUBMISSION_VERDICTS,
    MASTER_MAPPINGS,
    REVIEWS,
    SOURCE_SYSTEMS,
    MESSAGES,
    HAPPENINGS,
    POINT_REPORTS,
]
"""The tables that no rebuild empties."""
