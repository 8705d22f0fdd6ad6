"""Tells Dagster what the lake has built, what its checks found, and what it holds back."""

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

import dagster as dg

from meterlake.core import day_ranges
from meterlake.operations.workspace import Workspace
from meterlake.pipeline.state import has_other_rules
from meterlake.query import activity, check_results, reader
from meterlake.query import graph as graphs
from meterlake.query.activity import Part, Parts
from meterlake.query.graph import Check
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake_assets import metadata, specs
from meterlake_assets.event_writer import EventWriter, Target

MOST_EXPLAINED = 31
"""How many of a table's failed days, the newest, get an event with the reason. The run has it for all."""
DELIVERIES = dg.AssetKey(["intake", tables.DELIVERIES.name])


@dataclass(frozen=True)
class Heard:
    """What Dagster has been told of a lake. Commands and the server publish without it."""

    version: int = 0
    failed: Parts = field(default_factory=dict)

    @staticmethod
    def load(instance: dg.DagsterInstance, snapshot: Snapshot) -> "Heard":
        key = f"meterlake/{snapshot.state.lake_id}"
        text = instance.daemon_cursor_storage.get_cursor_values({key}).get(key)
        if not text or not instance.has_asset_key(DELIVERIES):
            return Heard()
        version, failed = json.loads(text)
        if version > snapshot.version:  # The lake has been put back from a backup.
            version = 0
        return Heard(version, {name: {*day_ranges.from_text(days)} or {None} for name, days in failed.items()})

    def save(self, instance: dg.DagsterInstance, snapshot: Snapshot) -> None:
        failed = {name: day_ranges.to_text(filter(None, parts)) for name, parts in self.failed.items() if parts}
        value = json.dumps([self.version, failed])
        instance.daemon_cursor_storage.set_cursor_values({f"meterlake/{snapshot.state.lake_id}": value})


@dataclass(frozen=True)
class Selected:
    """What a run was launched for."""

    tables: Parts = field(default_factory=dict)
    checks: Collection[dg.AssetCheckKey] = ()
    days: Collection[dt.date] = ()
    claims_others: bool = False
    """Whether other parts that were built count as the run's. Not in a backfill, whose progress they would swell."""


