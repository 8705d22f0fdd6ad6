"""Merges a meter or point that was loaded under a wrong id into the right one, by reading its deliveries again."""

import getpass
import re
from collections import defaultdict
from collections.abc import Collection

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.commands import offer
from meterlake.core.errors import UsageError, suggest
from meterlake.core.results import RepairRecord
from meterlake.fjd.points import in_force
from meterlake.formats import limits
from meterlake.formats.header import narrow
from meterlake.frames.changes import Changes
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.ingest.batch import Batch
from meterlake.ingest.merging import renames, retyping
from meterlake.ingest.merging.renames import Renames, funcid_of, label, meter_of
from meterlake.models.session import Session
from meterlake.pipeline.writer import Writer
from meterlake.registry.additions import INHERITED, Additions
from meterlake.registry.points import PointRules, Rule
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction


def _refuse(cause: str, remedy: str) -> UsageError:
    return UsageError(cause, "", f"{remedy} Nothing was changed.")


def _loaded_points(transaction: Transaction) -> list[str]:
    return transaction.files(tables.POINT_ACTIVITY).read(None, []).compact().keys.to_pylist()


def _points_of(subjects: Collection[str], points: list[str]) -> list[str]:
    """Those of the points that are among the subjects, or belong to a meter that is."""
    return [key for key in points if key in subjects or meter_of(key) in subjects]


def _by_label(points: list[str]) -> dict[str, str]:
    return {label(key): key for key in (*map(meter_of, points), *points)}


def _find_old(text: str, points: list[str], standing: Renames) -> str:
    known = _by_label(points)
    old = known.get(text) or _by_label(list(standing.targets)).get(text)
    if old and standing.resolve(old) != old:
        remedy = "Rename that instead, or take the rename back with: meterlake repair --revoke REPAIR_ID."
        raise _refuse(f"{text} is already renamed to {label(standing.resolve(old))}", remedy)
    if text not in known:
        hint = suggest(text, list(known)[:50_000])
        raise _refuse(f"{text} has no readings", f"{hint}Write a meter as LN/M1, and a point as LN/M1/PAP.")
    return known[text]


def _parse_new(text: str, old: str, points: list[str]) -> str:
    """An id that has a slash of its own is understood only if the lake has it already."""
    is_point = bool(funcid_of(old))
    known = _by_label(points).get(text)
    if known and bool(funcid_of(known)) == is_point:
        return known
    parts = [part.strip() for part in text.split("/")]
    if len(parts) != (3 if is_point else 2) or any(re.search(r"^\*?$|[\x00-\x1f]", part) for part in parts):
        what, form = ("point", "BUILDING/METER/FUNCID") if is_point else ("meter", "BUILDING/METER")
        raise _refuse(f'"{text}" is not the id of a {what}, as {label(old)} is', f"Write it as {form}.")
    if cause := limits.long_id("The id", max(parts, key=len)):
        raise _refuse(cause, "Choose a shorter one.")
    return SEPARATOR.join(parts if is_point else [*parts, ""])


def _refuse_repaired(transaction: Transaction, points: list[str]) -> None:
    """A repair names its point, so it would silently cease to apply to readings that move."""
    standing = in_force(transaction.files(tables.REPAIRS).read(Selection.whole(points)))
    if ids := standing.take(~among(standing.columns["kind"], renames.KIND))["repair_id"].tolist():
        remedy = (
            f"Take them back with: {offer('repair', '--revoke', *ids, '--reason', 'REASON')}. "
            "Then rename, and make those that are still needed under the new id."
        )
        raise _refuse("Repairs are in force under the old id", remedy)


def record(transaction: Transaction, old_id: str, new_id: str, author: str, reason: str, now: int) -> RepairRecord:
    """Check a rename, and make its row of `repairs`."""
    if not reason.strip():
        raise _refuse("A rename needs a reason", "Give --reason.")
    points = _loaded_points(transaction)
    old = _find_old(narrow(old_id.strip()), points, renames.load(transaction))
    new = _parse_new(narrow(new_id.strip()), old, points)
    if new == old:
        raise _refuse(f"{label(old)} is both the old id and the new one", "Give the wrong id, then the right one.")
    _refuse_repaired(transaction, _points_of({old}, points))
    building, meter, funcid = old.split(SEPARATOR)
    new_building, new_meter, new_funcid = new.split(SEPARATOR)
    return RepairRecord(
        kind=renames.KIND,
        building=building,
        meter=meter,
        funcid=funcid,
        new_building=new_building,
        new_meter=new_meter,
        new_funcid=new_funcid,
        time=now,
        time_end=None,
        author=author or getpass.getuser(),
        reason=reason,
    )


