"""One function for each command. Each calls `Project` and prints."""

import dataclasses
import json
import math
import shlex
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import TextIO, cast

from meterlake.cli import plan_text, text
from meterlake.cli.supervisor import POLL_SECONDS, stop_signals
from meterlake.config.keywords import ExportOptions, MappingOptions
from meterlake.core.commands import for_project
from meterlake.core.errors import UsageError
from meterlake.core.results import Outcome, Result
from meterlake.operations.workspace import Workspace
from meterlake.project import Project

TABLE_ROWS = 1000


def _project(arguments: Namespace) -> Project:
    return Project(arguments.project or ".", now=arguments.now, cluster=arguments.cluster)


def _options(arguments: Namespace) -> dict[str, object]:
    """The flags that were made from the fields of `Mapping` or `Export`. One that was not given is None."""
    return {
        name.removeprefix("option_"): value for name, value in vars(arguments).items() if name.startswith("option_")
    }


def _say(arguments: Namespace, words: str, file: TextIO | None = None) -> None:
    """Print a text that may offer commands, which then work from the folder that this one was run in."""
    print(for_project(words, arguments.project), file=file)


def _report(arguments: Namespace, result: Result) -> int:
    given = {name: getattr(arguments, name, None) for name in ("save", "now", "cluster")}
    kept = shlex.join(f"--{name}={value}" for name, value in given.items() if value)
    _say(arguments, text.summary(result, kept, plan_text.render(result.plan) if result.plan else ""))
    for problem in result.problems:
        if not result.plan or str(problem) not in result.plan.refused:
            _say(arguments, f"meterlake: {problem}", sys.stderr)
    return result.exit_code


def _json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2, default=str))


def _plain(value: object) -> object:
    """Dataclasses and named tuples as dicts, and as text the numbers that JSON lacks, such as NaN."""
    if dataclasses.is_dataclass(value) or isinstance(value, Outcome):
        value = value._asdict() if isinstance(value, Outcome) else vars(value)
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def init(arguments: Namespace) -> None:
    folder = arguments.folder or arguments.project or "."
    settings = Project.init(folder, timezone=arguments.timezone, grid=arguments.grid, now=arguments.now).settings
    whose = "" if arguments.timezone else " (this machine's; change it in meterlake.toml)"
    print(f"Made a project in {folder}, with the time zone {settings.timezone}{whose} and the grid {arguments.grid}.")
    print("Next: say what your points are in registry/points.csv, put files in inbox/, and run `meterlake run` there.")


def demo(arguments: Namespace) -> None:
    from meterlake.cli.tour import tour

    folder = arguments.folder or arguments.project or "demo"
    project, result = Project.demo(folder, now=arguments.now)
    program = sys.argv[0] if Path(sys.argv[0]).name == "meterlake" and not shutil.which("meterlake") else "meterlake"
    print(text.summary(result))
    print(tour(project, result, f"{shlex.quote(program)} --project {shlex.quote(folder)}"))


def run(arguments: Namespace) -> int:
    options = cast(MappingOptions, _options(arguments))
    result = _project(arguments).run(arguments.files or None, save=arguments.save, dry_run=arguments.dry_run, **options)
    return _report(arguments, result)


def plan(arguments: Namespace) -> int:
    found = _project(arguments).plan(arguments.folder)
    _json(_plain(found)) if arguments.format == "json" else print(f"{plan_text.render(found)}\nNothing was changed.")
    return found.exit_code


def replay(arguments: Namespace) -> int:
    options = cast(MappingOptions, _options(arguments))
    return _report(arguments, _project(arguments).replay(arguments.delivery, accept=arguments.accept, **options))


def withdraw(arguments: Namespace) -> int:
    return _report(arguments, _project(arguments).withdraw(arguments.delivery, reason=arguments.reason))


def rebuild(arguments: Namespace) -> int:
    if arguments.last_day and not arguments.first_day:
        raise UsageError("--to was given without --from", "", "Give both, or --from alone for one day.")
    return _report(
        arguments, _project(arguments).rebuild(arguments.first_day, arguments.last_day, tables=arguments.table)
    )


