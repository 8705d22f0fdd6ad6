"""Writes what a mapping says about its points into registry/points.csv."""

import csv
import io
from typing import NamedTuple

import pyarrow as pa

from meterlake.config.mapping import Mapping
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.clock import SECOND
from meterlake.core.data_types import INTERVALS, LEVELS
from meterlake.core.errors import DeliveryError
from meterlake.formats import delimited
from meterlake.formats.layout import Layout
from meterlake.frames import keys as keyset
from meterlake.frames.keys import SEPARATOR
from meterlake.registry import folder, vocabulary
from meterlake.registry.encoding import encoding_of
from meterlake.registry.points import OPTIONAL, REQUIRED, PointRules, Rule
from meterlake.storage.stores.object_store import save

FILE = f"{folder.FOLDER}/points.csv"
HEADER = ["building", "meter", "funcid", "data_type", "name", "unit", "collect_cycle", "multiplier"]
INHERITED = (*HEADER[3:], "rollover", "max_rate", "stamp", "pulse")
"""What a point's new row takes over from the row that it comes from."""

Cell = str | float | None
Additions = dict[str, dict[str, Cell]]
"""For each point, the cells of its row."""


class Rereading(NamedTuple):
    """A delivery is read again. The registry may have been corrected since, so its old options change no point."""

    was_loaded: bool
    """If so, the registry overrules its old options. If not, a difference still keeps it out."""
    new_options: Mapping = Mapping()
    targets: frozenset[str] = frozenset()
    """The delivery's `target` in the ledger, a digest of the points that it filled. A zip file has its members'."""

    def states(self, column: str, value: Cell, from_rows: bool = False) -> bool:
        """Whether a cell of the registry comes from one of the new options."""
        new = self.new_options
        if from_rows:
            return not self.was_loaded or bool(new.unit_column if column == "unit" else new.multiplier)
        in_values = [part.strip() for spec in new.value for part in spec.rpartition("=")[2].split(":")[1:]]
        in_values += [part for stated in new.funcid_types.values() for part in stated]
        if column == "stamp" and new.pulse:
            return True
        if column == "data_type":
            return str(value).casefold() in map(str.casefold, (new.type, *in_values))
        return value == getattr(new, column) or (column == "unit" and value in in_values)


def _is_editable(rules: PointRules, key: str, timeline: list[Rule]) -> bool:
    """Whether one row of our file, changed or added, can say all about a point."""
    has_exact_row = rules.matching(key)[0] == tuple(key.split(SEPARATOR))
    return len(timeline) == 1 and (timeline[0].place.startswith(f"{FILE},") or not has_exact_row)


