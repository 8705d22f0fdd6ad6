"""Lakes of format 1, which release 0.1.0 wrote. Everything in `format_2` applies to them too.

An upgrade never rewrites the log, the archive or an issued statement. So the code that decodes those must accept
their format 1 spelling for good, and these few cases stay beside that code:

- A log record has no checksum (`storage.log`), and a Delta commit has no number of its own (`storage.views.delta_log`).
- The archive's records are bare rows, outside the chain of checksums (`storage.archive_records`). No commit names
  them, so `Lake.locked` removes a record that a crash left behind.
- A row of the ledger has no `rows_superseded` and no `ordered_at` (`Delivery.from_row`). It has no `id_rules` either,
  so its submission is matched by key only (`Batch.read_again`).
- A closed period has no stored invoices (`invoices.reading`), and its statements do not say which percentages are tax
  (`Invoice.knows_its_tax`).
"""

from collections.abc import Callable
from dataclasses import replace

from meterlake.core.reading_rules import ReadingRules
from meterlake.frames.rows import among
from meterlake.migrations import format_2
from meterlake.storage.tables import DELIVERIES, ORIGINAL
from meterlake.storage.transaction import Transaction

READING_RULES = replace(format_2.READING_RULES, reads_project_column=False, skips_total_columns=False)

DAGSTER_YAML_SHA256 = "7acf9efb00d43c725a7e377a944e765796bfae24be439a0509ef9057b4d3abf3"
"""The checksum of the dagster.yaml that the release wrote. `meterlake ui` replaces that file if it is unedited."""


def has_loaded(fills_same_points: Callable[[ReadingRules], bool]) -> bool:
    """Whether release 0.1.0 loaded a delivery, rather than 0.2.0. Neither release recorded its rules in the ledger.

    Their rules differ only in which points a file fills, and the ledger has a digest of those points. Where both sets
    of rules fill the same points, they give the same readings, and the answer does not matter.
    """
    return fills_same_points(READING_RULES)


def deliveries_to_read_again(transaction: Transaction) -> set[str]:
    """The ids of the NEM12 deliveries, if `original` does not yet keep an interval's length and its time of issue."""
    columns = {column.name for column in transaction.base.tables[ORIGINAL.name].table.columns}
    if "row_issued_at" in columns:
        return set()
    rows = transaction.files(DELIVERIES).read(None, ["format"])
    return set(rows.take(among(rows.columns["format"], "nem12")).compact().keys.to_pylist())
