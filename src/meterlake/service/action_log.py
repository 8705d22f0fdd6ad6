"""The record of what has been done on the page: by which client, when, and what would undo it."""

from meterlake.core import clock
from meterlake.query.reader import rows
from meterlake.report.access import Access
from meterlake.report.book import Book
from meterlake.service.database import ACTIONS, ServiceDatabase
from meterlake.storage.schema import Row

MOST_READ = 2000
MOST_SHOWN = 100
_POINTS = """
SELECT layer, building, sign, part, name FROM subject
WHERE layer = 'servicedata' AND list_contains(?::VARCHAR[][], [building, sign, part])"""


def write(database: ServiceDatabase, client: str, action: str, about: Row, effect: Row, undo: Row | None) -> int:
    """Returns the action's number. `effect` is that of its rehearsal, which may say that it `undoes` another."""
    row = {"client_id": client, "acted_at": clock.current(), "action": action, "about": about, "undo": undo}
    with database.engine.begin() as connection:
        if "undoes" in effect:
            connection.execute(
                ACTIONS.update().where(ACTIONS.c.number == effect["undoes"]).values(undo=None, is_undone=True)
            )
        insert = ACTIONS.insert().values(**row, buildings=effect.get("buildings") or None, is_undone=False)
        return connection.execute(insert.returning(ACTIONS.c.number)).scalar_one()


def read(database: ServiceDatabase, access: Access, number: int | None = None) -> list[Row]:
    """The newest actions, or one. An action without buildings concerns the whole lake."""
    query = ACTIONS.select().order_by(ACTIONS.c.number.desc()).limit(MOST_READ)
    found = database.run(query if number is None else query.where(ACTIONS.c.number == number))
    seen = [
        one
        for one in found
        if access.is_whole or (one["buildings"] and all(map(access.sees_building, one["buildings"])))
    ]
    return seen[:MOST_SHOWN]


def shown(action: Row, book: Book) -> Row:
    """An action as the page lists it."""
    about = action["about"]
    points = rows(book.connection, _POINTS, [about["points"]]) if about.get("points") else []
    facts = {name: action[name] for name in ("number", "client_id", "action", "is_undone")}
    return (
        about
        | facts
        | {
            "points": points,
            "time": clock.show(action["acted_at"], book.calendar.zone),
            "can_undo": bool(action["undo"]),
        }
    )
