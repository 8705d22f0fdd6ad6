"""Writes the manual's four lists from the source: commands, settings, tables and checks. `scripts/docs` runs it."""

import argparse
import ast
import dataclasses
import inspect
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import duckdb

from meterlake import Project
from meterlake.checks import integrity
from meterlake.cli import arguments
from meterlake.config import options, settings
from meterlake.config.mapping import Mapping
from meterlake.core import wording
from meterlake.core.clock import HOUR, MINUTE, SECOND
from meterlake.models import analytic_models, files
from meterlake.pipeline import stages

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GRID_SUFFIX = re.compile(r"_(15min|1h|1d|1mo)$")
GRID_ORDER = ("15min", "1h", "1d", "1mo")


def sentence(text: str) -> str:
    """The text with a capital and a full stop, unless it begins with a value that must be written as it is."""
    if not text:
        return ""
    is_value = re.match(r"\w+(,|:| or | for a source)|\w*[_\d]", text)
    return (text if is_value else text[0].upper() + text[1:]).rstrip(".") + "."


def escaped(text: str) -> str:
    """Plain text as Markdown. What is between backticks stays code."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = (re.sub(r"([\\*|\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2])
    return "".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines]) if lines else ""


def page(title: str, source: str, parts: Iterable[str]) -> str:
    note = f"<!-- scripts/docs writes this page from {source}. Edit the source, not this page. -->"
    return "\n\n".join([f"# {title}", note, *filter(None, parts)]) + "\n"


# Commands. argparse has no public way to list a parser's arguments.


def _written(action: argparse.Action) -> str:
    names = action.metavar if isinstance(action.metavar, tuple) else (action.metavar or action.dest.upper(),)
    value = "" if action.nargs == 0 else " ".join(names) + ("..." if action.nargs in ("*", "+") else "")
    if action.option_strings:
        return f"{', '.join(action.option_strings)} {value}".strip()
    return f"[{value}]" if action.nargs in ("?", "*") else value


def _meaning(action: argparse.Action) -> str:
    text = (action.help or "").replace("%%", "%")
    parts = [sentence(re.sub(r"^\(default: (.*)\)$", r"Default: \1", text))]
    if action.choices:
        parts.append(f"One of {', '.join(f'`{choice}`' for choice in action.choices)}.")
    if "default" not in text and action.default not in (None, False, "", [], argparse.SUPPRESS):
        parts.append(f"Default: `{action.default}`.")
    return " ".join(parts)


def _arguments(actions: Iterable[argparse.Action]) -> str:
    """A positional argument without a description is left to the command's usage line."""
    described = (action for action in actions if action.option_strings or action.help)
    return table(("Argument", "Meaning"), ((f"`{_written(action)}`", _meaning(action)) for action in described))


def commands() -> Iterator[str]:
    top = arguments.parser()
    (chooser,) = (action for action in top._actions if isinstance(action, argparse._SubParsersAction))
    shared = {action.dest: action for action in top._actions if action.dest not in (chooser.dest, "version")}
    yield "`meterlake COMMAND --help` prints the same facts, and `meterlake --version` prints the installed version."
    yield "Every command takes these arguments:"
    yield _arguments(shared.values())
    yield (
        "A command exits with 0 if all is well. It exits with 1 if a delivery was rejected, a blocking check failed "
        "or a billing period could not be closed, and with 2 if the arguments or the settings are wrong."
    )
    rows = (f"| [`{name}`](#{name}) | {escaped(parser.description)} |" for name, parser in chooser.choices.items())
    yield "\n".join(["| Command | What it does |", "|---|---|", *rows])
    listed_under: dict[str, str] = {}
    for name, parser in chooser.choices.items():
        own = [action for action in parser._actions if action.dest not in shared]
        usage = ["meterlake", name, *(_written(action) for action in own if not action.option_strings)]
        usage += ["[OPTIONS]"] * any(action.option_strings for action in own)
        yield from (f"## {name}", escaped(parser.description), f"```text\n{' '.join(usage)}\n```")
        _, _, *groups = parser._action_groups
        yield _arguments(action for action in own if not any(action in group._group_actions for group in groups))
        for group in groups:
            if (first := listed_under.setdefault(group.title, name)) == name:
                yield f"**{sentence(group.title)}** {group.description or ''}".strip()
                yield _arguments(group._group_actions)
            else:
                yield f"It also takes the options of [`{first}`](#{first}) for {group.title}."


# Settings