class Report:
    """One version of the lake, against what Dagster has heard."""

    def __init__(self, writer: EventWriter, workspace: Workspace, snapshot: Snapshot, connection: reader.Connection):
        self.writer, self.snapshot, self.connection = writer, snapshot, connection
        self.graph, self.heard = graphs.of(snapshot), Heard.load(writer.instance, snapshot)
        self.built = activity.built(connection, workspace.lake.store, snapshot, self.graph, self.heard.version)
        self.held = activity.held(connection, snapshot, self.graph)
        self._runless = EventWriter(writer.instance)

    def held_parts(self, name: str) -> set[Part]:
        return self.held[name].parts if name in self.held else set()

    def newly_held(self) -> Parts:
        found = {name: hold.parts - self.heard.failed.get(name, set()) for name, hold in self.held.items()}
        return {name: parts for name, parts in found.items() if parts}

    def _to_materialize(self, selected: Selected) -> Parts:
        """What was built or selected, or has ceased to be held back; in the order of the graph."""
        found = {}
        for name, node in self.graph.nodes.items():
            parts = set().union(*(one.get(name, ()) for one in (self.built, selected.tables, self.heard.failed)))
            parts = {part for part in parts - self.held_parts(name) if bool(part) == node.daily}
            if parts and name in self.snapshot.tables:
                found[name] = parts
        return found

    def _materializations(self, name: str, parts: set[Part], selected: Selected) -> Iterator[dg.DagsterEvent]:
        inside = parts if selected.claims_others else selected.tables.get(name, set())
        partitions, by_writer = set(map(specs.partition, inside)), defaultdict(list)
        for one in metadata.materializations(self.connection, self.snapshot, self.graph, name, parts):
            by_writer[self.writer if one.partition in partitions else self._runless].append(one)
        for writer, materializations in by_writer.items():
            yield from writer.materialize(materializations)

    def _evaluations(self, materialized: Parts, selected: Selected) -> Iterator[dg.DagsterEvent]:
        """A result is told when it is new or asked for, and again with each materialization, which clears it."""
        days = {*selected.days, *(day for parts in materialized.values() for day in parts if day)}
        stored = check_results.stored(self.connection, self.snapshot, self.graph, self.heard.version, days)
        for check, key in specs.check_keys(self.graph).items():
            results, renewed = stored.get(check, {}), materialized.get(check.table, set())
            wanted = {*renewed, *[None] * bool(renewed), *((*selected.days, None) if key in selected.checks else ())}
            told = [part for part, one in results.items() if part in wanted or one.version > self.heard.version]
            told.sort(key=lambda part: part or dt.date.max)
            if not (told or renewed or key in selected.checks) or not results:
                continue
            targets = self.writer.targets(key.asset_key, list(map(specs.partition, told)))
            for part in told:
                yield from self.writer.evaluate(_evaluation(check, key, part, results[part], targets))
            failures = [result for result in results.values() if not result.passed]
            if failures and self.graph.is_by_day(check):
                # Dagster heads a check with the result that it stored last, so that one has to speak for every day.
                every_day = reduce(check_results.CheckResult.with_earlier, failures)
                self._runless.evaluate(_evaluation(check, key, None, every_day, targets))

    def _wipe_retired(self) -> None:
        """Dagster goes on listing an asset that has events, also when its table is gone."""
        gone = {*self.snapshot.state.retired, *self.heard.failed} - self.graph.nodes.keys()
        keys = [dg.AssetKey([layer, specs.dagster_name(name)]) for name in gone for layer in specs.LAYERS]
        instance = self.writer.instance
        for record in instance.get_asset_records(keys) if keys else ():
            last = record.asset_entry.last_materialization
            if not metadata.is_foreign(last.asset_materialization if last else None):
                instance.wipe_assets([record.asset_entry.asset_key])

    def _attempt_held(self, selected: Selected) -> None:
        """Marks what is held back as failed in this run, with its reason. The run must then fail."""
        new = self.newly_held()
        for name, hold in self.held.items():
            key = specs.asset_key(self.graph, name)
            parts = hold.parts & {None, *selected.days, *new.get(name, ())}
            self.writer.attempt(key, [specs.partition(part) for part in parts - selected.tables.get(name, set())])
            for part in sorted(filter(None, parts))[-MOST_EXPLAINED:] or parts:
                facts = {"reason": dg.MetadataValue.text(hold.reason)}
                self.writer.observe(dg.AssetObservation(key, hold.reason, facts, specs.partition(part)))

    def tell(self, selected: Selected, is_failing: bool) -> Iterator[dg.DagsterEvent]:
        """Only a run that `is_failing` can show what is held back."""
        materialized = self._to_materialize(selected)
        for name, parts in materialized.items():
            yield from self._materializations(name, parts, selected)
        yield from self._evaluations(materialized, selected)
        self._wipe_retired()
        if is_failing:
            self._attempt_held(selected)
        failed = {
            name: hold.parts if is_failing else hold.parts & self.heard.failed.get(name, set())
            for name, hold in self.held.items()
        }
        # Last, so that a run which dies before this point leaves its news to the next one.
        Heard(self.snapshot.version, failed).save(self.writer.instance, self.snapshot)


def _evaluation(
    check: Check,
    key: dg.AssetCheckKey,
    part: Part,
    result: check_results.CheckResult,
    targets: dict[str | None, Target],
) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(
        key.asset_key,
        key.name,
        result.passed,
        metadata.of_result(check, result),
        target_materialization_data=targets.get(specs.partition(part)),
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=metadata.summary(check, result),
        blocking=check.blocking,
        partition=specs.partition(part),
    )


@contextmanager
def reporting(writer: EventWriter, workspace: Workspace) -> Iterator[Report]:
    """Of the newest version."""
    snapshot = workspace.snapshot()
    with workspace.connect_to(snapshot) as connection:
        yield Report(writer, workspace, snapshot, connection)


def catch_up(writer: EventWriter, workspace: Workspace) -> int:
    """Tell of the tables that were built outside Dagster, as the work of no run. Returns how many versions that was."""
    snapshot = workspace.snapshot()
    behind = snapshot.version - Heard.load(writer.instance, snapshot).version
    if behind and not has_other_rules(snapshot):
        with reporting(writer, workspace) as report:
            list(report.tell(Selected(), is_failing=False))
    return behind
