"""The submitted rows that wait for an administrator's review."""

import json
from collections import defaultdict
from typing import Any

from meterlake.frames.selection import Selection
from meterlake.ingest.submissions.matching import Submitted, key_text
from meterlake.registry.declarations import Declaration
from meterlake.storage.schema import Row
from meterlake.storage.tables import REVIEWS
from meterlake.storage.transaction import Transaction

WAITING, OUTDATED = "waiting", "outdated"


def _content(cells: Any) -> str:
    return json.dumps(cells, default=str, sort_keys=True)


class ReviewQueue:
    """Holds the rows that one source system has waiting for one table, while a submission of it is applied."""

    def __init__(self, transaction: Transaction, declaration: Declaration, config_id: str, delivery_id: str) -> None:
        self.transaction, self.declaration, self.delivery_id = transaction, declaration, delivery_id
        self._sender = {"table_name": declaration.name, "config_id": config_id}
        self._count = transaction.tables[REVIEWS.name].rows
        self._waiting: dict[tuple[str, str, str], Row] = {}
        self._by_subject: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self._changed: dict[str, Row] = {}
        for record in transaction.records(REVIEWS) if self._count else ():
            if record["status"] == WAITING and self._sender.items() <= record.items():
                self._keep(record)

    def _keep(self, record: Row) -> None:
        self._waiting[record["operation"], record["data_region"], record["content"]] = record
        self._by_subject[record["data_region"], record["subject"]].append(record)

    def _subjects(self, row: Submitted, row_id: str) -> list[str]:
        """The names by which a sender can mean `row`, the surest first."""
        by_source = [f"sourceId {row.source_id}"] if row.source_id else []
        return [*by_source, *([f"id {row_id}"] if row_id else []), f"key {key_text(self.declaration, row.given)}"]

    def _find(self, operation: str, row: Submitted, cells: Any) -> Row | None:
        found = self._waiting.get((operation, row.region, _content(cells)))
        return found if found and found["status"] == WAITING else None

    def add(self, operation: str, row: Submitted, cells: Any, reason: str) -> str:
        """Queue `row`, which was sent as `cells`, and return its review id. A row that is sent again is queued once."""
        if not (record := self._find(operation, row, cells)):
            self._count += 1
            record = self._sender | {"operation": operation, "data_region": row.region, "content": _content(cells)}
            record |= {"review_id": f"R{self._count:09}", "subject": self._subjects(row, row.id)[0], "status": WAITING}
            record |= {"reason": reason, "delivery_id": self.delivery_id, "line": row.line}
            self._keep(record)
            self._changed[record["review_id"]] = record
        return record["review_id"]

    def outdate(self, operation: str, row: Submitted, cells: Any, row_id: str) -> None:
        """Withdraw what the sender asked earlier for the thing that `row` has now been applied to, as `row_id`.

        Approving such a request would undo the later one.
        """
        if not self._waiting:
            return
        own = self._find(operation, row, cells)
        for subject in self._subjects(row, row_id):
            for record in self._by_subject[row.region, subject]:
                if record["status"] == WAITING and (not own or record["review_id"] <= own["review_id"]):
                    note = f"a later row for {subject} was applied"
                    record |= {"status": OUTDATED, "decided_in": self.delivery_id, "note": note}
                    self._changed[record["review_id"]] = record

    def save(self) -> None:
        self.transaction.insert(REVIEWS, list(self._changed.values()), Selection.whole(self._changed))
