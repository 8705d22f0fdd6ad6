"""meterlake: an open lakehouse for meter data. Start with `Project`.

The names in `__all__` are the interface to depend on. The package's modules are internal.
"""

from typing import TYPE_CHECKING

from meterlake.config.keywords import ExportOptions, Location, MappingOptions
from meterlake.config.settings import Settings
from meterlake.core.answers import BacktestScore, CheckStatus, SourceStatus, Status, TableStatus
from meterlake.core.clock import Moment
from meterlake.core.deliveries import Delivery, DeliveryStatus
from meterlake.core.differences import ColumnDifference, TableDifference, ValueChange
from meterlake.core.errors import (
    DeliveryError,
    IncompletePeriodError,
    LakeError,
    MeterlakeError,
    ModelError,
    NothingToInvoiceError,
    RegistryError,
    SettingsError,
    SourceError,
    UsageError,
)
from meterlake.core.explanation import (
    Excerpt,
    ExplainedCharge,
    ExplainedEvent,
    ExplainedFile,
    ExplainedReading,
    ExplainedRepair,
    ExplainedSlot,
    ExplainedState,
    Explanation,
)
from meterlake.core.results import (
    BillChange,
    ComputeRecord,
    ExportRecord,
    FileQuestion,
    ItemReview,
    MovedTotal,
    Outcome,
    Plan,
    RepairRecord,
    Result,
    StatementSummary,
)
from meterlake.project import Project

__all__ = [
    "BacktestScore",
    "BillChange",
    "CheckStatus",
    "ColumnDifference",
    "ComputeRecord",
    "Delivery",
    "DeliveryError",
    "DeliveryStatus",
    "Excerpt",
    "ExplainedCharge",
    "ExplainedEvent",
    "ExplainedFile",
    "ExplainedReading",
    "ExplainedRepair",
    "ExplainedSlot",
    "ExplainedState",
    "Explanation",
    "ExportOptions",
    "ExportRecord",
    "FileQuestion",
    "IncompletePeriodError",
    "ItemReview",
    "LakeError",
    "Location",
    "MappingOptions",
    "MeterlakeError",
    "ModelError",
    "Moment",
    "MovedTotal",
    "NothingToInvoiceError",
    "Outcome",
    "Plan",
    "Project",
    "RegistryError",
    "Repair",
    "RepairRecord",
    "Result",
    "Settings",
    "SettingsError",
    "SourceError",
    "SourceStatus",
    "StatementSummary",
    "Status",
    "TableDifference",
    "TableStatus",
    "UsageError",
    "ValueChange",
]

if TYPE_CHECKING:
    from meterlake.operations.repairs import Repair
else:

    def __getattr__(name: str) -> type:
        """Load `Repair` on first use, because its module brings in NumPy, Arrow and DuckDB."""
        if name != "Repair":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from meterlake.operations.repairs import Repair

        return Repair
