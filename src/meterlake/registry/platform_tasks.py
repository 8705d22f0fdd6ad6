"""Reads the IoT platform's formulas, from exports of its tables `ci_instanceinput` and `ci_instanceoutput`."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from meterlake.config import options
from meterlake.config.settings import Settings
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.errors import RegistryError
from meterlake.formats.header import fold, narrow
from meterlake.registry.sheets import Page, pages

INPUTS, OUTPUTS = "ci_instanceinput", "ci_instanceoutput"
_KEYS = {
    "dial": ("meter", "funcid"),
    "servicedata": ("meter", "funcid"),
    "objectdata": ("objectSign", "funcid"),
    "energydata": ("energyModelSign", "energyModelNodeSign"),
}
"""For each layer, the members of a `dao_key` beside `building`."""
_TASK = ("instance_name", "object_sign")
_SIGNS = ("ouput_sign", "output_sign")
"""The platform spells it the first way."""
_STEP = re.compile(r"\(?(?P<dial>[^()'*]+)'(?:\+1)?-?(?P=dial)\)?(?P<factors>(?:\*-?\d+\.?\d*)*)")
_OPEN_BEFORE = 365 * DAY
"""The platform writes a day of 1970 for a time that is not set."""


class Figure(NamedTuple):
    layer: str
    building: str
    sign: str
    part: str


class Output(NamedTuple):
    figure: Figure
    place: str
    time_begin: int
    time_end: int
    expression: str
    names: dict[str, Figure]
    """What the names in its task's expressions mean."""
    need_all: bool

    @property
    def multiplier(self) -> float | None:
        """For a point's usage that is the step of its own dial, what that is multiplied by."""
        found = _STEP.fullmatch("".join(self.expression.split()).replace("’", "'"))
        if not found or self.figure.layer != "servicedata" or (found["factors"] and found[0][0] != "("):
            return None
        own = self.figure._replace(layer="dial")
        default = own if found["dial"] == f"meterdata_{own.sign}_{own.part}" else None
        factors = map(float, found["factors"].split("*")[1:])
        return math.prod(factors, start=1.0) if self.names.get(found["dial"], default) == own else None


def _layer(dao_type: str) -> str:
    """Empty for figures that the lake has no formulas for, such as extremes.

    >>> [_layer(name) for name in ("fjd_near", "data_objectdata", "ServiceData", "energydata_max")]
    ['dial', 'objectdata', 'servicedata', '']
    """
    name = dao_type.lower().removeprefix("data_")
    return "dial" if re.fullmatch(r"fjd_(\d_)?near", name) else name if name in _KEYS else ""


def _figure(page: Page, row: int, layer: str) -> Figure:
    names = "building", *_KEYS[layer]
    try:
        key = {fold(name): value for name, value in json.loads(page.text("dao_key")[row]).items()}
        key = ({"funcid": "usage"} if layer == "objectdata" else {}) | key
        ids = [narrow(options.text(key[fold(name)]).strip()) for name in names]
    except (ValueError, KeyError, AttributeError, RecursionError):
        ids = [""]
    if not all(one and one.isprintable() for one in ids):
        raise page.error(row, "dao_key", f"The key is not JSON with {', '.join(names)}", "Export the table again.")
    return Figure(layer, *ids)


def _tasks(page: Page) -> list[tuple[str, ...]]:
    return list(zip(*map(page.text, _TASK), strict=True))


def _instants(page: Page, column: str, unset: int) -> list[int]:
    return [unset if time < _OPEN_BEFORE else time for time in page.instants(column, unset)]


def _outputs(page: Page, names: dict[tuple[str, ...], dict[str, Figure]]) -> Iterator[tuple[int, Output]]:
    """Each with the length of the period that it is computed for."""
    begins, ends = _instants(page, "time_begin", NEVER), _instants(page, "time_end", FOREVER)
    periods = page.parsed("time_period", lambda text: FOREVER if "mo" in text.lower() else options.duration(text), 0)
    signs, need_all = map(max, *map(page.text, _SIGNS)), page.flags("need_all_var_data")
    for row, (task, sign, kind) in enumerate(
        zip(_tasks(page), signs, page.text("dao_type", required=True), strict=True)
    ):
        if (layer := _layer(kind)) in ("", "dial"):
            continue
        if page.text("mode")[row].lower() not in ("", "expression") or not page.text("expression")[row]:
            remedy = "Delete the row, and write that figure's formula in registry/objects."
            raise page.error(row, "expression", "The output is computed by a function of the platform's", remedy)
        if ends[row] <= begins[row]:
            raise page.error(row, "time_end", "time_end is not after time_begin")
        figure, expression = _figure(page, row, layer), page.text("expression")[row]
        names[task].setdefault(sign, figure)
        yield (
            periods[row],
            Output(figure, page.place(row), begins[row], ends[row], expression, names[task], need_all[row]),
        )


def load(settings: Settings) -> list[Output]:
    """The platform lists a figure for each period. The lake sums the finest, so only that one's rows are taken."""
    names: dict[tuple[str, ...], dict[str, Figure]] = defaultdict(dict)
    for page in pages(settings, INPUTS, ("input_sign", "dao_type", "dao_key"), _TASK):
        for row, (task, sign) in enumerate(zip(_tasks(page), page.text("input_sign", required=True), strict=True)):
            if layer := _layer(page.text("dao_type")[row]):
                figure = _figure(page, row, layer)
                if names[task].setdefault(sign, figure) != figure:
                    raise RegistryError(f"{sign} means two things in one task", page.place(row), "Keep one row.")
    optional = (*_TASK, *_SIGNS, "mode", "need_all_var_data", "time_begin", "time_end", "time_period")
    sheets = pages(settings, OUTPUTS, ("dao_type", "dao_key", "expression"), optional)
    found = [one for page in sheets for one in _outputs(page, names)]
    finest: dict[Figure, int] = {}
    for period, output in found:
        finest[output.figure] = min(period, finest.get(output.figure, period))
    return [output for period, output in found if period == finest[output.figure]]


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def in_our_names(output: Output) -> str:
    """Its expression as a formula. A name may have hyphens, so the longest that the task knows is taken.

    >>> names = {"a-1": Figure("servicedata", "B", "M", "7"), "b": Figure("dial", "B", "N", "7")}
    >>> in_our_names(Output(names["b"], "", 0, 1, "a-1-1-(b'+1b)", names, False))
    '"B"."M"."7"-1-("meterdata_N_7"\\'-"meterdata_N_7")'
    """

    def replaced(words: list[str]) -> list[str]:
        for count in range(len(words), 0, -1):
            if figure := output.names.get("-".join(words[:count])):
                name = [f"meterdata_{figure.sign}_{figure.part}"] if figure.layer == "dial" else figure[1:]
                return [_quoted(*name), *replaced(words[count:])]
        return words[:1] + replaced(words[1:]) if words else []

    with_minus = re.sub(r"(?<=['’])\+1(?=[^\W\d])", "-", output.expression)
    return re.sub(r"\w+(?:-\w+){0,16}", lambda found: "-".join(replaced(found[0].split("-"))), with_minus)
