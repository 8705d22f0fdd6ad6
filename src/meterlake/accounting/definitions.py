"""What the registry says about objects and energy nodes, before any name in it is looked up."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from meterlake.accounting.names import Subject
from meterlake.accounting.records import ObjectPointRecord
from meterlake.accounting.syntax import FormulaError
from meterlake.config.mapping import DEFAULT_BUILDING
from meterlake.config.settings import Settings
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.errors import RegistryError
from meterlake.core.json import Json
from meterlake.registry import folder, platform_tasks
from meterlake.registry.points import positive, refuse_overlaps, validity
from meterlake.registry.sheets import Page, pages

DEFAULT_FUNCID = "usage"
DEFAULT_MODEL = "energy"
BY_AREA = "area"
PLACEHOLDER = re.compile(r"[{｛]\s*([^{}｛｝]+?)\s*[}｝]")
_COMMON_COLUMNS = (
    "building",
    "formula",
    "members",
    "name",
    "unit",
    "time_begin",
    "time_end",
    "need_all_var_data",
    "floor_area",
    "tariff",
    "carrier",
)
_TENANT_COLUMNS = ("item", "ratio", "share_by", "total_area", "prepaid", "by_readings")
_MAX_WRAPPING = 8
"""How deep in a JSON document objects are looked for."""
_STATIC = {"id", "classCode", "projectId", "objType", "name", "localId", "localName", "createApp", "updateApp", "bimId"}


@dataclass(frozen=True, slots=True)
class Definition:
    """One row: a subject's formula for a stretch of time."""

    subject: Subject
    place: str
    time_begin: int = NEVER
    time_end: int = FOREVER
    formula: str = ""
    members: str = ""
    name: str | None = None
    unit: str | None = None
    need_all: bool = False
    floor_area: float | None = None
    parent: str = ""
    ratio: float | None = None
    share_by: str = ""
    tariff: str = ""
    carrier: str = ""
    total_area: float | None = None
    prepaid: bool | None = None
    """None leaves it to the types of the item's points."""
    by_readings: bool = False
    max_loss: float | None = None
    each: tuple[str, ...] = ()
    """The columns of `points` that the row has in braces. It stands for one row for each of their values."""
    values: tuple[str, ...] = ()
    """Those values, once it has been made into such a row."""

    @property
    def shares_by_area(self) -> bool:
        return self.share_by.lower() == BY_AREA

    @property
    def shares_by_meter(self) -> bool:
        return bool(self.share_by) and not self.shares_by_area

    def error(self, cause: str, remedy: str) -> RegistryError:
        return RegistryError(cause, self.place, remedy)


@contextmanager
def errors_at(row: Definition) -> Iterator[None]:
    """Give a formula's error the file and line of its row."""
    try:
        yield
    except FormulaError as error:
        raise row.error(error.cause, error.remedy) from error


def _rows(page: Page, layer: str, signs: list[str], parts: list[str]) -> Iterator[Definition]:
    page.refuse_unread_dates()
    buildings = (building or DEFAULT_BUILDING for building in page.ids("building"))
    return map(
        Definition,
        (Subject(layer, *names) for names in zip(buildings, signs, parts, strict=True)),
        map(page.place, range(len(page))),
        *validity(page),
        page.text("formula"),
        page.text("members"),
        page.parsed("name", str),
        page.parsed("unit", str),
        page.flags("need_all_var_data"),
        positive(page, "floor_area"),
        page.ids("parent"),
        page.numbers("ratio"),
        page.text("share_by"),
        page.text("tariff"),
        page.text("carrier"),
        positive(page, "total_area"),
        (flag if text else None for flag, text in zip(page.flags("prepaid"), page.text("prepaid"), strict=True)),
        page.flags("by_readings"),
        positive(page, "max_loss"),
    )


def _has_odd_brace(text: str) -> bool:
    return bool(set(PLACEHOLDER.sub("", text)) & set("{}｛｝"))


def _with_placeholders(row: Definition) -> Definition:
    """Braces are ordinary characters in a row that has a formula."""
    if row.formula:
        return row
    if row.members and (odd := next((one for one in (*row.subject[1:], row.parent) if _has_odd_brace(one)), None)):
        raise row.error(f'"{odd}" has a brace that belongs to no column', "Write one pair, as in {area}.")
    if not any(map(PLACEHOLDER.search, row.subject[1:])):
        return row
    texts = (*row.subject[1:], row.parent, row.name or "")
    return replace(row, each=tuple(sorted({name.lower() for text in texts for name in PLACEHOLDER.findall(text)})))


def _of_platform(output: platform_tasks.Output) -> Definition:
    """A meter that the platform computes from others is an object here, which formulas then find under its id."""
    layer, *names = output.figure
    subject = Subject(layer.replace("servicedata", "objectdata"), *names)
    formula = platform_tasks.in_our_names(output)
    return Definition(subject, output.place, output.time_begin, output.time_end, formula, need_all=output.need_all)


