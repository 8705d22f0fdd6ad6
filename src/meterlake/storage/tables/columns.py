"""The keys and columns that tables of several layers share."""

from meterlake.core.data_types import DATA_TYPES
from meterlake.core.quality import Flag
from meterlake.storage.schema import Column, Table

BUILDING = Column("building", "text", "The building, site or province.")
POINT = (
    BUILDING,
    Column("meter", "text", "The meter's id."),
    Column("funcid", "text", "What the meter measures here. Building, meter and funcid name a point."),
)
OBJECT = (BUILDING, Column("object_sign", "text", "The object's id."), Column("funcid", "text", "What is computed."))
NODE = (BUILDING, Column("model_sign", "text", "The energy tree."), Column("node_sign", "text", "The node."))
TENANT = (
    BUILDING,
    Column("tenant_sign", "text", "The tenant."),
    Column("item", "text", "What is billed, such as water."),
)
LAYER_KEYS = {"servicedata": POINT, "objectdata": OBJECT, "energydata": NODE, "tenantdata": TENANT}
DATA_TIME = Column("data_time", "timestamp", "The start of the period.")
DELIVERY_ID = Column("delivery_id", "text", "The delivery, as in `deliveries`.")
LINE = Column("line", "long", "The line or record in the delivered file, from 1.")
FLAG = Column("data_flag", "byte", ", ".join(f"{flag.value} {flag.words}" for flag in Flag) + ".")
GAP_EDGES = Column(
    "gap_edges",
    "byte",
    "Where a figure is estimated only because an edge of its period lies in a register's gap: "
    "1 for the start, 2 for the end, 3 for both. Otherwise 0.",
)
CYCLE = Column("collect_cycle", "integer", "Seconds between readings, as declared or as learned from those near by.")
COVERAGE = Column("coverage", "double", "The share of the period that has a value, 0 to 1.")
MEASURED = Column("measured_share", "double", "The share of the period that was measured, 0 to 1.")
DATA_TYPE = Column("data_type", "text", f"One of {', '.join(DATA_TYPES)}.")
AREA = Column("area", "text", "The area code, as sent.")
DESCRIPTION = Column("description", "text", "The description, as sent.")
TIME_BEGIN = Column("time_begin", "timestamp", "When this row starts to apply; NULL if it always has.")
TIME_END = Column("time_end", "timestamp", "When this row stops applying; NULL if it still does.")
UNIT = Column("unit", "text", "The unit of its figures.")
DATA_UNIT = Column("data_unit", "text", "The unit of this row's values; NULL if the registry gives none.")
NAME = Column("name", "text", "Its name for people.")
AUTHOR = Column("author", "text", "Who made it.")
REACH = (
    Column("reach_begin", "long", "The first instant that this row depends on, in microseconds since 1970."),
    Column("reach_end", "long", "The last instant that this row depends on, in microseconds since 1970."),
)
VERSION = Column("version", "long", "The publish that made it.")
FORMULA = (
    Column("layer", "text", "objectdata, energydata or tenantdata."),
    BUILDING,
    Column("sign", "text", "The object_sign, model_sign or tenant_sign."),
    Column("part", "text", "The funcid, node_sign or item."),
)
TARIFF = Column("tariff", "text", "The tariff.")


def on_grid(name: str, comment: str, key: tuple[Column, ...], grid: str, columns: tuple[Column, ...]) -> Table:
    """Define the table `<name>_<grid>`, whose rows are for periods of `grid`."""
    partition = "year" if grid in ("1d", "1mo") else "month"
    return Table(f"{name}_{grid}", comment, key, DATA_TIME, columns, partition, grid)
