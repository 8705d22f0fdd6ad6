"""Remembers the layouts that have been loaded, so that the next file of one needs no options.

The ledger is the memory: each mapped delivery has its mapping, and in `layout` a digest of its header and what named
its meter. So a withdrawn load is forgotten, and a restored lake remembers.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError, MeterlakeError
from meterlake.formats.header import fold
from meterlake.formats.layout import Layout, meter_from_name
from meterlake.formats.sheet import Line, Sheet
from meterlake.frames import keys as keyset
from meterlake.frames.rows import Rows
from meterlake.ingest.arrivals import file_names
from meterlake.ingest.files.asking import QuestionError
from meterlake.ingest.records.ledger import Ledger, MappedLoad

_HEADER_LINES = 4
"""A header and the lines of units below it."""
_IN_TITLE = "title"
_SHORT_ID = 3
"""A meter id of at most this many characters may appear in a title by chance."""
_FEWEST_SHARED = 3
"""The fewest shared instants with different values that show a file to be of another meter."""


class Recalled(NamedTuple):
    mapping: Mapping
    origin: MappedLoad


class RecalledError(MeterlakeError):
    """Ends the reading of a file that came with no mapping, so that it is read again with one that was remembered."""

    def __init__(self, recalled: Recalled) -> None:
        super().__init__("It has a known layout", "", "")
        self.recalled = recalled


def _digest(lines: Sequence[Line], is_header: bool) -> str:
    """Return a digest of the header `lines`, or without `is_header` of a first row with its numbers masked."""
    texts = ["\x1f".join(map(fold, cells)).rstrip("\x1f") for _, cells in lines]
    shapes = texts if is_header else [re.sub(r"\d[\d.,e]*", "0", text) for text in texts]
    return hashlib.sha256(json.dumps([is_header, shapes]).encode()).hexdigest()[:16]


def names_one_meter(mapping: Mapping) -> bool:
    """Whether `mapping` reads the whole file as one meter's, because no column or header names the meter."""
    return bool(mapping.time) and not mapping.meter and mapping.wide != "meters"


def _owner(mapping: Mapping, name: str, above: Sequence[Line], sheets: Sequence[Sheet]) -> str:
    """Return what ties a file to the meter of `mapping`: `title` if the lines `above` have its id, or else its name.

    The name is taken without its dates. The result is empty if the rows name their own meters.
    """
    if not names_one_meter(mapping):
        return ""
    stated = re.compile(rf"(?<![^\W_]){re.escape(mapping.meter_id)}(?![^\W_])")
    if len(mapping.meter_id) > _SHORT_ID and any(stated.search(cell) for _, cells in above for cell in cells):
        return _IN_TITLE
    return f"name {meter_from_name(file_names.undated(name, sheets))}"


def described(sheet: Sheet, layout: Layout, name: str, sheets: Sequence[Sheet]) -> str:
    """Return the ledger's `layout` for `sheet`: a digest of its header, then what ties the file to its meter."""
    above = [line for line in sheet.head if line[0] < layout.first_line]
    names = _digest([(0, layout.names)], True)
    at = next((at for at, line in enumerate(above) if _digest([line], True) == names), None)
    lines = sheet.head[len(above) :][:1] if at is None else above[at:][:_HEADER_LINES]
    digest = _digest(lines, is_header=at is not None)
    return f"{digest} {_owner(layout.mapping, name, above, sheets)}".strip()


def _headers(sheets: Sequence[Sheet]) -> Iterator[tuple[str, Sequence[Line]]]:
    """The digest of each run of lines that could be a header or a first row, with the lines up to there."""
    for sheet in sheets:
        for at, line in enumerate(sheet.head):
            yield _digest([line], False), sheet.head[:at]
            for end in range(at + 1, at + 1 + _HEADER_LINES):
                yield _digest(sheet.head[at:end], True), sheet.head[:end]


def recall(ledger: Ledger, name: str, given: Mapping, open_as: Callable[[Mapping], Sequence[Sheet]]) -> Recalled | None:
    """Return the mapping of the newest load that has the layout of the file `name`, or None if there is none.

    `given` are the user's options, and `open_as` opens the file with a mapping. Raises QuestionError if the file may be
    another meter's, or if the earlier file was loaded in several parts.
    """
    opened: dict[object, tuple[Sequence[Sheet], dict[str, Sequence[Line]]]] = {}
    fitting, of_another_name = [], []
    for load in ledger.mapped_loads():
        known = Mapping.given(json.loads(load.mapping))
        if given.sheet not in ("", known.sheet) or given.where not in ((), known.where):
            continue  # Another part of the file is asked for.
        mapping = known.amended(given.settings())
        way = mapping.format, mapping.encoding, mapping.separator, mapping.replace, mapping.sheet, mapping.skip_rows
        if way not in opened:
            opened[way] = (), {}
            with suppress(DeliveryError):
                opened[way] = (sheets := open_as(mapping)), dict(reversed(list(_headers(sheets))))
        (sheets, headers), (digest, _, owner) = opened[way], load.layout.partition(" ")
        if digest not in headers:
            continue
        if given.meter_id or given.meter or owner == _owner(known, name, headers[digest], sheets):
            fitting.append(Recalled(mapping, load))
        elif owner != _IN_TITLE:  # Otherwise its title names another meter, and the advice finds that.
            of_another_name.append(Recalled(replace(known, meter_id=known.meter_id or owner.partition(" ")[2]), load))
    if not fitting and of_another_name:
        mapping, origin = of_another_name[0]
        raise QuestionError(
            f"It has the layout of {origin.name}, but another name",
            "",
            f"Which meter is it of? Add {Mapping(meter_id=mapping.meter_id).to_flags()} if it is the same one, "
            "and else --meter-id with an id of its own. It is then read as that file was.",
        )
    if parts := [one for one in fitting[1:] if one.origin.sha256 == fitting[0].origin.sha256]:
        ways = "\n".join(f"  {one.mapping.to_flags()}" for one in (fitting[0], *parts))
        cause = f"It has the layout of {fitting[0].origin.name}, which was loaded in {len(parts) + 1} parts"
        raise QuestionError(cause, "", f"Load it once with each of these:\n{ways}")
    return fitting[0] if fitting else None


def check_same_meter(rows: Rows, earlier: Rows) -> None:
    """Raise QuestionError if `rows`, whose meter was inferred, mostly contradict that meter's `earlier` readings."""
    both = Rows.merge(part.assign(is_new=np.full(len(part), part is rows)) for part in (earlier, rows))
    shared = np.flatnonzero(both.repeats()[1:] & both["is_new"][1:] & ~both["is_new"][:-1])
    differing = shared[~np.isclose(both["data"][shared], both["data"][shared + 1])]
    if len(differing) >= _FEWEST_SHARED and 2 * len(differing) > len(shared):
        point = keyset.label(both.keys[int(both.code[differing[0]])].as_py())
        raise QuestionError(
            f"It seems to be of {point}, but has other values at {len(differing):,} of the {len(shared):,} times that "
            "are already loaded",
            "",
            "Whose readings are they? Name another meter or building with --meter-id or --building. "
            "If they are corrections, name the same one.",
        )