SECTIONS = (
    ("The project", settings.Settings, "These settings stand at the top of the file. See [a project](../project.md)."),
    (
        "Sources",
        settings.Source,
        "Each `[sources.NAME]` is a [place that files come from](../sources.md). It also takes the settings for "
        "[access to a server](#access-to-a-server) and for [reading a file](#reading-a-file).",
    ),
    (
        "Reading a file",
        Mapping,
        "These settings of a source say [how to read its files](../intake.md). Each is also a flag of `meterlake "
        "run`, with `-` in place of `_`. COL is a header, or a column's number from 1. A setting that repeats takes a "
        "list.",
    ),
    (
        "Exports",
        settings.Export,
        "Each `[exports.NAME]` is a [saved export](../sources.md#exports). It also takes the settings for [access to "
        "a server](#access-to-a-server).",
    ),
    ("Invoices", settings.Invoices, "`[invoices]` says what the [invoices](../invoices.md) show."),
    ("The journal", settings.Journal, "`[journal]` names the accounts of the [journal](../invoices.md#the-journal)."),
    ("The service", settings.Serve, "`[serve]` sets up [`meterlake serve`](../service.md)."),
    (
        "Streams",
        settings.Stream,
        "Each `[streams.NAME]` is a [stream of messages](../streams.md). To log in to a broker, give `user`, "
        "`password_env` and `ca_file`, as under [access to a server](#access-to-a-server).",
    ),
    (
        "Control",
        settings.Control,
        "`[control]` names the broker through which [the service](../service.md) sends commands. It logs in as a "
        "stream does.",
    ),
    (
        "Access to a server",
        settings.Access,
        "Sources and exports take these settings, and so does `[storage]`, for [a lake in "
        "S3](../operating.md#a-lake-in-s3).",
    ),
)


def _docstrings(kind: type) -> dict[str, str]:
    """The docstring that follows each field of a dataclass, where there is one."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: following.value.value
        for field, following in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _default(field: dataclasses.Field) -> str:
    value = field.default
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if value in (None, "", (), dataclasses.MISSING):
        return ""
    if field.metadata["read"] is options.duration:
        size, unit = next(pair for pair in ((HOUR, "h"), (MINUTE, "min"), (SECOND, "s")) if value % pair[0] == 0)
        return f"`{value // size}{unit}`"
    return ", ".join(f"`{one}`" for one in (value if isinstance(value, tuple) else [value]))


def _setting_rows(kind: type) -> Iterator[tuple[str, str, str]]:
    docstrings = _docstrings(kind)
    listed_apart = (
        () if kind is settings.Access or not issubclass(kind, settings.Access) else options.names(settings.Access)
    )
    for field in dataclasses.fields(kind):
        if "read" not in field.metadata or field.name in listed_apart:
            continue
        if not (about := field.metadata.get("about") or docstrings.get(field.name)):
            raise SystemExit(f"The setting {kind.__name__}.{field.name} has no description. Give its option() one.")
        about, _, default = about.partition(" (default: ")
        if ")" in default[:-1]:  # it gives several defaults, each in its place
            about, default = f"{about} (default: {default}", ""
        yield f"`{field.name}`", sentence(about), default[:-1] or _default(field)


def setting_sections() -> Iterator[str]:
    yield (
        "These are all the settings of a project's `meterlake.toml`. Write a length of time as text, such as "
        '`"15min"` or `"30 days"`. A password never goes in the file: a setting names the environment variable that '
        "holds it."
    )
    for title, kind, introduction in SECTIONS:
        yield from (f"## {title}", introduction, table(("Setting", "Meaning", "Default"), _setting_rows(kind)))


# Tables

SUPPORTING = "Records and supporting tables"
PLATFORM = "The platform's views"
LAYERS = ("intake", "original", "registry", "fjd", "servicedata", "objectdata", "energydata", "tenantdata", "analytics")


class Relation(NamedTuple):
    """A table or view of the catalog."""

    name: str
    comment: str
    columns: tuple[tuple[str, str, str], ...]
    is_stored: bool


def _relations() -> list[Relation]:
    """What a new project's catalog holds. Only the catalog knows the columns of a view."""
    query = """
        SELECT if(schema_name = 'main', '', schema_name || '.') || view_name, any_value(relation.comment),
            list((column_name, data_type, field.comment) ORDER BY column_index)
        FROM duckdb_views() AS relation
        JOIN (SELECT table_oid, column_name, data_type, comment, column_index FROM duckdb_columns()) AS field
            ON table_oid = view_oid
        WHERE NOT internal
        GROUP BY 1"""
    with tempfile.TemporaryDirectory() as scratch:
        Project.init(Path(scratch) / "site", timezone="UTC")
        lake = Path(scratch) / "site" / "lake"
        with duckdb.connect(lake / "catalog.duckdb", read_only=True) as catalog:
            found = catalog.execute(query).fetchall()
        return [Relation(name, about, tuple(columns), (lake / name).is_dir()) for name, about, columns in found]


def _layers() -> dict[str, str]:
    """The layer that makes each table, by the table's name without its grid."""
    made = {file.name: file.folder for file in files.built_in() if file.folder in LAYERS}
    made |= {model.name: model.layer for model in analytic_models.load("15min")}
    for stage in stages.all_stages("15min"):
        made |= {table.name: layer for layer, tables in stage.outputs.items() for table in tables}
    return {GRID_SUFFIX.sub("", name): layer for name, layer in made.items()}


def _by_name_and_grid(relation: Relation) -> tuple[str, int]:
    grid = GRID_SUFFIX.search(relation.name)
    return GRID_SUFFIX.sub("", relation.name), GRID_ORDER.index(grid[1]) if grid else -1


