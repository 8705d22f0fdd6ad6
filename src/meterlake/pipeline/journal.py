"""What one build did, as it goes: for the layers after, for `compute_log` and for the summary."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from meterlake.core.results import ComputeRecord
from meterlake.frames.selection import Selection
from meterlake.storage.transaction import Applied


class Journal:
    def __init__(self) -> None:
        self.touched: dict[str, Selection] = defaultdict(lambda: Selection.whole([]))
        self.rows: dict[str, int] = defaultdict(int)
        self.seconds: dict[str, float] = defaultdict(float)
        self.reasons: dict[str, str] = {}
        self.reason = ""
        """The causes behind the layer now being built."""

    @contextmanager
    def timing(self, table: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[table] += time.perf_counter() - started

    def note(self, table: str, applied: Applied) -> Selection:
        if len(applied.touched):
            self.touched[table] |= applied.touched
            self.rows[table] += applied.rows
            self.reasons[table] = self.reason
        return applied.touched

    def records(self, version: int, now: int) -> list[ComputeRecord]:
        """Rows of `compute_log`."""
        return [
            {
                "table_name": table,
                "computed_at": now,
                "version": version,
                "keys": len(touched.hull()),
                "first_time": int(touched.begin.min()),
                "last_time": int(touched.end.max()) - 1,
                "rows": self.rows[table],
                "seconds": round(self.seconds[table], 4),
                "reason": self.reasons[table],
            }
            for table, touched in self.touched.items()
            if len(touched)
        ]
