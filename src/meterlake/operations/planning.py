"""Sums up what a writer that publishes nothing would have done to the lake's tables, checks and bills."""

from dataclasses import fields
from decimal import Decimal

from meterlake.config.settings import Settings
from meterlake.core.errors import ModelError, RegistryError
from meterlake.core.results import BillChange, Outcome, Plan
from meterlake.frames.calendar import Calendar, to_date
from meterlake.models.session import Session
from meterlake.pipeline.writer import Writer
from meterlake.query import differences
from meterlake.storage import parquet, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.state import ProjectFacts
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles

LARGEST = 5
"""How many of its largest changes each column lists."""
BOOKKEEPING = {
    table.name
    for table in (
        tables.CHECKS,
        tables.COMPUTE_LOG,
        tables.DELIVERIES,
        tables.INCOMPLETE_DAYS,
        tables.PENDING,
        tables.POINT_ACTIVITY,
        tables.RESTATEMENTS,
        tables.SOURCE_FILES,
    )
}
"""The lake's records of its own work. They only repeat what the other tables and the checks show."""
_OPEN_BILLS = """
    SELECT building, tenant_sign, period, coalesce(sum(amount), 0), coalesce(sum(amount) FILTER (adjustment), 0),
        count(*) - count(amount)
    FROM statements WHERE NOT closed GROUP BY ALL"""
_NO_BILL = None, Decimal("0.00"), 0


def of(writer: Writer, before: Snapshot) -> Plan:
    """Compare the writer's snapshot with the published one that it started from."""
    store, after, result = writer.lake.store, writer.snapshot, writer.result
    plan = _effects(store, before, after)
    if writer.held_back:
        plan.held_back = _effects(store, after, writer.held_back)
    plan.edits = _edits(before, writer.held_back or after)
    computed = {record["table_name"] for record in result.computed}
    plan.unchanged = sorted(computed - plan.tables.keys() - BOOKKEEPING)
    plan.newly_failing, plan.still_failing, plan.mended = check_changes(store, before, after)
    plan.refused = [str(error) for error in result.problems if isinstance(error, ModelError | RegistryError)]
    plan.version, plan.exit_code = before.version, result.exit_code
    return plan


def _effects(store: ObjectStore, before: Snapshot, after: Snapshot) -> Plan:
    names = (before.tables.keys() | after.tables.keys()) - BOOKKEEPING
    found = differences.between(store, before, after, names, largest=LARGEST)
    return Plan(
        before.version, tables=found, bills=bill_changes(store, before, after) if tables.COST.name in found else []
    )


def _edits(before: Snapshot, after: Snapshot) -> list[str]:
    old, new = before.state, after.state
    settings = [one.name for one in fields(ProjectFacts) if one.name in Settings.__annotations__]
    found = [
        f"{name} = {getattr(new, name)} (was {getattr(old, name)})"
        for name in settings
        if before.version and getattr(old, name) != getattr(new, name)
    ]
    files = old.registry_files | new.registry_files
    found += sorted(name for name in files if old.registry_files.get(name) != new.registry_files.get(name))
    for kind, was, now in (("model", old.user_tables, new.user_tables), ("check", old.user_checks, new.user_checks)):
        found += [f"{kind} {name} (new)" for name in now if name not in was]
        found += [f"{kind} {name} (removed)" for name in was if name not in now]
        # An empty digest stands for a failure, which the plan reports as such.
        found += [f"{kind} {name}" for name in now if name in was and now[name].digest not in ("", was[name].digest)]
    return found


def _failures(store: ObjectStore, snapshot: Snapshot) -> dict[object, Outcome]:
    """The failing rows of `checks`, by check, layer and day."""
    if not (stored := snapshot.tables.get(tables.CHECKS.name)):
        return {}
    calendar = Calendar(snapshot.state.timezone)
    rows = TableFiles(store, stored.table, calendar, stored.files).read()
    found = [
        Outcome(
            row["check_name"],
            row["layer"],
            to_date(calendar.day_number(row["data_time"])) if row["daily"] else None,
            **{name: value for name, value in row.items() if name in Outcome._fields and name != "layer"},
        )
        for row in parquet.to_records(stored.table, rows.take(~rows["passed"]))
    ]
    return {outcome[:3]: outcome for outcome in found}


def check_changes(
    store: ObjectStore, before: Snapshot, after: Snapshot
) -> tuple[list[Outcome], list[Outcome], list[Outcome]]:
    """The failures that are new or larger, those that were there before, and those that are gone."""
    old, new = _failures(store, before), _failures(store, after)
    known = {key for key, outcome in new.items() if key in old and outcome.failing_rows <= old[key].failing_rows}
    newly = [outcome for key, outcome in new.items() if key not in known]
    still = [outcome for key, outcome in new.items() if key in known]
    return newly, still, [outcome for key, outcome in old.items() if key not in new]


def _open_bills(store: ObjectStore, snapshot: Snapshot) -> dict[tuple[str, str, str], tuple[Decimal, Decimal, int]]:
    """By building, tenant and period: the amount, the adjustments within it, and the lines without a price."""
    if not snapshot.version:
        return {}
    with Session(store, snapshot) as session:
        session.bind(["statements"])
        return {row[:3]: row[3:] for row in session.connection.execute(_OPEN_BILLS).fetchall()}


def bill_changes(store: ObjectStore, before: Snapshot, after: Snapshot) -> list[BillChange]:
    old, new = _open_bills(store, before), _open_bills(store, after)
    found = []
    for key in sorted(key for key in old | new if old.get(key) != new.get(key)):
        was, adjusted_before, unpriced_before = old.get(key, _NO_BILL)
        now, adjusted_after, unpriced_after = new.get(key, _NO_BILL)
        change, adjustments = (now or Decimal("0.00")) - (was or 0), adjusted_after - adjusted_before
        found.append(BillChange(*key, was, now, change, adjustments, unpriced_before, unpriced_after))
    return found