def load(settings: Settings) -> list[Definition]:
    rows: list[Definition] = []
    for page in pages(settings, "objects", ("object_sign",), ("funcid", "ratio", *_COMMON_COLUMNS)):
        funcids = [funcid or DEFAULT_FUNCID for funcid in page.ids("funcid")]
        rows += _rows(page, "objectdata", page.ids("object_sign", required=True), funcids)
    for page in pages(
        settings,
        "energy_model",
        ("node_sign",),
        ("model_sign", "parent", "ratio", "share_by", "max_loss", *_COMMON_COLUMNS),
    ):
        models = [model or DEFAULT_MODEL for model in page.ids("model_sign")]
        rows += _rows(page, "energydata", models, page.ids("node_sign", required=True))
    for page in pages(settings, "tenants", ("tenant_sign",), (*_TENANT_COLUMNS, *_COMMON_COLUMNS)):
        items = [item or DEFAULT_FUNCID for item in page.ids("item")]
        rows += _rows(page, "tenantdata", page.ids("tenant_sign", required=True), items)
    rows += (_of_platform(output) for output in platform_tasks.load(settings) if output.multiplier is None)
    for row in rows:
        if row.formula and row.members:
            raise row.error("The row has both a formula and members", "Keep one; a formula can name another object.")
        if row.subject.layer != "energydata" and not (row.formula or row.members):
            raise row.error("The row has no formula", "Give it a formula, or members.")
        if row.share_by and row.members:
            raise row.error("Members cannot be shared out directly", "Make them an object, and name it in formula.")
        if row.ratio is not None and row.share_by:
            raise row.error("The row has both a ratio and share_by", "Keep one.")
        if row.total_area and not row.shares_by_area:
            raise row.error("The row has a total_area, but is no share by area", "Set share_by to area, or empty it.")
        if row.max_loss and row.max_loss >= 1:
            raise row.error(f"A max_loss of {row.max_loss:g} is not a share", "Write it as 7% or 0.07.")
    return list(map(_with_placeholders, rows))


def by_subject(rows: Iterable[Definition]) -> dict[Subject, list[Definition]]:
    found = defaultdict(list)
    for row in rows:
        found[row.subject].append(row)
    for subject, subject_rows in found.items():
        refuse_overlaps(subject_rows, str(subject))
    return dict(found)


def _objects_in(document: Json, depth: int = 0) -> Iterator[Json]:
    """The objects in a list, or in a service's reply that wraps one."""
    if isinstance(document, dict) and "id" in document:
        yield document
    elif isinstance(document, dict | list) and depth < _MAX_WRAPPING:
        for item in document.values() if isinstance(document, dict) else document:
            yield from _objects_in(item, depth + 1)


def _as_text(value: Json) -> str | None:
    return value and str(value)


def object_model(settings: Settings, points: Iterable[Subject]) -> list[ObjectPointRecord]:
    """Rows of `object_points`, from the JSON files in the registry."""
    points_by_id: dict[str, list[Subject]] = defaultdict(list)
    rows: dict[tuple[str, str, str], ObjectPointRecord] = {}
    for path in (path for path in folder.files(settings.folder) if path.suffix.lower() == ".json"):
        place = str(path.relative_to(settings.folder))
        try:
            document = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise RegistryError(f"The object model is not JSON: {error}", place, "Export it again.") from error
        for point in () if points_by_id else points:
            points_by_id[f"{point.sign}-{point.part}"].append(point)
        for item in _objects_in(document):
            if str(item.get("valid", 1)) in ("0", "False"):
                continue
            project = str(item.get("projectId") or "")
            texts = {code: value for code, value in item.items() if isinstance(value, str) and code not in _STATIC}
            links = {
                code: value
                for code, value in texts.items()
                if value in points_by_id or re.fullmatch(r"\w+-\d+", value, re.A)
            }
            static = json.dumps({code: value for code, value in item.items() if code not in links}, ensure_ascii=False)
            for code, value in links.items():
                found = [
                    point
                    for point in points_by_id.get(value, ())
                    if not project or point.building in (project, project.removeprefix("Pj"))
                ]
                point = (
                    found[0]
                    if len(found) == 1
                    else Subject("", project.removeprefix("Pj") or DEFAULT_BUILDING, *value.rsplit("-", 1))
                )
                key = point.building, str(item["id"]), code
                if key in rows or not f"{key[1]}{code}".isprintable():
                    raise RegistryError(
                        f"The object id {key[1]!r} is repeated or unprintable", place, "Export it again."
                    )
                rows[key] = {
                    "building": point.building,
                    "object_sign": str(item["id"]),
                    "info_code": code,
                    "meter": point.sign,
                    "funcid": point.part,
                    "known": len(found) == 1,
                    "name": _as_text(item.get("localName") or item.get("name")),
                    "class_code": _as_text(item.get("classCode")),
                    "local_id": _as_text(item.get("localId")),
                    "extra": static,
                    "place": place,
                }
    return list(rows.values())
