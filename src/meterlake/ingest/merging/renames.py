"""Applies the `rename` repairs that are in force, so that intake gives readings the corrected ids as it reads them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast
from weakref import WeakKeyDictionary

import pyarrow as pa

from meterlake.core.errors import UsageError
from meterlake.core.results import RepairRecord
from meterlake.fjd.points import in_force
from meterlake.formats.layout import Layout
from meterlake.frames import keys as keyset
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import among
from meterlake.storage import parquet
from meterlake.storage.log import Stored
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import REPAIRS
from meterlake.storage.transaction import Transaction

KIND = "rename"
"""The value of `kind` for a rename in the table `repairs`."""


def old_key(record: RepairRecord) -> str:
    """Return the joined key that the rename `record` replaces. The funcid is empty if it renames a whole meter."""
    return SEPARATOR.join((record["building"], record["meter"], record["funcid"]))


def new_key(record: RepairRecord) -> str:
    return SEPARATOR.join((record["new_building"], record["new_meter"], record["new_funcid"]))


def meter_of(key: str) -> str:
    """Return the key of the whole meter that the point `key` belongs to: `key` with an empty funcid."""
    return key[: key.rindex(SEPARATOR) + 1]


def funcid_of(key: str) -> str:
    return key.rpartition(SEPARATOR)[2]


def label(key: str) -> str:
    """Format `key` for a message, as BUILDING/METER or BUILDING/METER/FUNCID."""
    return keyset.label(key.removesuffix(SEPARATOR))


@dataclass(frozen=True)
class Renames:
    targets: dict[str, str] = field(default_factory=dict)
    """The new key for each old one."""

    def __bool__(self) -> bool:
        return bool(self.targets)

    def resolve(self, key: str) -> str:
        """Follow the chain of renames from `key`, and return the final key. Raises UsageError at a cycle.

        A rename of the point itself takes precedence over a rename of its meter.
        """
        passed = [key]
        while key and (key in self.targets or meter_of(key) in self.targets):
            key = self.targets.get(key) or self.targets[meter_of(key)] + funcid_of(key)
            if key in passed:
                circle = " to ".join(map(label, [*passed, key]))
                remedy = "Take one back first, with: meterlake repair --revoke REPAIR_ID. Nothing was changed."
                raise UsageError(f"The renames would go in a circle: {circle}", "", remedy)
            passed.append(key)
        return key

    def apply(self, keys: pa.Array) -> pa.Array:
        """Return the final key for each of `keys`. The result may be unsorted and have repeats."""
        return pa.array(map(self.resolve, keys.to_pylist()), pa.string())

    def described_by(self, layout: Layout, keys: pa.Array) -> pa.Array:
        """Return those of the renamed `keys` whose type and unit can be taken from `layout`.

        Among several value columns, a point's own is found by its funcid, which a rename may have changed.
        """
        if not self or len(layout.series) == 1:
            return keys
        named = {layout.mapping.funcid_prefix + one.funcid for one in layout.series if isinstance(one.funcid, str)}
        unknown = {self.resolve(old) for old in self.targets if funcid_of(self.resolve(old)) not in named}
        return pa.array([key for key in keys.to_pylist() if key not in unknown], pa.string())

    def destinations(self, keys: Iterable[str]) -> set[str]:
        """The meters and points where the readings sent under these keys end up. Raises UsageError at a circle."""
        funcids = {"", *map(funcid_of, self.targets)}
        starts = (start for key in keys for start in ([key] if funcid_of(key) else (key + one for one in funcids)))
        return set(map(self.resolve, starts))


NO_RENAMES = Renames()
_read: WeakKeyDictionary[Transaction, tuple[Stored, Renames]] = WeakKeyDictionary()
"""Caches each transaction's renames, so that a batch of many small files does not read `repairs` for each."""


def read(repairs: TableFiles) -> Renames:
    standing = in_force(repairs.read())
    rows = standing.take(among(standing.columns["kind"], KIND))
    records = cast(list[RepairRecord], parquet.to_records(REPAIRS, rows))
    return Renames({old_key(record): new_key(record) for record in records})


def load(transaction: Transaction) -> Renames:
    stored = transaction.tables[REPAIRS.name]
    if not stored.files:
        return NO_RENAMES
    if transaction not in _read or _read[transaction][0] is not stored:
        _read[transaction] = stored, read(transaction.files(REPAIRS))
    return _read[transaction][1]
