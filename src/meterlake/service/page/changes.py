"""The changes that the page can make. Each calls the same operation as its command.

A change is first rehearsed, which shows its effect and what it touches. Only a change that has been rehearsed is made.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from meterlake.config.mapping import Mapping
from meterlake.core import clock
from meterlake.core.errors import RegistryError, UsageError
from meterlake.core.json import Json
from meterlake.core.results import Result
from meterlake.core.wording import Phrase
from meterlake.ingest.arrivals.arrival import Arrival
from meterlake.ingest.arrivals.fetching import Fetching
from meterlake.ingest.records.ledger import Ledger
from meterlake.operations import closing as periods
from meterlake.operations import repairs
from meterlake.operations.workspace import Workspace
from meterlake.pipeline import state
from meterlake.pipeline.writer import Writer
from meterlake.query.reader import rows
from meterlake.registry import folder as registry
from meterlake.report.access import Access
from meterlake.service import action_log
from meterlake.service.database import ServiceDatabase
from meterlake.service.page import effects
from meterlake.service.page.viewing import ForbiddenError
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import save

REPLACED = ".replaced"
"""The project's folder that keeps each registry file which an upload has replaced."""
MOST_REPAIRS = 1000
Text = Annotated[str, Field(max_length=1000)]
Point = tuple[Text, Text, Text]


@dataclass(frozen=True)
class Actor:
    """Who acts, and on what."""

    workspace: Workspace
    client: str
    access: Access
    uploads: dict[str, Path]
    """The token's uploaded files, by their ids. Each has the name that its sender gave it."""
    usual_building: str = ""
    """The only building that the token sees, if there is just one."""

    def uploaded(self, upload: str) -> Path:
        if upload not in self.uploads or not self.uploads[upload].exists():
            raise UsageError(Phrase("upload_gone"))
        return self.uploads[upload]

    def need_buildings(self, buildings: list[str]) -> None:
        if foreign := [building for building in buildings if not self.access.sees_building(building)]:
            raise ForbiddenError(Phrase("other_building", foreign[0]))


def _settle(writer: Writer) -> None:
    with closing(Fetching(writer.lake.store, [])) as nothing:
        writer.run(nothing)


@contextmanager
def _rehearsal(workspace: Workspace) -> Iterator[tuple[Writer, Snapshot]]:
    """A writer that publishes nothing, and its starting point. What any run would change is not the change's effect."""
    with workspace.writing(publish=False) as writer:
        if not state.is_settled(writer.snapshot, writer.settings, writer.now):
            _settle(writer)
            writer.result = Result(writer.result.version, published=False)
        yield writer, writer.snapshot


