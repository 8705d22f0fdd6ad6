"""Chooses what the offline file holds. Its size is bounded, so with many points it leaves some out, and says so."""

from meterlake.frames.keys import SEPARATOR
from meterlake.report import series
from meterlake.report.book import Book
from meterlake.report.period import Days
from meterlake.report.views import Views, search
from meterlake.storage.schema import Row

MOST_LISTED = 2000
"""Rows of a list on the portfolio's pages."""
MOST_LISTED_BELOW = 200
"""Rows of a list on any other page."""
MOST_SEARCHED = 20_000
MOST_PAGES = 3000
MOST_MONTHLY = 300
"""The pages that have monthly bars."""
MOST_SUBJECT_DAYS = 40_000
"""The subjects that have a page, times the days of the period."""
MOST_SLOTS = 1_500_000
"""The values of all curves."""

_BY_INTEREST = """
SELECT id, layer, building, sign, part FROM subject LEFT JOIN total USING (id)
ORDER BY
    CASE
        WHEN layer IN ('portfolio', 'buildings') THEN 0
        WHEN id IN (SELECT id FROM member WHERE list = 'totals') OR layer = 'building' THEN 1
        WHEN id IN (SELECT id FROM concern ORDER BY abs(at_stake) DESC, id LIMIT 50) THEN 2
        WHEN layer <> 'servicedata' THEN 3
        ELSE 4
    END,
    -- Each unit gets its turn, so that water is not crowded out by the larger numbers of electricity.
    row_number() OVER (PARTITION BY layer, unit ORDER BY abs(value) DESC, id), id
"""


def answers(book: Book, days: Days) -> Row:
    top, below = Views(book, days, MOST_LISTED), Views(book, days, MOST_LISTED_BELOW)
    top.period.compute("(SELECT id FROM subject)")
    ((subjects, with_figures),) = top.connection.execute(
        "SELECT count(*), count(*) FILTER (layer LIKE '%data') FROM subject"
    ).fetchall()
    most = min(max(MOST_SUBJECT_DAYS // len(days), 20), MOST_PAGES)
    chosen = top.connection.execute(f"{_BY_INTEREST} LIMIT {most}").fetchall()
    keys = {id: SEPARATOR.join(key) for id, *key in chosen}
    places = [id for id, layer, *_ in chosen if layer == "portfolio"]
    drawn = [id for id, layer, *_ in chosen if layer.endswith("data")]
    drawn = drawn[: max(MOST_SLOTS // len(series.slot_edges(book, days)), 4)]
    pages = top.subjects(places) | below.subjects([id for id in keys if id not in places])
    return {
        "frame": book.frame(days),
        "subject": {keys[id]: page for id, page in pages.items()},
        "curve": {keys[id]: curve for id, curve in series.curves(book, days, drawn).items()},
        "months": {keys[id]: months for id, months in top.months(list(keys)[:MOST_MONTHLY]).items()},
        "files": {keys[id]: files for id, files in series.files(book, days, list(keys)).items()},
        "bills": top.bills(),
        "log": top.log(),
        "search": search(book, "", MOST_SEARCHED),
        "left_out": {"pages": subjects - len(keys), "curves": with_figures - len(drawn)},
    }
