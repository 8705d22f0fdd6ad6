"""The schema `platform`: the lake's views under the table and column names of an IoT platform, with its text times.

Their SQL names no file, so a publish does not make them again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from meterlake.core.clock import BASE_GRIDS
from meterlake.core.quality import Flag
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import SQL_TYPES, Column

SCHEMA = "platform"


class Field(NamedTuple):
    name: str
    sql: str
    type: str
    comment: str


class PlatformView(NamedTuple):
    name: str
    comment: str
    source: str
    """The SQL that follows FROM in the view's query."""
    fields: tuple[Field, ...]

    @property
    def sql(self) -> str:
        columns = ", ".join(f'CAST({field.sql} AS {field.type}) AS "{field.name}"' for field in self.fields)
        return f"SELECT {columns} FROM {self.source}"


def _same(column: Column, name: str = "") -> Field:
    if column.type == "timestamp":
        return _time(column.name, f"timezone(lake_zone(), {column.name})", column.comment)
    return Field(name or column.name, column.name, SQL_TYPES[column.type], column.comment)


def _time(name: str, local_time: str, comment: str) -> Field:
    return Field(name, f"strftime({local_time}, '%Y%m%d%H%M%S')", "VARCHAR", f"{comment} Local, as yyyyMMddHHmmss.")


_BUILDING, _METER, _FUNCID = _POINT = tuple(map(_same, tables.POINT))
_DATA_TIME = _time("data_time", "local_time", tables.DATA_TIME.comment)
_FIGURE = _same(tables.FIGURE[0])


def _readings() -> Iterator[PlatformView]:
    time = _time("receivetime", "local_time", "When it was read.")
    number, text = (_same(table.columns[0]) for table in (tables.ORIGINAL, tables.ORIGINAL_TEXT))
    present = "main.original_present WHERE {} IS NOT NULL"
    for name, comment, source, data in (
        ("original_month", "Every reading, as sent.", "main.original", number),
        ("original_day", "The same rows as original_month.", "main.original", number),
        ("original_text", "Every reading of a text point.", "main.original_text", text),
        ("original_present", "Each point's latest reading.", present.format("data"), number),
        ("original_textpresent", "Each text point's latest.", present.format("text"), text._replace(sql="text")),
    ):
        yield PlatformView(name, comment, source, (_BUILDING, data, _FUNCID, _METER, time))
    yield PlatformView("original_happening", "Texts with no meter.", "main.original_happening", (_BUILDING, text, time))


def _points(base: str) -> Iterator[PlatformView]:
    newest = """(SELECT DISTINCT ON (building, meter, funcid) * FROM main.point_settings
        ORDER BY coalesce(time_begin > lake_clock(), false), time_begin DESC NULLS LAST)"""
    cycle = Field("collect_cycle", "coalesce(finest_grid, lake_grid())", "VARCHAR", "Its `grid`, or the project's.")
    yield PlatformView("dy_pointlist", "Each typed point.", newest, (*_POINT, _same(tables.DATA_TYPE), cycle))
    first = _time("first_compute_time", "min(local_time)", "The start of the first slot on the grid.")
    last = _time("compute_time", "max(local_time)", "The start of the last slot on the grid.")
    after_last = "max(data_time) + to_seconds(grid_seconds(lake_grid()))"
    if base == "1d":  # A local day may have 23 or 25 hours.
        after_last = "local_midnight(max(day) + 1)"
    following = _time("next_data_time", f"timezone(lake_zone(), {after_last})", "The start of the slot after the last.")
    slots = f"main.{tables.fjd(base).name} GROUP BY ALL"
    yield PlatformView(
        "fjd_0_buildingcomputetime", "How far each building is computed.", slots, (_BUILDING, last, first)
    )
    yield PlatformView("fjd_0_metercomputetime", "How far each point is computed.", slots, (*_POINT, first, following))


def _nearest_readings(base: str) -> str:
    """Return a subquery like `fjd_1h`, but with each level's reading nearest to the hour instead of its mean.

    The platform's tables hold that reading, and so does the fjd table of the grid `base`.
    """
    return f"""(
        SELECT
            building, meter, funcid, local_time, data_value,
            CASE WHEN data_flag = flag_finer() AND collect_cycle <= finer_ratio() * 3600 THEN 0 ELSE data_flag END
                AS data_flag
        FROM main.fjd_{base} WHERE type_is_level(data_type) AND local_time = date_trunc('hour', local_time)
        UNION ALL
        SELECT building, meter, funcid, local_time, data_value, data_flag
        FROM main.fjd_1h WHERE NOT type_is_level(data_type)
    )"""


def _point_figures(grid: str, base: str) -> Iterator[PlatformView]:
    value = _same(tables.fjd(grid).columns[0])
    near = (*_POINT, _DATA_TIME, _same(tables.FLAG)._replace(type="BIGINT"), value)
    slots = _nearest_readings(base) if grid == "1h" else f"main.fjd_{grid}"
    for stage, comment, condition in (
        (0, "Each point's values on the grid, repairs included.", "true"),
        (1, "The estimated values of fjd_0_near.", f"data_flag = {Flag.ESTIMATED}"),
        (2, "The values of fjd_0_near that a person repaired.", f"data_flag = {Flag.REPAIRED}"),
    ):
        source = f"{slots} WHERE data_value IS NOT NULL AND {condition}"
        yield PlatformView(f"fjd_{stage}_near_{grid}", comment, source, near)
    extremes, usage = tables.statinst(grid), tables.figures("servicedata", grid)
    about = "0 if the figures are assured, because readings cover the whole period; otherwise 1."
    fields = (
        *_POINT,
        _DATA_TIME,
        *map(_same, extremes.columns),
        Field("data_flag", "is_whole IS NULL", "BIGINT", about),
    )
    source = f"""main.{extremes.name} LEFT JOIN (
        SELECT building, meter, funcid, data_time, true AS is_whole
        FROM main.{usage.name} WHERE data_flag = 0 AND coverage > 1 - coverage_tolerance()
    ) USING (building, meter, funcid, data_time)"""
    yield PlatformView(extremes.name, extremes.comment, source, fields)
    yield PlatformView(f"data_{usage.name}", usage.comment, f"main.{usage.name}", (*_POINT, _DATA_TIME, _FIGURE))


def _formula_figures(grid: str) -> Iterator[PlatformView]:
    (_, sign, funcid), (_, model, node) = tables.OBJECT, tables.NODE
    for layer, key in (
        ("objectdata", (_same(sign, "objectSign"), _same(funcid))),
        ("energydata", (_same(node, "energyModelNodeSign"), _same(model, "energyModelSign"))),
    ):
        table = tables.figures(layer, grid)
        fields = (_BUILDING, _DATA_TIME, _FIGURE, *key)
        yield PlatformView(f"data_{table.name}", table.comment, f"main.{table.name}", fields)


def of(snapshot: Snapshot) -> list[PlatformView]:
    """Return the platform views of `snapshot`; none while the lake still has the tables of an earlier release."""
    state, settings = snapshot.state, snapshot.tables.get(tables.POINT_SETTINGS.name)
    if not settings or settings.table.layout != tables.POINT_SETTINGS.layout:
        return []
    views = [*_readings(), *_points(state.grid)]
    for grid in state.finer_grids:
        views += _point_figures(grid, state.grid)
    for grid in BASE_GRIDS[BASE_GRIDS.index(state.grid) :]:
        views += [*_point_figures(grid, state.grid), *_formula_figures(grid)]
    return views