class Change(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def make(self, writer: Writer, actor: Actor) -> None:
        raise NotImplementedError

    def rehearse(self, actor: Actor) -> Row:
        """The change's effect, with the `buildings` that it touches, and `is_ready` if it can be made."""
        with _rehearsal(actor.workspace) as (writer, before):
            self.make(writer, actor)
            made = writer.result.repairs
            touched = {one["building"] for one in made} | {one.get("new_building") or one["building"] for one in made}
            actor.need_buildings(sorted(touched))
            return effects.of_change(writer, before, actor.access) | {"is_ready": True, "buildings": sorted(touched)}

    def apply(self, actor: Actor) -> Result:
        with actor.workspace.writing() as writer:
            self.make(writer, actor)
            return writer.result

    def undo(self, result: Result) -> "Change | None":
        """The change that takes this one back, given what it did."""
        made = [record["repair_id"] for record in result.repairs if record["kind"] != "revoke"]
        return Revoke(action="revoke", repairs=made, reason="undone on the page") if made else None

    def about(self, actor: Actor, result: Result) -> Row:
        """What the record of actions keeps. Reasons stay in the lake alone, where `forget` finds them."""
        points = sorted({(record["building"], record["meter"], record["funcid"]) for record in result.repairs})
        kinds = sorted({record["kind"] for record in result.repairs})
        return {"points": points[:3], "count": len(points), "kinds": kinds}


class Correction(BaseModel):
    model_config = Change.model_config

    point: Point
    kind: Text
    time: Text
    until: Text | None = None
    value: float | None = None
    new_initial: float | None = None
    override: bool = False


class Repair(Change):
    action: Literal["repair"]
    repairs: list[Correction] = Field(min_length=1, max_length=MOST_REPAIRS)
    reason: Text

    def make(self, writer: Writer, actor: Actor) -> None:
        signed = partial(repairs.Repair, author=actor.client, reason=self.reason)
        repairs.apply(writer, [signed(**dict(one)) for one in self.repairs])


class Rename(Change):
    action: Literal["rename"]
    old: Point
    new: Point
    reason: Text

    def make(self, writer: Writer, actor: Actor) -> None:
        repairs.rename(writer, "/".join(self.old), "/".join(self.new), actor.client, self.reason)


class Revoke(Change):
    action: Literal["revoke"]
    repairs: list[Text] = Field(min_length=1, max_length=MOST_REPAIRS)
    reason: Text

    def make(self, writer: Writer, actor: Actor) -> None:
        repairs.revoke(writer, self.repairs, actor.client, self.reason)


class _OfFiles(Change):
    def about(self, actor: Actor, result: Result) -> Row:
        return {"files": list(dict.fromkeys(delivery.name for delivery in result.deliveries))[:3]}


class Withdraw(_OfFiles):
    action: Literal["withdraw"]
    delivery: Text

    def make(self, writer: Writer, actor: Actor) -> None:
        writer.withdraw(self.delivery, f"Withdrawn by {actor.client}.")

    def undo(self, result: Result) -> Change:
        return Replay(action="replay", delivery=self.delivery)


class Replay(_OfFiles):
    """Undoes a withdrawal. A file that had been refused is then refused again."""

    action: Literal["replay"]
    delivery: Text

    def make(self, writer: Writer, actor: Actor) -> None:
        with writer.transaction(bring_up_to_date=False) as transaction:
            was_accepted = Ledger(transaction).find(self.delivery).count_waived
        writer.replay(self.delivery, was_accepted, {})


class Load(_OfFiles):
    """Loads an `upload`, or reads a `delivery` of the archive again."""

    action: Literal["load"]
    upload: Text = ""
    delivery: Text = ""
    options: dict[str, Json] = Field(default={}, max_length=100)
    accept: bool = False

    def make(self, writer: Writer, actor: Actor) -> None:
        if self.delivery:
            writer.replay(self.delivery, self.accept, self.options)
            return
        path = actor.uploaded(self.upload)
        arrival = Arrival(
            f"client:{actor.client}",
            path.name,
            partial(shutil.copyfile, path),
            Mapping.given(self.options),
            shown=path.name,
        )
        with closing(Fetching(writer.lake.store, [arrival])) as files:
            writer.run(files)
        if self.accept and (refused := [one for one in writer.result.rejected if one.delivery_id]):
            writer.result.deliveries = []
            writer.replay(refused[0].delivery_id, True, {})

    def rehearse(self, actor: Actor) -> Row:
        """Where the file needs options and some have been found, it is rehearsed with those."""
        found = self._rehearse_as_given(actor)
        if (question := found["question"]) and question["offered"]:
            self.options = question["offered"]
            if actor.usual_building and not self.options.keys() & {"building", "building_column"}:
                self.options["building"] = actor.usual_building
            found = self._rehearse_as_given(actor) | {"offer": question}
        return found | {"options": self.options}

    def _rehearse_as_given(self, actor: Actor) -> Row:
        with _rehearsal(actor.workspace) as (writer, before):
            self.make(writer, actor)
            result = writer.result
            files = [one for one in result.deliveries if one.status != "withdrawn"]
            found: Row = {
                "files": list(map(effects.delivery_facts, files)),
                "question": next(map(vars, result.questions), None),
            }
            loaded = [delivery for delivery in files if delivery.is_loaded]
            if not all(map(effects.is_of_readings, loaded)):
                raise UsageError(Phrase("not_readings"))
            if result.rejected or not loaded:
                return found
            found |= effects.of_files(writer, before)
            actor.need_buildings(found["buildings"])
            return found | effects.of_change(writer, before, actor.access) | {"is_ready": True}

    def undo(self, result: Result) -> Change | None:
        loaded = [delivery for delivery in result.deliveries if delivery.is_loaded]
        return Withdraw(action="withdraw", delivery=loaded[0].delivery_id) if loaded else None


class Registry(Change):
    """Puts uploaded tables into the registry, each in place of the file of its name."""

    action: Literal["registry"]
    uploads: list[Text] = Field(min_length=1, max_length=20)

    def _files(self, actor: Actor) -> list[Path]:
        files = list(map(actor.uploaded, self.uploads))
        if stranger := next(
            (file for file in files if not registry.is_table(file) and file.suffix.lower() not in registry.WORKBOOKS),
            None,
        ):
            raise UsageError(Phrase("not_registry", stranger.name))
        return files

    def rehearse(self, actor: Actor) -> Row:
        files = self._files(actor)
        with _rehearsal(actor.workspace) as (writer, before), TemporaryDirectory() as folder:
            writer.settings = registry.with_own_registry(writer.settings, Path(folder) / "project")
            places = [writer.settings.folder / registry.FOLDER / file.name for file in files]
            listed = [{"name": place.name, "replaces": place.exists()} for place in places]
            for file, place in zip(files, places, strict=True):
                shutil.copyfile(file, place)
            _settle(writer)
            # Formulas cannot name a point before it is listed or heard, and are taken in once it is.
            has_readings = bool(before.tables[tables.POINT_ACTIVITY.name].rows)
            if has_readings and (wrong := [one for one in writer.result.problems if isinstance(one, RegistryError)]):
                raise UsageError(Phrase("registry_refused"), "", str(wrong[0]))
            writer.result.notes += registry.unread(writer.settings.folder, writer.snapshot.state.registry_files)
            return effects.of_change(writer, before, actor.access) | {"is_ready": True, "tables": listed}

    def apply(self, actor: Actor) -> Result:
        project, files = actor.workspace.folder, self._files(actor)
        with actor.workspace.writing() as writer:
            kept = project / REPLACED / f"{clock.to_datetime(clock.current()):%Y%m%dT%H%M%S.%f}"
            for file in files:
                if (place := project / registry.FOLDER / file.name).exists():
                    save(kept / file.name, place.read_bytes())
                save(place, file.read_bytes())
            _settle(writer)
            return writer.result

    def about(self, actor: Actor, result: Result) -> Row:
        return {"files": [file.name for file in self._files(actor)]}


class Close(Change):
    """Its rehearsal is the review of the period."""

    action: Literal["close"]
    period: Text
    confirm: dict[Text, Text] = {}

    def _close(self, actor: Actor, is_preview: bool) -> Result:
        return periods.close(
            actor.workspace, periods.Request(self.period, actor.client, is_preview, confirmed=self.confirm)
        )

    def rehearse(self, actor: Actor) -> Row:
        result, sees = self._close(actor, is_preview=True), actor.access.sees_building
        shown = ("building", "tenant_sign", "amount", "change")
        statements = [{name: one[name] for name in shown} for one in result.statements if sees(one["building"])]  # type: ignore[literal-required]
        items = [dict(item) for item in result.items if sees(item["building"])]
        stopping = {
            "/".join((item["building"], item["tenant_sign"], item["item"]))
            for item in result.items
            if item["obstacles"]
        }
        obstacles = (obstacle for item in result.items for obstacle in item["obstacles"])
        labels = [fact for obstacle in obstacles if isinstance(obstacle, Phrase) for fact in obstacle.facts]
        with actor.workspace.connect() as connection:
            points = [point for point in rows(connection, _NAMED_POINTS, [labels]) if sees(point["building"])]
        notes = [note for note in result.notes if isinstance(note, Phrase)] * actor.access.is_whole
        found = {"statements": statements, "items": items, "points": points, "notes": notes, "digest": repr(statements)}
        return found | {"is_ready": actor.access.is_whole and stopping <= self.confirm.keys()}

    def apply(self, actor: Actor) -> Result:
        return self._close(actor, is_preview=False)

    def undo(self, result: Result) -> None:
        """A closed period stays closed."""

    def about(self, actor: Actor, result: Result) -> Row:
        return {"period": self.period}


_NAMED_POINTS = """
SELECT 'servicedata' AS layer, building, meter AS sign, funcid AS part, name FROM points
WHERE list_contains(?::VARCHAR[], concat_ws('/', building, meter, funcid))"""
Asked = Annotated[Load | Repair | Rename | Revoke | Withdraw | Replay | Registry | Close, Field(discriminator="action")]


def rehearse(change: Change, actor: Actor) -> tuple[Change, Row]:
    """The change as it would be made, and its effect."""
    version = actor.workspace.snapshot().version
    effect = change.rehearse(actor)
    return change, effect | {"version": version}


def rehearse_undo(change: Change, actor: Actor, number: int, buildings: list[str] | None) -> tuple[Change, Row]:
    """The same for the change that takes back the recorded action of this number, which touched these buildings."""
    change, effect = rehearse(change, actor)
    return change, effect | {"undoes": number, "buildings": buildings}


def apply(change: Change, actor: Actor, shown: Row) -> Row:
    """Make a change whose effect has been `shown`, and record it.

    If the lake has moved on since, the change is rehearsed again, and must have the same effect on bills.
    """
    if actor.workspace.snapshot().version != shown["version"]:
        effect = change.rehearse(actor)
        if not effect.get("is_ready") or effect["digest"] != shown["digest"]:
            raise UsageError(Phrase("effect_changed"))
    database = ServiceDatabase(actor.workspace.settings)
    result = change.apply(actor)
    undo = None if "undoes" in shown else change.undo(result)
    action = "undo" if "undoes" in shown else change.model_dump()["action"]
    number = action_log.write(
        database, actor.client, action, change.about(actor, result), shown, undo.model_dump() if undo else None
    )
    database.engine.dispose()
    return {"number": number, "can_undo": bool(undo)}