def repair(arguments: Namespace) -> int:
    from meterlake.operations.repairs import Repair

    project, about = _project(arguments), {name: getattr(arguments, name) for name in ("author", "reason", "preview")}
    if arguments.revoke:
        return _report(arguments, project.revoke(*arguments.revoke, **about))
    if arguments.file:
        if arguments.override:
            raise UsageError("--override does not apply to a sheet", "", "Set it for each row, in a column override.")
        return _report(arguments, project.repair(arguments.file, **about))
    if not (arguments.point or arguments.estimate) or not arguments.time:
        raise UsageError(
            f"A repair needs {'' if arguments.estimate else 'a point and '}--time",
            "",
            "For example: repair LN/M1/PAP --time 2024-03-04 --usage 12.",
        )
    values = {"reading": arguments.reading, "usage": arguments.usage, "swap": arguments.swap and arguments.swap[0]}
    values["top_up"] = arguments.top_up
    without_value = "estimate" if arguments.estimate else "confirm" if arguments.confirm else "set_aside"
    kind = next((kind for kind, value in values.items() if value is not None), without_value)
    new_initial = arguments.swap and arguments.swap[1]
    one = Repair(
        tuple(arguments.point), kind, arguments.time, values.get(kind), arguments.until, new_initial, arguments.override
    )
    return _report(arguments, project.repair(one, **about))


def rename(arguments: Namespace) -> int:
    return _report(
        arguments,
        _project(arguments).rename(
            arguments.old, arguments.new, reason=arguments.reason, author=arguments.author, preview=arguments.preview
        ),
    )


def sql(arguments: Namespace) -> None:
    from meterlake.query import reader

    query = sys.stdin.read() if arguments.query == "-" else arguments.query
    with reader.reporting_mistakes(), _project(arguments).connect(arguments.as_of) as connection:
        relation = connection.sql(query)
        if relation is None:
            return
        if arguments.format == "table":
            width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
            relation.show(max_rows=TABLE_ROWS, max_width=width, max_col_width=200)
            return
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as file:
            options = "FORMAT csv, HEADER" if arguments.format == "csv" else "FORMAT json, ARRAY"
            connection.register("answer", relation)
            connection.execute(f"COPY answer TO ? ({options}, USE_TMP_FILE false)", [file.name])
            shutil.copyfileobj(file, sys.stdout)


def status(arguments: Namespace) -> None:
    found = _project(arguments).status()
    _json(found) if arguments.format == "json" else _say(arguments, text.status(found))


def check(arguments: Namespace) -> int:
    outcomes = _project(arguments).check(arguments.manifest)
    _say(arguments, text.manifest(outcomes) if arguments.manifest else text.checks(outcomes))
    return int(any(outcome.blocking and not outcome.passed for outcome in outcomes))


def explain(arguments: Namespace) -> None:
    limit = arguments.limit or (1000 if arguments.format == "json" else 12)
    found = _project(arguments).explain(
        arguments.table, arguments.key, arguments.time, limit=limit, as_of=arguments.as_of
    )
    if arguments.format == "json":
        _json(found)
    else:
        from meterlake.cli.tree import render

        print(render(found))


def backtest(arguments: Namespace) -> None:
    found = _project(arguments).backtest(arguments.points, gaps=arguments.gaps, seed=arguments.seed)
    _json(found) if arguments.format == "json" else print(text.backtest(found))


def sources(arguments: Namespace) -> int:
    found = _project(arguments).sources()
    _json(found) if arguments.format == "json" else print(text.sources(found))
    return int(any(source["problems"] for source in found))


def export(arguments: Namespace) -> int:
    project = _project(arguments)
    if not (wanted := [arguments.query] if arguments.query else list(project.settings.exports)):
        raise UsageError(
            "There is no saved export", "", "Name a table, as in: meterlake export servicedata_1d --to days.csv"
        )
    options = cast(ExportOptions, _options(arguments))
    return max([_report(arguments, project.export(query, day=arguments.day, **options)) for query in wanted])


