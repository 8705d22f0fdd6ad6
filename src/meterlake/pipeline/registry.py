"""Brings the lake's copy of the registry's points and swaps up to date, and says which points that changes."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.settings import Settings
from meterlake.core.clock import GRIDS
from meterlake.core.errors import RegistryError
from meterlake.core.verdicts import Verdict
from meterlake.core.wording import Phrase
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames.changes import Changes
from meterlake.frames.compare import differing
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.ingest.merging import pending, renames
from meterlake.pipeline import stages
from meterlake.registry import swaps
from meterlake.registry.points import PointRules
from meterlake.registry.swaps import SwapRecord
from meterlake.storage import parquet, shards
from meterlake.storage.tables import POINT, POINT_ACTIVITY, POINT_SETTINGS, SWAPS, VERDICTS
from meterlake.storage.transaction import Transaction

_DESCRIPTIVE = ("name", "min_completeness", "thin", "keep_raw", "listed", "extra", "stale_after")


def _user_columns(rules: PointRules) -> dict[str, str]:
    """The user's columns and their SQL types. Ids such as 007 stay text."""
    columns: dict[str, str] = {}
    for extra in dict.fromkeys(rule.extra for found in rules.rules.values() for rule in found if rule.extra):
        for name, value in json.loads(extra).items():
            name = next((known for known in columns if known.lower() == name.lower()), name)
            numeric = not value or re.fullmatch(r"-?(0|[1-9]\d{0,12})(\.\d+)?(e0)?", value)
            columns[name] = columns.get(name, "DOUBLE") if numeric else "VARCHAR"
    return columns


def _finest_grid(rules: PointRules) -> str:
    asked = {rule.finest_grid for found in rules.rules.values() for rule in found}
    return next((grid for grid in GRIDS if grid in asked), "")


def _with_readings(shard: Transaction) -> Keys:
    return shard.files(POINT_ACTIVITY).read(None, []).keys


def _of_meters(meters: list[str], shard: Transaction) -> list[str]:
    """The keys of the shard's points that have readings, and one of these meter ids."""
    keys = _with_readings(shard)
    return keys.filter(pc.is_in(keyset.split(keys, len(POINT))[1], pa.array(meters, pa.string()))).to_pylist()


def _points_of_meters(transaction: Transaction, meters: Collection[str]) -> list[str]:
    found = shards.run_on_all(transaction, partial(_of_meters, sorted(meters))) if meters else ()
    return [key for keys in found for key in keys]


def _sync_points(is_edit: bool, shard: Transaction, job: tuple[PointRules, list[str]]) -> Changes:
    """Rewrite the shard's `point_settings`, and hand over the points whose settings changed to the build.

    `job` has the registry's rules that can apply to the shard's points, and the keys of the points that they name.
    """
    rules, named = job
    keys = keyset.encode(pa.concat_arrays([_with_readings(shard), pa.array(named, pa.string())]))[0]
    with stages.running(shard, stages.REGISTRY):
        old, new = shard.overwrite(POINT_SETTINGS, rules.resolve(keys))
    moved = differing(old, new, [name for name in new.columns if name not in _DESCRIPTIVE])
    retyped = Selection.of(moved.keys, moved.code)
    # A point that is new to the lake is built because of its delivery, not because of the registry.
    known = Rows.merge([shard.published(POINT_ACTIVITY).read(retyped, []), old.select([]).on(retyped.keys)])
    retyped = retyped.take(np.isin(retyped.code, known.code) & is_edit)
    return pending.hand_over(shard, changed.of(retyped, "registry: points"))


def _with_other_points(transaction: Transaction) -> set[int]:
    """Return the numbers of the shards whose count of points with readings differs from the published count."""
    counts: Counter[int] = Counter()
    for sign, table_files in ((1, transaction.files(POINT_ACTIVITY)), (-1, transaction.published(POINT_ACTIVITY))):
        for file in table_files.files:
            counts[shards.number_of(transaction, file.first_key)] += sign * file.rows
    return {number for number, count in counts.items() if count}


def sync(
    transaction: Transaction, settings: Settings, rules: PointRules, is_edit: bool = True, is_forced: bool = True
) -> tuple[Changes, list[SwapRecord]]:
    """Store the registry's points and swaps. Returns the changes that the build must process, and the new swap records.

    If `is_edit` is false, no difference counts as a change. If `is_forced` is false, a shard is skipped when its points
    and rules are unchanged.
    """
    loose = rules.meters_without_building()
    named = rules.named(_points_of_meters(transaction, loose))
    place = partial(shards.number_of, transaction)
    is_for_all = is_forced or loose or transaction.differs("registry_digest", "rules", "shard_bounds")
    numbers = range(shards.count(transaction)) if is_for_all else _with_other_points(transaction)
    own_rules, own_named = rules.divided(place, numbers), defaultdict(list)
    for key in named:
        own_named[place(key)].append(key)
    jobs = {number: (own_rules[number], own_named[number]) for number in numbers}
    changes = list(shards.run(transaction, partial(_sync_points, is_edit), jobs, "Applying the registry"))
    transaction.state.finest_grid = _finest_grid(rules)
    transaction.state.point_columns = _user_columns(rules)
    renamed = renames.load(transaction)
    records = swaps.load(
        settings,
        rules,
        lambda meters: [*_points_of_meters(transaction, meters), *named],
        renamed.targets,
        renamed.resolve,
    )
    with stages.running(transaction, stages.REGISTRY):
        old, new = transaction.overwrite(SWAPS, parquet.from_records(SWAPS, [record._asdict() for record in records]))
    moved = differing(old, new, list(new.columns))
    fresh = set(zip(moved.joined_keys().to_pylist(), moved.time.tolist(), strict=True))
    changes += [changed.of(moved.instants().pad(1, 0), "registry: swaps")] * is_edit
    return changed.merge(changes), [record for record in records if (record.key, record.time) in fresh]


def refuse_contradicted(transaction: Transaction, records: list[SwapRecord]) -> None:
    """Raise RegistryError if validation found that the readings contradict any of the new swap `records`."""
    times = np.array([record.time for record in records], np.int64)
    rows = transaction.files(VERDICTS).read(Selection.whole([record.key for record in records], times - 1, times))
    rows = rows.take(rows["kind"] == Verdict.CONTRADICTED_SWAP)
    wrong = set(zip(rows.joined_keys().to_pylist(), rows["time_end"].tolist(), strict=True))
    for record in records:
        if (record.key, record.time) in wrong:
            cause = Phrase("swap_contradicted", record.meter)
            raise RegistryError(cause, record.place, "Check its time and both values. Nothing was changed.")