def wanted(
    rules: PointRules,
    layout: Layout,
    points: pa.Array,
    may_change: bool,
    again: Rereading | None = None,
    stated: Additions | None = None,
) -> Additions:
    """The rows to add or change. A saved source may only type new points; a command may also correct its own rows.

    `stated` has the units and multipliers that the file's rows give, and the registry lacks.
    """
    mapping, found = layout.mapping, {}
    for key in points.to_pylist():
        building, meter, funcid = key.split(SEPARATOR)
        series = layout.series_of(funcid)
        timeline = rules.timeline(rules.matching(key))
        data_type = series.type or (timeline[-1].data_type if timeline else "")
        stamp = "end" if layout.headers_are_ends and data_type in INTERVALS else mapping.stamp
        is_held = mapping.pulse and data_type in LEVELS
        stamp = "start" if is_held else stamp
        from_rows = (stated or {}).get(key, {})
        said: dict[str, Cell] = {
            "data_type": series.type,
            "unit": series.unit or layout.units.get(funcid),
            "stamp": stamp,
            "pulse": is_held,
            "collect_cycle": mapping.collect_cycle,
            "multiplier": None if isinstance(mapping.multiplier, str) else mapping.multiplier,
        }
        said = {name: value for name, value in said.items() if value} | from_rows
        point: dict[str, Cell] = {"building": building, "meter": meter, "funcid": funcid}
        if not timeline:
            if series.type:
                period: dict[str, Cell] = {"collect_cycle": layout.period_length // SECOND or None}
                found[key] = point | period | said | {"added_by": "mapping"}
            continue
        rule = timeline[-1]
        old = {name for name, value in said.items() if again and not again.states(name, value, name in from_rows)}
        is_overruled = again is not None and again.was_loaded
        if is_overruled:
            said = {name: value for name, value in said.items() if name not in old}
        if rule.stamp == "end" and not stamp and mapping.time and not is_overruled:
            cause = f"{keyset.label(key)} is stamped at the end of its intervals, and this mapping does not say so"
            raise DeliveryError(cause, rule.place, "Add --stamp end, or --stamp start to change the point.")
        held = {name: getattr(rule, name) for name in said} | ({"stamp": rule.stamp or "start"} if stamp else {})
        if said.get("multiplier") == 1 and "multiplier" in from_rows and not _is_editable(rules, key, timeline):
            del said["multiplier"]  # it agrees with the empty cell
        if not (differing := [name for name in said if said[name] != held[name] or name in from_rows]):
            continue
        has_exact_row = rules.matching(key)[0] == (building, meter, funcid)
        clashing = [name for name in differing if getattr(rule, name) not in (None, False, 1.0)]
        if (
            _is_editable(rules, key, timeline)
            and old.isdisjoint(differing)
            and (not clashing or (may_change and not rule.listed))
        ):
            inherited = {name: getattr(rule, name) for name in INHERITED}
            inherited["grid"] = rule.finest_grid
            found[key] = point | ({} if has_exact_row else inherited | {"added_by": "mapping"}) | said
        elif (
            clashing or "stamp" in differing or "multiplier" in differing or not from_rows.keys().isdisjoint(differing)
        ):
            name = (clashing or differing)[0]
            cause = f"The mapping gives {keyset.label(key)} the {name} {said[name]}, and the registry {held[name]}"
            raise DeliveryError(cause, rule.place, "Make them agree, then replay this delivery.")
    _ask_about_units(rules, found)
    return found


def _ask_about_units(rules: PointRules, rows: Additions) -> None:
    """A row that the registry would refuse is never written, since it would stop every later run."""
    for key, cells in rows.items():
        held = rules.timeline(rules.matching(key))
        unit = cells.get("unit") or (held[-1].unit if held else None)
        data_type = cells.get("data_type") or (held[-1].data_type if held else "")
        if question := units.question(str(unit or ""), str(data_type)):
            raise DeliveryError(question[0], f"the unit of {keyset.label(key)}", question[1])


def write(settings: Settings, additions: Additions) -> None:
    """Add or change rows, keeping the file's separator, its other rows and its own columns."""
    path = settings.folder / FILE
    encoding = encoding_of(path.read_bytes() if path.exists() else b"", settings.registry_encoding) or "utf-8-sig"
    text = path.read_text(encoding) if path.exists() else ""
    separator = delimited.find_separator(text)
    rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    header = next((row for row in rows if "funcid" in vocabulary.columns_of(row, REQUIRED)), None)
    if header is None:
        rows.append(header := list(HEADER))
    known = (*REQUIRED, *OPTIONAL)
    present = vocabulary.columns_of(header, known)
    needed = dict.fromkeys(name for cells in additions.values() for name, value in cells.items() if value)
    header += [name for name in needed if name not in present]
    column = {name: index for index, name in enumerate(vocabulary.columns_of(header, known))}
    held = {}
    for row in rows[rows.index(header) + 1 :]:
        row += [""] * (len(header) - len(row) if row else 0)
        held[SEPARATOR.join(row[column[name]].strip() for name in HEADER[:3] if row)] = row
    for key, cells in additions.items():
        if key not in held:
            rows.append(held.setdefault(key, [""] * len(header)))
        for name, value in cells.items():
            if value:
                # An exponent reads the same whichever decimal mark the file has.
                exact = isinstance(value, float) and separator != "," and "e" not in repr(value)
                held[key][column[name]] = f"{value}e0" if exact else str(value)
    output = io.StringIO()
    csv.writer(output, delimiter=separator, lineterminator="\n").writerows(rows)
    data = output.getvalue().encode(encoding)
    save(path, data.removeprefix(b"\xef\xbb\xbf") if output.getvalue().isascii() else data)
