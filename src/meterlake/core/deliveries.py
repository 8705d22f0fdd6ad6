"""A delivery: one file that arrived, and what became of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum

from meterlake.core.json import Json

READ_LIKE = "Read like"
"""Begins the remark of a delivery that was read with a remembered mapping."""
END_DAY_UNKNOWN = "The rows do not show whether they cover their end date"
"""Stands in the reason of a delivery that was loaded on a guess, which is printed however many files were loaded."""
READ_RULES = 2
"""The version of the rules by which a new file is read. A loaded delivery is always read again by its own version."""


class DeliveryStatus(StrEnum):
    LOADED = "loaded"
    DUPLICATE = "duplicate"
    """The same bytes, mapping and name fields were loaded before."""
    REJECTED = "rejected"
    """Nothing of it was loaded. It stays whole in the archive."""
    WITHDRAWN = "withdrawn"
    """Its load was undone."""


@dataclass(kw_only=True, eq=False)
class Delivery(Mapping[str, Json]):
    """A row of `deliveries`, which describes each column. Instants are microseconds since 1970.

    It can also be read by column name, as in `delivery["status"]` and `dict(delivery)`.
    """

    delivery_id: str
    received_at: int
    source: str
    name: str
    sha256: str
    status: DeliveryStatus
    rows_declared: int | None = None
    rows_read: int = 0
    rows_accepted: int = 0
    rows_duplicate: int = 0
    rows_superseded: int = 0
    rows_quarantined: int = 0
    rows_skipped: int | None = None
    lines_passed_over: int | None = None
    readings: int = 0
    reason: str | None = None
    count_waived: bool = False
    bytes: int
    format: str | None = None
    system_code: str | None = None
    source_table: str | None = None
    priority: int
    issued_at: int
    first_time: int | None = None
    last_time: int | None = None
    mapping: str
    fingerprint: str
    target: str | None = None
    ordered_at: int
    regions: str | None = None
    id_rules: int | None = None
    read_rules: int | None = None
    layout: str | None = None

    @classmethod
    def from_row(cls, row: Mapping[str, Json]) -> "Delivery":
        """Read a row of the ledger, or a record in the archive, which may leave out columns that have no value."""
        values = {name: row[name] for name in _COLUMNS if name in row}
        values["status"] = DeliveryStatus(row["status"])
        # A row of format 1 has neither of these columns.
        values["rows_superseded"] = row.get("rows_superseded") or 0
        values["ordered_at"] = row.get("ordered_at") or row["received_at"]
        return cls(**values)

    @property
    def is_loaded(self) -> bool:
        return self.status == DeliveryStatus.LOADED

    @property
    def is_rejected(self) -> bool:
        return self.status == DeliveryStatus.REJECTED

    def __getitem__(self, column: str) -> Json:
        if column not in _COLUMNS:
            raise KeyError(column)
        return self.status.value if column == "status" else getattr(self, column)

    def __iter__(self) -> Iterator[str]:
        return iter(_COLUMNS)

    def __len__(self) -> int:
        return len(_COLUMNS)


_COLUMNS = dict.fromkeys(field.name for field in fields(Delivery))
