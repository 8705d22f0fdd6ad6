"""The commands and their flags."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from functools import partial

from meterlake.config.mapping import Mapping
from meterlake.config.settings import INVOICE_LANGUAGES, Export
from meterlake.core.clock import AUTO_GRID, BASE_GRIDS

Parser = argparse.ArgumentParser


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that import would slow every command down."""

    def __call__(self, parser: Parser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"meterlake {version('meterlake')}")
        parser.exit()


def _shared(parser: Parser, default: object) -> None:
    parser.add_argument("--project", metavar="DIR", default=default, help="the project folder (default: this one)")
    parser.add_argument("--now", metavar="TIME", default=default, help="the time to go by (default: the clock)")
    parser.add_argument("--cluster", metavar="ADDRESS", default=default, help="a Dask scheduler to do the work")


def _options(parser: Parser, kind: type, title: str, about: str | None = None) -> None:
    """A flag for each option of a dataclass that has a description."""
    group = parser.add_argument_group(title, about)
    for field in dataclasses.fields(kind):
        if text := field.metadata.get("about"):
            names = [f"--{field.name.replace('_', '-')}", *["--out"] * (field.name == "to")]
            add = partial(group.add_argument, *names, help=text.replace("%", "%%"), dest=f"option_{field.name}")
            if field.default is False:
                add(action="store_const", const=True)
            else:
                metavar = "COL" if text.startswith("COL") else field.name.split("_")[-1].upper()
                add(action="append" if field.default == () else "store", metavar=metavar)


def _mapping(parser: Parser) -> None:
    _options(parser, Mapping, "reading a foreign layout", "COL is a header, or a number from 1.")


def _repair(parser: Parser) -> None:
    parser.add_argument("point", nargs="*", metavar="POINT", help="building/meter/funcid, or the three apart")
    parser.add_argument(
        "--time", metavar="TIME", help="the instant, or the period's start; a date or month is all of it"
    )
    parser.add_argument("--until", metavar="TIME", help="the period's end, not included")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--reading", type=float, metavar="VALUE", help="set the reading at --time")
    kind.add_argument("--usage", type=float, metavar="VALUE", help="set the period's usage")
    kind.add_argument("--set-aside", action="store_true", help="leave the reading, or the period's readings, out")
    kind.add_argument(
        "--estimate", action="store_true", help="fill in missing usage; without POINT, of all intervals and power"
    )
    kind.add_argument("--swap", type=float, nargs=2, metavar=("OLD_FINAL", "NEW_INITIAL"), help="record a meter swap")
    kind.add_argument("--top-up", type=float, metavar="AMOUNT", help="what was added to a prepaid balance at --time")
    kind.add_argument("--confirm", action="store_true", help="say that the figures stand, though they are unusual")
    kind.add_argument("--file", metavar="SHEET", help="make the repairs in a CSV or Excel file")
    kind.add_argument("--revoke", nargs="+", metavar="REPAIR_ID", help="take repairs back")
    parser.add_argument("--override", action="store_true", help="win over a sound measurement too")
    _correction(parser)


