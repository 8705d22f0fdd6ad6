"""What compiling needs to know of the points that the registry may name. A large lake has far more than those."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from meterlake.accounting import syntax
from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import HINT_CANDIDATES, PointFacts, Subject
from meterlake.accounting.syntax import FormulaError
from meterlake.config.settings import Settings
from meterlake.formats.header import narrow
from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.merging import renames
from meterlake.models.session import Session
from meterlake.registry import folder
from meterlake.registry.points import carrier_in
from meterlake.storage import shards
from meterlake.storage.transaction import Transaction

_FACTS = """
    SELECT building, meter, funcid, data_type, setting.fjd_unit, setting.data_unit, name, constant, setting.extra
    FROM points LEFT JOIN (
        SELECT building, meter, funcid, min(fjd_unit) AS fjd_unit, min(data_unit) AS data_unit,
            arg_max(extra, coalesce(time_begin, '-infinity')) AS extra,
            CASE WHEN min(multiplier) = max(multiplier) THEN min(multiplier) END AS constant
        FROM point_settings GROUP BY ALL
    ) AS setting USING (building, meter, funcid)
    QUALIFY row_number() OVER (ORDER BY building, meter, funcid) <= $others
        OR meter IN (SELECT unnest($meters::VARCHAR[]))
        OR funcid IN (SELECT unnest($alone::VARCHAR[])) OR name IN (SELECT unnest($names::VARCHAR[]))
    ORDER BY ALL"""


class _Words(NamedTuple):
    meters: set[str]
    """Every word that could be a meter's id."""
    alone: set[str]
    """The names of one word, which could also be a funcid or a point's name."""


def _meters_in(name: str) -> Iterator[str]:
    """The ids that a name such as servicedata_METER_FUNCID could hold, since an id may itself have an underscore.

    >>> list(_meters_in("meterdata_a_b_c"))
    ['a', 'a_b']
    """
    rest = name.partition("_")[2]
    return (rest[:at] for at, letter in enumerate(rest) if letter == "_")


def _words(transaction: Transaction, rows: Iterable[Definition]) -> _Words:
    words = _Words(set(), set())
    for text in {text for row in rows for text in (row.formula, row.share_by) if text}:
        with suppress(FormulaError):  # The compiler reports it.
            parsed = syntax.parse(text, needs_name=False)
            words.meters.update(number.partition(".")[0] for number in parsed.numbers)
            for name in (tuple(map(narrow, name)) for name in parsed.names):
                words.meters.update(name, _meters_in(name[0]))
                words.alone.update(name if len(name) == 1 else ())
    words.meters.update(key.split(SEPARATOR)[1] for pair in renames.load(transaction).targets.items() for key in pair)
    return words


def _on_shard(words: _Words, shard: Transaction, others: int) -> list[tuple[Subject, PointFacts]]:
    with Session(shard.store, shard.snapshot()) as session:
        session.bind(["points"])
        names = session.connection.sql("SELECT DISTINCT name FROM point_settings WHERE name IS NOT NULL").fetchall()
        named = [name for (name,) in names if narrow(name) in words.alone]
        given = {"others": others, "meters": list(words.meters), "alone": list(words.alone), "names": named}
        rows = session.connection.execute(_FACTS, given).fetchall()
    carriers = {extra: carrier_in(extra) for extra in {row[-1] for row in rows}}
    return [
        (Subject("servicedata", building, meter, funcid), PointFacts(kind, sent, unit, name, constant, carriers[extra]))
        for building, meter, funcid, kind, sent, unit, name, constant, extra in rows
    ]


def load(settings: Settings, transaction: Transaction, rows: list[Definition]) -> dict[Subject, PointFacts]:
    """Of the points that these rows or a rename may name, and of some others to suggest for a misspelt name.

    An object model or a utility's bill may name any point, so with those all are loaded.
    """
    words, count = _words(transaction, rows), shards.count(transaction)
    has_objects = any(path.suffix.lower() == ".json" for path in folder.files(settings.folder))
    if has_objects or folder.mentions(settings.folder, "bills"):
        others = sys.maxsize
    elif words.meters:
        others = HINT_CANDIDATES // count
    else:
        return {}
    found = shards.run(transaction, partial(_on_shard, words), dict.fromkeys(range(count), others), "Looking up names")
    return {point: facts for own in found for point, facts in own}
