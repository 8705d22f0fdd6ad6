"""Accounts for a figure: through its operands to points, and through slots, events and repairs to readings."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from meterlake.accounting.bills import period_named
from meterlake.core.clock import DAY, GRIDS, grids_from, show
from meterlake.core.data_types import INTERVALS
from meterlake.core.errors import UsageError, suggest
from meterlake.core.explanation import (
    Derivation,
    Excerpt,
    ExplainedCharge,
    ExplainedEvent,
    ExplainedFile,
    ExplainedReading,
    ExplainedRepair,
    ExplainedSlot,
    ExplainedState,
    Explanation,
    FigureColumns,
    Item,
)
from meterlake.core.quality import Flag
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.keys import SEPARATOR, label
from meterlake.query.points import KnownPoints
from meterlake.query.reader import Connection, records, rows
from meterlake.storage import tables
from meterlake.storage.views.catalog import identifier

Key = list[str]

_POINT = "building = $1 AND meter = $2 AND funcid = $3"
_PLACE = (
    "building",
    "meter",
    "funcid",
    "object_sign",
    "model_sign",
    "node_sign",
    "tenant_sign",
    "item",
    "data_time",
    "day",
    "local_time",
)
MOST_OPERANDS = 2000
"""How many operands one explanation follows down in all."""


def _files(readings: Iterable[ExplainedReading]) -> list[ExplainedFile]:
    """For each delivery, the range of lines that these readings come from."""
    lines: dict[tuple[str, str], list[int]] = {}
    for reading in readings:
        lines.setdefault((reading["file"], reading["delivery_id"]), []).append(reading["line"])
    return [
        ExplainedFile(file=file, delivery_id=delivery, first_line=min(found), last_line=max(found), readings=len(found))
        for (file, delivery), found in lines.items()
    ]


class Explainer:
    def __init__(self, connection: Connection, limit: int) -> None:
        self.connection, self.limit, self.budget = connection, limit, MOST_OPERANDS
        self.base, zone = connection.execute("SELECT lake_grid(), lake_zone()").fetchall()[0]
        self.calendar = Calendar(zone)

    def figure(self, table: str, key: str | Sequence[str], time: int) -> Explanation:
        grids = grids_from(self.base)
        families = ["fjd", "fjd_statinst", "servicedata_state", "energydata_per_area"]
        families += [f"{layer}{extra}" for layer in tables.LAYER_KEYS for extra in ("", "_max")]
        known = ["original", "original_text", *(f"{family}_{grid}" for family in families for grid in grids)]
        shown = {name for (name,) in self.connection.execute("SHOW TABLES").fetchall()}
        known += [one.name for one in tables.on_finer_grids(GRIDS.keys() - grids) if one.name in shown]
        if (table := table.lower()) == tables.COST.name:
            return self._cost(key, time)
        if table not in known:
            remedy = f"{suggest(table, known)}It takes original, cost, or a table of figures such as servicedata_1d."
            raise UsageError(f'explain does not know the table "{table}"', "", remedy)
        layer = next((layer for layer in tables.LAYER_KEYS if table.startswith(layer)), "servicedata")
        source = "points" if layer == "servicedata" else "formulas"
        names = "building, meter, funcid" if layer == "servicedata" else "building, sign, part"
        query = (
            f"SELECT DISTINCT concat_ws($1, {names}) FROM {source} WHERE $2 = {'$2' if source == 'points' else 'layer'}"
        )
        keys = [found for (found,) in self.connection.execute(query, [SEPARATOR, layer]).fetchall()]
        parts = KnownPoints(keys).find(key).split(SEPARATOR)
        if table.startswith("original"):
            return self._reading(table, parts, time)
        return self.of_key(table, layer, parts, time)

    def of_key(self, table: str, layer: str, parts: Key, time: int) -> Explanation:
        """For a table of figures and a key that are known to exist."""
        grid = table.rsplit("_", 1)[1]
        begin = self.calendar.start(grid, time)
        return self._node(table, layer, parts, begin, self.calendar.finish(grid, begin))

    def _cost(self, key: str | Sequence[str], time: int) -> Explanation:
        """The billing period that starts in the month of `time`: its charges, and the usage of its days."""
        query = "SELECT concat_ws(?, layer, building, sign, part) FROM accounts WHERE tariff IS NOT NULL"
        accounts = KnownPoints([found for (found,) in self.connection.execute(query, [SEPARATOR]).fetchall()])
        layer, *parts = accounts.find(key).split(SEPARATOR)
        ((billing_day,),) = self.connection.execute("SELECT lake_billing_day()").fetchall()
        zone, month = self.calendar.zone, to_date(self.calendar.day_number(time))
        _, begin, end = period_named(month.year, month.month, billing_day, zone)
        query = f"""SELECT tariff, charge, kind, quantity, amount FROM cost
            WHERE building = $1 AND sign = $2 AND part = $3 AND layer = $4 AND epoch_us(data_time) = {begin}
            ORDER BY ALL"""
        charges = records(ExplainedCharge, self.connection, query, [*parts, layer])
        amounts = [charge["amount"] for charge in charges if charge["amount"] is not None]
        days = list(pairwise(self.calendar.edges("1d", begin, end - 1).tolist()))
        operands = [self._node(f"{layer}_1d", layer, parts, *day) for day in days[: self.limit]]
        return {
            "table": "cost",
            "key": label(SEPARATOR.join([layer, *parts])),
            "from": show(begin, zone),
            "until": show(end, zone),
            "data_value": sum(amounts) if charges and len(amounts) == len(charges) else None,
            "charges": self._cut(charges),
            "formula": "the usage of each day, priced",
            "method": "day by day in charges_1d",
            "operands": {"count": len(days), "items": operands},
        }

    def _during(self, column: str, begin: int, end: int) -> str:
        """Instants are our own integers, so they can stand in the text, where DuckDB uses them to skip files."""
        first, last = (to_date(self.calendar.day_number(time)) for time in (begin, end))
        return f"day BETWEEN '{first}' AND '{last}' AND epoch_us({column}) >= {begin} AND epoch_us({column}) < {end}"

    def _node(self, table: str, layer: str, key: Key, begin: int, end: int) -> Explanation:
        where = " AND ".join(f"{column.name} = ${at}" for at, column in enumerate(tables.LAYER_KEYS[layer], 1))
        query = f"FROM {identifier(table)} WHERE {where} AND {self._during('data_time', begin, begin + 1)}"
        found = [
            {name: value for name, value in row.items() if name not in _PLACE}
            for row in rows(self.connection, query, key)
        ]
        columns: FigureColumns
        if "_state_" in table:
            columns = {"states": cast(list[ExplainedState], found)}
        else:
            columns = cast(FigureColumns, found[0]) if found else {"data_value": None}
        if layer == "servicedata":
            derivation = self._point(table, key, begin, end)
        else:
            derivation = self._formula(layer, key, table.rsplit("_", 1)[1], begin, end)
        return {
            "table": table,
            "key": label(SEPARATOR.join(key)),
            "from": show(begin, self.calendar.zone),
            "until": show(end, self.calendar.zone),
            **columns,
            **derivation,
        }

    def _formula(self, layer: str, key: Key, grid: str, begin: int, end: int) -> Derivation:
        valid = f"coalesce(epoch_us(time_begin) < {end}, true) AND coalesce(epoch_us(time_end) > {begin}, true)"
        applies = f"building = $1 AND sign = $2 AND part = $3 AND layer = $4 AND {valid}"
        about = "name, unit, role, formula, shape IS NULL AS is_sum, additive, share_group"
        formulas = rows(
            self.connection, f"SELECT DISTINCT {about} FROM formulas WHERE {applies} ORDER BY ALL", [*key, layer]
        )
        if not formulas:
            return {"note": "No formula applies in this period."}
        select = f"""SELECT source, source_building, source_sign, source_part, weight, next_period,
            greatest(epoch_us(time_begin), {begin}) AS since, least(epoch_us(time_end), {end}) AS until
            FROM formula_terms"""
        order = "ORDER BY position, source, source_building, source_sign, source_part, since"
        terms = rows(self.connection, f"{select} WHERE {applies} {order}", [*key, layer])
        if groups := [found["share_group"] for found in formulas if found["share_group"]]:
            query = f"""{select} SEMI JOIN (FROM formulas WHERE layer = $4 AND list_contains($5, share_group)) AS sharer
                ON sharer.time_begin IS NOT DISTINCT FROM formula_terms.time_begin
                AND (sharer.layer, sharer.building, sharer.sign, sharer.part)
                    = (formula_terms.layer, formula_terms.building, formula_terms.sign, formula_terms.part)
                WHERE {valid} AND position > 0 AND NOT ({applies}) {order}"""
            terms += rows(self.connection, query, [*key, layer, groups])
        operands = []
        for term in terms[: min(self.limit, max(self.budget, 0))]:
            self.budget -= 1
            start = end if term["next_period"] else begin
            source, names = term["source"], [term[f"source_{name}"] for name in ("building", "sign", "part")]
            table, owner = (f"fjd_{grid}", "servicedata") if source == "dial" else (f"{source}_{grid}", source)
            figure = self._node(table, owner, names, start, self.calendar.finish(grid, start))
            operand: Explanation = {"weight": term["weight"], **figure}
            if (term["since"], term["until"]) != (begin, end):
                operand["counts"] = " to ".join(show(term[name], self.calendar.zone) for name in ("since", "until"))
            operands.append(operand)
        first = formulas[0]
        method = (
            "weighted sum"
            if first["is_sum"]
            else f"computed on the {self.base} grid and summed"
            if first["additive"]
            else "computed on this grid"
        )
        written = "; then ".join(dict.fromkeys(found["formula"] or found["role"] for found in formulas))
        return {
            "name": first["name"],
            "unit": first["unit"],
            "formula": written,
            "method": method,
            "operands": {"count": len(terms), "items": operands},
        }

    def _point(self, table: str, key: Key, begin: int, end: int) -> Derivation:
        unit = "data_unit"
        if table.startswith("fjd"):
            unit = "if(type_is_interval(data_type), data_unit, fjd_unit)"
        (point,) = rows(self.connection, f"SELECT data_type, name, {unit} AS unit FROM points WHERE {_POINT}", key)
        overlap = f"epoch_us(time) < {end} AND epoch_us(coalesce(time_end, time)) >= {begin}"
        slot_grid = min(self.base, table.rsplit("_", 1)[1], key=GRIDS.__getitem__)
        slots = f"""SELECT CAST(local_time AS VARCHAR) AS time, data_value AS at_start,
                slot_value * multiplier AS value, multiplier,
            slot_flag AS data_flag, coverage, measured_share, skipped, adjustment
            FROM {identifier(f"fjd_{slot_grid}")} WHERE {_POINT} AND {self._during("data_time", begin, end)}
            ORDER BY data_time"""
        events = f"""SELECT CAST(local_time AS VARCHAR) AS time, kind, detail, amount, estimated, code, facts
            FROM events
            WHERE {_POINT} AND ({overlap} OR epoch_us(time) BETWEEN $4 AND $5)
                AND (kind <> 'gap' OR {overlap.replace(">=", ">")})
            ORDER BY events.time"""
        repairs = f"""SELECT repair_id, kind, CAST(local_time AS VARCHAR) AS time, value, override, author, reason
            FROM repairs
            WHERE {_POINT} AND kind <> 'revoke' AND ({overlap} OR epoch_us(time) BETWEEN $4 AND $5)
                AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke') ORDER BY sequence"""
        readings = self._readings(key, begin, end)
        span = [*key, min([begin, *readings]), max([end - 1, *readings])]
        return {
            "data_type": point["data_type"],
            "name": point["name"],
            "unit": point["unit"],
            "slots": self._cut(records(ExplainedSlot, self.connection, slots, key)),
            "events": self._cut(records(ExplainedEvent, self.connection, events, span)),
            "repairs": self._cut(records(ExplainedRepair, self.connection, repairs, span)),
            "readings": self._cut(list(readings.values())),
            "files": self._cut(_files(readings.values())),
        }

    def _cut(self, found: list[Item]) -> Excerpt[Item]:
        """A list's first and last entries, and how many it has."""
        head = (self.limit + 1) // 2
        items = found if len(found) <= self.limit else found[:head] + found[len(found) - (self.limit - head) :]
        return {"count": len(found), "items": items}

    def _readings(self, key: Key, begin: int, end: int) -> dict[int, ExplainedReading]:
        """By instant: the readings in a period, and out to the nearest usable one on each side."""
        first, last, kind, stamp = self.connection.execute(
            f"SELECT epoch_us(first_time), epoch_us(last_time), data_type, stamp FROM points WHERE {_POINT}", key
        ).fetchall()[0]
        margin = DAY
        while first is not None:
            query = f"""
                WITH aside AS (
                    SELECT time, time_end, 'set aside' AS status FROM fjd_verdicts
                    WHERE {_POINT} AND verdict_sets_aside(kind) AND verdict_event(kind) <> 'swap'
                    UNION ALL
                    SELECT time_begin, time_end, 'set aside' FROM fjd_screening
                    WHERE {_POINT} AND verdict_sets_aside(kind)
                    UNION ALL
                    SELECT time, time, 'set aside for delivery ' || replaced_by FROM fjd_overlaps
                    WHERE {_POINT} AND kind = 'replaced'
                    UNION ALL
                    SELECT time, coalesce(time_end - INTERVAL 1 MICROSECOND, time),
                        'replaced or set aside by repair ' || repair_id
                    FROM repairs WHERE {_POINT} AND (kind = 'set_aside' OR (kind = 'reading' AND override))
                        AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
                )
                SELECT epoch_us(receivetime) AS at, CAST(reading.local_time AS VARCHAR) AS time, data, name AS file,
                    line, delivery_id,
                    coalesce((SELECT min(status) FROM aside WHERE receivetime BETWEEN aside.time AND time_end),
                        CASE WHEN data_flag = {Flag.ESTIMATED} THEN 'estimated by the supplier'
                            ELSE 'used' END) AS status
                FROM (FROM original WHERE {_POINT}
                    AND {self._during("receivetime", begin - margin, end + margin)}) AS reading
                JOIN deliveries USING (delivery_id) ORDER BY receivetime"""
            found = {row.pop("at"): cast(ExplainedReading, row) for row in rows(self.connection, query, key)}
            usable = np.array([at for at, row in found.items() if "aside" not in row["status"]], np.int64)
            before, after = usable[usable <= begin], usable[usable >= end]
            if (len(before) or begin - margin <= first) and (len(after) or end + margin > last):
                low, high = before[-1] if len(before) else first, after[0] if len(after) else last
                if kind in INTERVALS:
                    low, high = (begin + 1, high) if stamp == "end" else (low, end - 1)
                return {at: row for at, row in found.items() if low <= at <= high}
            margin *= 8
        return {}

    def _reading(self, table: str, key: Key, time: int) -> Explanation:
        when = show(time, self.calendar.zone)
        found = []
        for source, status in ((table, "in force"), (f"{table}_superseded", "superseded")):
            query = f"""SELECT $4 AS time, data, name AS file, line, delivery_id, $5 AS status
                FROM (FROM {source} WHERE {_POINT} AND {self._during("receivetime", time, time + 1)})
                JOIN deliveries USING (delivery_id) ORDER BY issued_at DESC, line DESC"""
            found += records(ExplainedReading, self.connection, query, [*key, when, status])
        return {
            "table": table,
            "key": label(SEPARATOR.join(key)),
            "from": when,
            "data_value": found[0]["data"] if found else None,
            "readings": self._cut(found),
        }