def table_sections() -> Iterator[str]:
    yield (
        "These are the tables and views of a new project, by [layer](../glossary.md#the-layers). Query them with "
        "`meterlake sql`, or [from another tool](../other-tools.md). A stored table is also there as Parquet files, "
        "while a view exists only in `lake/catalog.duckdb`. A project with another [grid](../grids.md) has other "
        "suffixes than `_15min`."
    )
    yield (
        "Most questions need only a few: [`servicedata_1d`](#servicedata_grid) for each meter's usage, "
        "[`energydata_1d`](#energydata_grid) for a building's split, [`statements`](#statements) for the bills, and "
        "[`deliveries`](#deliveries) for what became of each file."
    )
    layers = _layers()
    sections: dict[str, dict[str, list[Relation]]] = {
        name: defaultdict(list) for name in (*LAYERS, SUPPORTING, PLATFORM)
    }
    for relation in sorted(_relations(), key=_by_name_and_grid):
        stem = GRID_SUFFIX.sub("", relation.name)
        prefix = stem.split("_")[0]
        layer = PLATFORM if "." in stem else prefix if prefix in LAYERS else layers.get(stem, SUPPORTING)
        sections[layer][stem].append(relation)
    for title, families in sections.items():
        yield f"## {f'The layer {title}' if title in LAYERS else title}"
        for stem, family in families.items():
            yield f"### `{f'{stem}_GRID' if family[1:] else family[0].name}`"
            yield from _family(family)


def _family(family: Sequence[Relation]) -> Iterator[str]:
    """One table on each of its grids. Those with the same columns share a list of them."""
    alike = defaultdict(list)
    for relation in family:
        alike[relation.columns].append(relation)
    for columns, relations in alike.items():
        names = defaultdict(list)
        for relation in relations:
            names[relation.comment].append(f"`{relation.name}` ({'stored' if relation.is_stored else 'view'})")
        yield from (f"{', '.join(listed)}: {escaped(comment)}" for comment, listed in names.items())
        rows = (
            (f"`{name}`", kind.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"), about)
            for name, kind, about in columns
        )
        yield table(("Column", "Type", "Meaning"), rows)


# Checks

REPORT_CODES = {"row_count": "refused"}
"""The checks whose usual failure the report words under another code than the check's name."""


def _check(name: str, layer: str, passes_when: str, remedy: str = "") -> Iterator[str]:
    if not remedy:
        code = REPORT_CODES.get(name, name)
        if f"do_{code}" not in wording.sentences():
            raise SystemExit(f"The check {name} has no remedy. Add check_{name} and do_{name} to core/wording.toml.")
        remedy = wording.sentences()[f"do_{code}"][0]
    yield f"### `{name}`"
    facts = {"Passes when": sentence(passes_when), "Remedy": sentence(remedy), "Layer": layer}
    yield "\n".join(f"- **{title}:** {escaped(text)}" for title, text in facts.items())


def _queries(blocking: bool) -> Iterator[str]:
    for file in files.built_in():
        header = file.header
        if file.folder == "checks" and (header.get("blocking") == "yes") == blocking:
            yield from _check(file.name, header["layer"], header["check"], header.get("remedy", ""))


def check_sections() -> Iterator[str]:
    yield (
        "These are the built-in checks. `meterlake status` prints the failing ones, and the table `checks` has their "
        "results. [Checks](../checks.md) explains when they run, and a project can [add its own](../models.md)."
    )
    yield "## Audits"
    yield (
        "A build audits its new rows, and publishes no figures if an audit fails. `meterlake check` audits the whole "
        "lake from its files, and reports that under names that end in `_overall`."
    )
    for name, about in integrity.AUDITS.items():
        layers = [layer for layer in stages.daily_tables("15min") if name in integrity.audits_of(layer)]
        yield from _check(name, ", ".join(layers), about)
    yield from ("## Checks that block", "A failure of one of these makes the command fail.")
    for check in stages.CHECKS:
        yield from _check(check.name, check.layer, check.description)
    yield from _queries(blocking=True)
    yield "## Warnings"
    yield "A warning leaves the exit status at 0. The setting `completeness_blocks` makes `completeness` block."
    yield from _queries(blocking=False)
    yield "## Checks of submitted tables"
    yield (
        "A [submitted table](../submissions.md) gets checks under its own name. `TABLE_row_count` fails if the table "
        "does not add up, `TABLE_references` if it refers to deleted master data, and `TABLE_deadline` if it is "
        "overdue. The remedy is to submit the table again."
    )


def pages() -> dict[Path, str]:
    return {
        FOLDER / "commands.md": page("All commands", "cli/arguments.py", commands()),
        FOLDER / "settings.md": page("All settings", "the dataclasses in config/", setting_sections()),
        FOLDER / "tables.md": page("All tables", "storage/tables/ and the models in sql/", table_sections()),
        FOLDER / "checks.md": page("All checks", "sql/checks/, the audits and core/wording.toml", check_sections()),
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