def _has_own_row(rules: PointRules, key: str) -> bool:
    return any(meter for _, meter, _ in rules.matching(key))


def _meaning(timeline: list[Rule]) -> list[tuple[object, ...]]:
    """The settings that decide which figures a point's readings give."""
    return [(rule.time_begin, rule.data_type, rule.unit, rule.multiplier, rule.stamp, rule.pulse) for rule in timeline]


def _carry_settings(rules: PointRules, moves: dict[str, str], loaded: set[str], notes: list[str]) -> Additions:
    """Registry rows for the new ids that the lake does not know yet. A known one keeps its own settings."""
    found: Additions = {}
    for old, new in moves.items():
        before, after = (rules.timeline(rules.matching(key)) for key in (old, new))
        has_own_row = _has_own_row(rules, old)
        if has_own_row:
            notes.append(f"registry/points still has a row for {label(old)}. Remove it.")
        if not before or _meaning(before) == _meaning(after):
            continue
        if after and (new in loaded or _has_own_row(rules, new) or not has_own_row):
            notes.append(
                f"The readings of {label(old)} now take the registry's settings for {label(new)}, which differ."
            )
            continue
        if (before[0].time_begin, before[0].time_end) != (NEVER, FOREVER):
            cause = f"The registry has dated rows for {label(old)}, and none for {label(new)}"
            raise _refuse(cause, "Copy them to the new id first.")
        found[new] = dict(zip(("building", "meter", "funcid"), new.split(SEPARATOR), strict=True))
        found[new] |= {name: getattr(before[0], name) for name in INHERITED} | {"added_by": "mapping"}
        notes.append(f"{label(new)} gets a row in the registry, with the settings of {label(old)}.")
    return found


def _conflicts(transaction: Transaction, points: Selection) -> int:
    rows = transaction.files(tables.SUPERSEDED[tables.ORIGINAL.name]).read(points, ["data", "data_in_force"])
    return int((rows["data"] != rows["data_in_force"]).sum())


def move_readings(writer: Writer, transaction: Transaction, before: Renames, cause: str) -> Changes:
    """Bring the readings in line with the transaction's renames. They were loaded under those of `before`."""
    after, rules, notes = renames.load(transaction), writer.rules(transaction), writer.result.notes
    after.destinations(after.targets)  # refuses a circle, also one that no loaded point is on
    edited = {old for old, _ in before.targets.items() ^ after.targets.items()}
    loaded = _loaded_points(transaction)
    points = _points_of(before.destinations(edited), loaded)
    moves = {old: new for old in points if (new := after.resolve(old)) != old}
    additions = _carry_settings(rules, moves, set(loaded), notes)
    merged = Selection.whole([*moves, *moves.values()])
    conflicts = _conflicts(transaction, merged)

    batch = Batch(transaction, rules)
    for delivery in retyping.holding(transaction, rules, Selection.whole(points)):
        writer.read_again(batch, delivery)
    batch.additions |= additions
    batch.cause = cause
    changes = writer.finish(batch).changes
    transaction.state.point_count = None  # so that swaps are read again, also if no reading has moved

    if (added := _conflicts(transaction, merged) - conflicts) > 0:
        notes.append(
            f"At {added:,} instant(s) the two ids have different values, and the usual precedence chose one; see "
            "`original_superseded`. If they are two meters after all, revoke the rename."
        )
    return changes


def _formulas_by_point(store: ObjectStore, snapshot: Snapshot, meters: list[str]) -> dict[str, set[str]]:
    """For each point of these meters, the formulas that read it."""
    query = """SELECT source_building, source_sign, source_part, layer, building, sign, part FROM formula_terms
        WHERE source IN ('servicedata', 'dial') AND source_sign IN (SELECT unnest(?::VARCHAR[]))"""
    found = defaultdict(set)
    with Session(store, snapshot) as session:
        session.bind(["formula_terms"])
        for row in session.connection.execute(query, [meters]).fetchall():
            found[SEPARATOR.join(row[:3])].add(SEPARATOR.join(row[3:]))
    return found


def lost_members(transaction: Transaction) -> list[str]:
    """After the build, a note for each members filter that chose a point by its old id and does not by its new one."""
    standing = renames.load(transaction)
    meters = sorted({key.split(SEPARATOR)[1] for pair in standing.targets.items() for key in pair})
    before, after = (
        _formulas_by_point(transaction.store, one, meters) for one in (transaction.base, transaction.snapshot())
    )
    return [
        f"{label(formula)} no longer counts {label(old)}, since its members filter does not choose {label(new)}."
        for old, formulas in before.items()
        if (new := standing.resolve(old)) != old
        for formula in sorted(formulas - after[old] - after[new])
    ]