def maintain(arguments: Namespace) -> int:
    return _report(arguments, _project(arguments).maintain())


def restore(arguments: Namespace) -> int:
    return _report(arguments, _project(arguments).restore(arguments.old_lake))


def close(arguments: Namespace) -> int:
    result = _project(arguments).close(
        arguments.period,
        author=arguments.author,
        preview=arguments.preview,
        accept_incomplete=arguments.accept_incomplete,
        confirm=dict(arguments.confirm),
        tenant=arguments.tenant,
    )
    if arguments.preview:
        _say(arguments, text.statements(result.statements))
    return _report(arguments, result)


def invoices(arguments: Namespace) -> None:
    paths = _project(arguments).invoices(
        arguments.period,
        arguments.out,
        language=arguments.language,
        template=arguments.template,
        tenant=arguments.tenant,
    )
    print(f"Wrote {paths[0]}" if len(paths) == 1 else f"Wrote {len(paths):,} invoices into {paths[0].parent}")


def journal(arguments: Namespace) -> None:
    print(f"Wrote {_project(arguments).journal(arguments.period, arguments.out)}")


def forget(arguments: Namespace) -> int:
    return _report(arguments, _project(arguments).forget(arguments.tenant, preview=arguments.preview))


def sheet(arguments: Namespace) -> None:
    print(f"Wrote {_project(arguments).reading_sheet(arguments.points, arguments.out, day=arguments.day)}")


def report(arguments: Namespace) -> None:
    days = {name: getattr(arguments, name) for name in ("first_day", "last_day", "period")}
    if arguments.serve:
        with stop_signals() as received, _project(arguments).serve_report(port=arguments.port, **days) as address:
            print(f"Report: {address}   (Ctrl-C stops it)", flush=True)
            while not received:
                time.sleep(POLL_SECONDS)
    elif arguments.port is not None:
        raise UsageError("--port was given without --serve", "", "Add --serve, or leave --port out.")
    else:
        for path in _project(arguments).report(arguments.out, **days):
            print(f"Wrote {path}")


def serve(arguments: Namespace) -> None:
    from meterlake.service import logs

    project = _project(arguments)
    print(
        f"Serving http://{arguments.host}:{arguments.port}: the report, and the routes at /docs   (Ctrl-C stops it)",
        flush=True,
    )
    with logs.to_stderr(arguments.log_level, arguments.log_format):
        project.serve(arguments.host, arguments.port)


def token(arguments: Namespace) -> None:
    clients = _project(arguments).clients()
    if arguments.revoke:
        clients.revoke(arguments.revoke)
    elif arguments.approve or arguments.reject:
        clients.decide(arguments.approve or arguments.reject, bool(arguments.approve), "command")
        print("Approved. The token works from now on." if arguments.approve else "Rejected.")
    elif arguments.client:
        issued = clients.enrol(arguments.client, arguments.scope, arguments.building, arguments.region)
        print(f"Token {issued['token_id']}. It is shown only this once:", file=sys.stderr)
        print(issued["token"])
    else:
        rows = [
            (one.token_id, one.client_id, *map(" ".join, (one.scopes, one.buildings, one.regions)))
            for one in clients.tokens()
        ]
        print(text.table(("token", "client", "scopes", "buildings", "regions"), rows))
        waiting = [
            (
                one["token_id"],
                one["client_id"],
                *(" ".join(one[name]) for name in ("scopes", "buildings", "regions")),
                one["reason"],
            )
            for one in clients.applications()
            if one["status"] == "waiting"
        ]
        if waiting:
            shown = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in waiting]
            print("\nWaiting for --approve or --reject:")
            print(text.table(("token", "client", "scopes", "buildings", "regions", "reason"), shown))


def ui(arguments: Namespace) -> None:
    from meterlake.cli.ui import run_ui

    workspace = Workspace(arguments.project or ".", now=arguments.now, cluster=arguments.cluster)
    run_ui(workspace, arguments.host, arguments.port)
