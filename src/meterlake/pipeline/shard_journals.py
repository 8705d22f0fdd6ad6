"""Runs a build's steps on its shards, each of which keeps a journal of its own points.

The coordinator's journal gets only a summary of each: the times at which a table changed, and the exact windows of
the points that the registry names. A lake of one shard has the one journal.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from meterlake.accounting import prices
from meterlake.accounting.evaluate import Links, of_layer
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows, labels
from meterlake.frames.selection import Selection
from meterlake.pipeline.asked import Asked
from meterlake.pipeline.journal import ANY_POINT, Journal, Kept, listed
from meterlake.storage import shards, tables
from meterlake.storage.stores import parcels
from meterlake.storage.stores.parcels import Parcel
from meterlake.storage.transaction import Transaction

LISTED_WINDOWS = 2_000
"""The most windows that a shard reports one by one. Beyond that, it reports a summary."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def _named_points(transaction: Transaction) -> Selection:
    """Select the points that a formula, baseline, tariff or utility bill names. Summaries keep their exact windows."""
    found = [of_layer(transaction.files(tables.UTILITY_BILLS).read(None, []), "servicedata").keys]
    for table in (tables.NAMED_TERMS, tables.BASELINE_TERMS):
        terms = transaction.files(table).read(None, ["source", "source_building", "source_sign", "source_part"])
        found += (Links.of(terms, source).keys for source in ("servicedata", "dial"))
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES)).values()
    found.append(pa.array([point for tariff in tariffs for point in tariff.reactive_points], pa.string()))
    return Selection.whole(pa.concat_arrays(found))


def _summary(selection: Selection, named: Selection) -> Selection:
    if len(selection) <= LISTED_WINDOWS:
        return selection.compact()
    times = Selection.of(pa.array([ANY_POINT]), np.zeros(len(selection)), selection.begin, selection.end)
    return times | (named & selection).compact()


def _summary_of_changes(changes: Changes, named: Selection) -> Changes:
    if len(changes) <= LISTED_WINDOWS:
        return changes.compact()
    cause = changes.columns["cause"]
    times = Selection.of(cause.dictionary, cause.indices.to_numpy(), changes.time, changes["until"])
    causes = labels(times.keys, times.code)
    unlisted = Rows.of(pa.array([ANY_POINT]), np.zeros(len(times)), times.begin, until=times.end, cause=causes)
    return changed.merge([unlisted.sorted(), changes.on(named.keys).compact()])


class _Report(NamedTuple, Generic[Result]):
    """What a step added to its shard's journal."""

    result: Result
    parcel: Parcel[Kept] | None
    summary: Kept
    rows: dict[str, int]
    seconds: dict[str, float]
    reasons: dict[str, str]
    unlisted: dict[str, int]
    """For each table, how many of the keys that the shard has recomputed the summary leaves out."""


@dataclass(frozen=True)
class _Step(Generic[Item, Result]):
    work: Callable[[Journal, Item], Result]
    asked: Asked
    reason: str
    shared: dict[str, Selection]
    """Where the coordinator has changed tables that the step reads."""

    def __call__(self, shard: Transaction, job: tuple[Item, Parcel[Kept] | None, Selection]) -> _Report[Result]:
        item, parcel, named = job
        journal = Journal(shard, self.asked)
        before = parcel.open() if parcel else Kept(journal.changes, {}, {})
        journal.changes, journal.reason = before.changes, self.reason
        journal.touched |= before.touched | self.shared
        journal.recomputed |= before.recomputed
        result = self.work(journal, item)
        touched, recomputed = (
            {
                name: one
                for name, one in now.items()
                if len(one) and one is not was.get(name) and name not in self.shared
            }
            for now, was in ((journal.touched, before.touched), (journal.recomputed, before.recomputed))
        )
        has_new_changes = journal.changes is not before.changes and len(journal.changes) > 0
        if touched or recomputed or has_new_changes:
            parcel = parcels.pack(
                shard, Kept(journal.changes, before.touched | touched, before.recomputed | recomputed)
            )
        distinct = {id(one): one for one in (*touched.values(), *recomputed.values())}
        short = {key: _summary(one, named) for key, one in distinct.items()}
        summary = Kept(
            _summary_of_changes(journal.changes, named) if has_new_changes else changed.none(),
            {name: short[id(one)] for name, one in touched.items()},
            {name: short[id(one)] for name, one in recomputed.items()},
        )
        unlisted = {name: len(one.hull()) - len(listed(short[id(one)]).hull()) for name, one in recomputed.items()}
        return _Report(result, parcel, summary, dict(journal.rows), dict(journal.seconds), journal.reasons, unlisted)


def run(
    journal: Journal,
    work: Callable[[Journal, Item], Result],
    items: Mapping[int, Item],
    doing: str = "",
    reading: Collection[str] = (),
) -> Iterator[Result]:
    """Run `work` on the shards in `items` as `shards.run` does, but pass it each shard's journal.

    A shard's journal includes the coordinator's changes to the tables named in `reading`. Once all results have been
    yielded, the shards' summaries are merged into `journal`.
    """
    transaction = journal.transaction
    if shards.count(transaction) == 1:
        yield from (work(journal, item) for item in items.values())
        return
    named = shards.divide(transaction, _named_points(transaction))
    shared = {name: journal.touched[name] for name in reading if name not in journal.noted_by_shards}
    jobs = {at: (item, journal.parcels.get(at), named.get(at, Selection.whole([]))) for at, item in items.items()}
    reports = shards.run(transaction, _Step(work, journal.asked, journal.reason, shared), jobs, doing, reading)
    summaries, reasons = [], defaultdict(set)
    for report, number in zip(reports, sorted(items), strict=True):
        if report.parcel:
            journal.parcels[number] = report.parcel
        summaries.append(report.summary)
        for name, reason in report.reasons.items():
            reasons[name].add(reason)
        for name, count in report.unlisted.items():
            journal.unlisted[name][number] = count
            journal.rows[name] += report.rows.get(name, 0)
            journal.seconds[name] += report.seconds.get(name, 0)
        yield report.result
    _take_in(journal, summaries)
    journal.reasons |= {
        name: changed.summary(journal.changes) if len(own) > 1 else min(own) for name, own in reasons.items()
    }


def _take_in(journal: Journal, summaries: list[Kept]) -> None:
    journal.changes = changed.merge([journal.changes, *(summary.changes for summary in summaries)])
    for own, parts in (
        (journal.touched, [summary.touched for summary in summaries]),
        (journal.recomputed, [summary.recomputed for summary in summaries]),
    ):
        for name in dict.fromkeys(name for part in parts for name in part):
            own[name] = Selection.union([own[name], *(part[name] for part in parts if name in part)])
            journal.noted_by_shards.add(name)


def run_on_all(
    journal: Journal, work: Callable[[Journal], Result], doing: str = "", reading: Collection[str] = ()
) -> list[Result]:
    every = dict.fromkeys(range(shards.count(journal.transaction)))
    return list(run(journal, partial(shards.without_item, work), every, doing, reading))


def run_on_changed(journal: Journal, work: Callable[[Journal], Result], doing: str = "") -> Iterator[Result]:
    """Run `work` on each shard whose journal has recorded anything in this build."""
    changed_shards = dict.fromkeys(journal.parcels if shards.count(journal.transaction) > 1 else [0])
    return run(journal, partial(shards.without_item, work), changed_shards, doing)