def _correction(parser: Parser) -> None:
    parser.add_argument("--author", default="", help="who makes it (default: your login name)")
    parser.add_argument("--reason", default="", help="why")
    parser.add_argument(
        "--preview", "--dry-run", action="store_true", help="show the totals that would move, and change nothing"
    )


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Only -h has a single dash, so any other such word is a name, such as the floor -1F.

    argparse takes a word with a space in it for a value, so these words carry one on their way through.
    """

    def restored(value: object) -> object:
        if isinstance(value, list):
            return list(map(restored, value))
        return value[1:] if isinstance(value, str) and value.startswith(" ") and value[1:] in names else value

    names = {word for word in words if re.match(r"-[^-]", word) and word != "-h"}
    found = parser().parse_args([f" {word}" if word in names else word for word in words])
    return argparse.Namespace(**{name: restored(value) for name, value in vars(found).items()})


def parser() -> Parser:
    top = Parser("meterlake", description="An open lakehouse for meter data. Start with: meterlake demo DIR")
    top.add_argument("--version", action=_Version, nargs=0, help="show the installed version")
    _shared(top, None)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, *formats: str) -> Parser:
        sub = commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".", allow_abbrev=False)
        _shared(sub, argparse.SUPPRESS)
        if formats:
            sub.add_argument("--format", choices=formats, default=formats[0])
        return sub

    sub = command("init", "make a new project")
    sub.add_argument("folder", metavar="DIR", nargs="?", help="where to make it (default: this folder)")
    sub.add_argument("--timezone", metavar="TZ", help="such as Asia/Shanghai (default: this machine's)")
    sub.add_argument(
        "--grid",
        choices=(AUTO_GRID, *BASE_GRIDS),
        default=AUTO_GRID,
        help="the base grid (default: auto, which stores each point as finely as it is read)",
    )
    sub = command("demo", "make a project for a generated site, and run it")
    sub.add_argument("folder", metavar="DIR", nargs="?", help="where to make it (default: demo)")

    sub = command("run", "take in the files named, or else every source; build what is stale; check")
    sub.add_argument("files", nargs="*", metavar="FILE", help="a file, or a folder of files")
    sub.add_argument("--save", metavar="NAME", help="keep the mapping as a source")
    sub.add_argument(
        "--dry-run", action="store_true", help="show what would change, as `plan` does, and change nothing"
    )
    _mapping(sub)
    sub = command("plan", "show what another copy of the settings, registry and models would change", "table", "json")
    sub.add_argument("folder", metavar="DIR", help="such as a git worktree; it is built on this project's lake")
    sub = command("replay", "read an archived file again")
    sub.add_argument("delivery", metavar="DELIVERY", help="its id or file name")
    sub.add_argument(
        "--accept", action="store_true", help="load it even against its declared count, or with colliding rows"
    )
    _mapping(sub)
    sub = command("withdraw", "undo a load")
    sub.add_argument("delivery", metavar="DELIVERY", help="its id or file name")
    sub.add_argument("--reason", default="", help="why")
    _repair(command("repair", "correct a reading or a period's usage, set readings aside, or record a swap"))
    sub = command("rename", "merge a meter or point that was loaded under a wrong id into the right one")
    sub.add_argument("old", metavar="OLD", help="the wrong id: building/meter, or building/meter/funcid")
    sub.add_argument("new", metavar="NEW", help="the right id, in the same form")
    _correction(sub)
    sub = command("rebuild", "recompute every figure")
    sub.add_argument("--from", dest="first_day", metavar="DAY", help="only from this day")
    sub.add_argument("--to", dest="last_day", metavar="DAY", help="and up to this day, included")
    sub.add_argument("--table", action="append", default=[], help="only this table, and what that changes; repeatable")

    sub = command("sql", "run a query on the lake", "table", "csv", "json")
    sub.add_argument("query", metavar="QUERY", help="DuckDB SQL, or - to read it from standard input")
    sub.add_argument("--as-of", metavar="TIME", help="the lake as it was published then; or a version, such as v12")
    command("status", "show deliveries, tables and checks", "table", "json")
    sub = command("check", "audit the whole lake and run every check")
    sub.add_argument(
        "--manifest", metavar="FILE", help="instead, list the files in a sender's list that were never loaded"
    )
    sub = command("explain", "account for one figure, down to file and line", "tree", "json")
    sub.add_argument("table", metavar="TABLE", help="a table of figures, such as servicedata_1d")
    sub.add_argument("key", nargs="+", metavar="KEY", help="such as building meter funcid")
    sub.add_argument("time", metavar="TIME", help="any time in the figure's period")
    sub.add_argument(
        "--limit", type=int, metavar="N", help="entries in each list (default: 12 in a tree, 1000 in JSON)"
    )
    sub.add_argument("--as-of", metavar="TIME", help="the figure as it was published then")
    sub = command("backtest", "measure how well gaps are filled on your own points", "table", "json")
    sub.add_argument(
        "points", nargs="*", metavar="POINT", help="building/meter/funcid (default: the first 20 with usage)"
    )
    sub.add_argument("--gaps", type=int, default=200, help="how many gaps to try on each")
    sub.add_argument("--seed", type=int, default=0, help="another number hides other stretches")

    command("maintain", "verify checksums, compact, compress the archive, and expire what is past its retention")
    sub = command("restore", "fill this project's lake from the archive of another")
    sub.add_argument("old_lake", metavar="LAKE", help="the old lake's folder or s3:// URL")
    sub = command("close", "pin a billing period's statements")
    sub.add_argument("period", metavar="PERIOD", help="the month that it starts in, such as 2024-03")
    sub.add_argument("--author", default="", help="who closes it (default: your login name)")
    sub.add_argument(
        "--preview",
        action="store_true",
        help="list each tenant's amount, and what is missing or in doubt; change nothing",
    )
    sub.add_argument(
        "--accept-incomplete",
        action="store_true",
        help="close although items lack readings or prices, or are in doubt; the statements say what was missing",
    )
    about = "issue building/tenant/item as it is, and keep the reason; repeats"
    sub.add_argument("--confirm", nargs=2, action="append", default=[], metavar=("ITEM", "REASON"), help=about)
    sub.add_argument("--tenant", help="issue only the final bill of this tenant, who has left; the period stays open")
    sub = command("invoices", "write a PDF invoice for each tenant; drafts, if the period is open")
    sub.add_argument(
        "period", nargs="?", metavar="PERIOD", help="such as 2024-03 (default: the last closed, or else the last ended)"
    )
    sub.add_argument("--out", metavar="DIR", help="(default: invoices/PERIOD in the project)")
    sub.add_argument("--language", choices=INVOICE_LANGUAGES, help="(default: as in [invoices], or else en)")
    sub.add_argument("--template", metavar="FILE", help="a Typst file, in place of the built-in one")
    sub.add_argument("--tenant", help="write only this tenant's: its tenant_sign, or building/tenant_sign")
    sub = command("journal", "write a closed period's invoices as a journal for the accounting system")
    sub.add_argument("period", nargs="?", metavar="PERIOD", help="such as 2024-03 (default: the last closed)")
    sub.add_argument("--out", metavar="FILE", help="(default: invoices/PERIOD/journal.csv in the project)")
    sub = command("forget", "remove a departed tenant's name and address from the lake, its versions and its archive")
    sub.add_argument("tenant", metavar="TENANT", help="its tenant_sign, or building/tenant_sign")
    sub.add_argument("--preview", action="store_true", help="say what would be removed, and change nothing")
    sub = command("sheet", "write a sheet for reading meters by hand, which `run` loads once it is filled in")
    sub.add_argument("points", nargs="*", metavar="POINT", help="a building or a meter (default: all read by hand)")
    sub.add_argument("--day", metavar="DAY", help="the day of the round (default: today)")
    sub.add_argument("--out", metavar="FILE", help="Excel or CSV (default: sheets/readings-DAY.xlsx in the project)")
    sub = command("report", "write an HTML report, and the tenants' statements as Excel")
    where = sub.add_mutually_exclusive_group()
    where.add_argument("--out", metavar="FILE", help="(default: reports/report.html in the project)")
    where.add_argument("--serve", action="store_true", help="instead, show it on the live lake, with every point")
    sub.add_argument("--port", type=int, help="for --serve (default: the one used last, or else any that is free)")
    sub.add_argument("--from", dest="first_day", metavar="DAY", help="(default: the last 31 days that have figures)")
    sub.add_argument("--to", dest="last_day", metavar="DAY", help="the last day, included")
    sub.add_argument("--period", metavar="PERIOD", help="a billing period, in place of --from and --to")
    command("sources", "test the connection to each source, and list what is waiting there", "table", "json")
    sub = command("export", "write a table or query to files or into a database, or send files on")
    sub.add_argument(
        "query", nargs="?", metavar="WHAT", help="a table, a query, or a saved export (default: all saved)"
    )
    sub.add_argument("--day", metavar="DAY", help="only this day's rows; also $day in a query and {date} in a name")
    _options(sub, Export, "how and where")

    sub = command("serve", "take submissions and live readings, and answer for them, over HTTP and streams")
    sub.add_argument(
        "--log-level", choices=("debug", "info", "warning", "error"), default="info", help="(default: info)"
    )
    sub.add_argument("--log-format", choices=("text", "json"), default="text", help="of the log on standard error")
    sub.add_argument("--port", type=int, default=8000, help="the port to listen on")
    sub.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    sub = command("token", "issue a token for `serve`, revoke one, or list them")
    sub.add_argument("client", nargs="?", metavar="CLIENT", help="the client's id; it is created if it is new")
    about = "admin, read, write, report, act, control, metrics, apply, tenant:BUILDING/TENANT, master:TYPE, "
    about += "table:NAME or folder:DIR_ID; repeats"
    sub.add_argument("--scope", action="append", default=[], help=about)
    sub.add_argument("--building", action="append", help="the token's buildings, or * for all; repeats")
    sub.add_argument("--region", action="append", help="the token's regions, or * for all; repeats")
    sub.add_argument("--revoke", metavar="TOKEN_ID", help="end a token")
    sub.add_argument("--approve", metavar="TOKEN_ID", help="let a token that a client has applied for work")
    sub.add_argument("--reject", metavar="TOKEN_ID", help="turn such an application down")
    sub = command("ui", "open Dagster, with its sensor and schedules running")
    sub.add_argument("--port", type=int, default=3000, help="the port to listen on")
    sub.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    return top
