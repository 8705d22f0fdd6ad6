"""The manual's examples run, its generated pages are current, and its links lead somewhere.

A `console` block is only shown. The examples of a reference page run in the demo. The tutorial and the how-to pages are
followed from top to bottom, as `follow` describes.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import live
import psycopg
import pytest
import yaml
from meterlake_dagster import operator_settings
from support import Site

import meterlake
from meterlake import Project
from meterlake.cli import main
from meterlake.config import settings

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL, CHINESE_TUTORIAL = ROOT / "docs" / "tutorial.md", ROOT / "docs" / "tutorial.zh.md"
HOW_TOS = sorted((ROOT / "docs" / "how-to").glob("*.md"))
BI_TOOL = ROOT / "docs" / "how-to" / "connect-a-bi-tool.md"
COMMAND = re.compile(r"^.*<<'END'\n(?:.*\n)*?END$|^.+$", re.MULTILINE)
"""A line of shell, with its here-document if it has one."""
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
NOW = "2024-04-03"
CONTRIBUTING = ROOT / "docs" / "contributing.md"
"""Its examples change meterlake itself, where those of other pages change a project."""


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] not in ("console", "text")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Project.demo(tmp_path_factory.mktemp("docs") / "demo", now=NOW)[0].folder


def run_command(command, patch):
    """Its exit status and output. meterlake runs in this process, which saves each command its imports."""
    program, *arguments = shlex.split(command.splitlines()[0], comments=True)
    if program == "cd":
        patch.chdir(*arguments)
        return 0, ""
    if program == "export":
        patch.setenv(*arguments[0].split("="))
        return 0, ""
    if program == "meterlake":
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
            return main(arguments), output.getvalue()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", command], env=environment, capture_output=True, encoding="utf-8")
    return done.returncode, done.stdout + done.stderr


def is_shown_by(shown, printed):
    """Whether a page shows this output. On the page, `...` stands for any text."""
    shown, printed = (re.sub(r"(?m) +$", "", text).strip() for text in (shown, printed))
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL)


def follow(text, folder):
    """Do what a page says, as its reader would, by the real clock.

    A block with a title is saved as that file, or added to the settings. Each command of an `sh` block must succeed,
    unless its comment says that it exits with 1. A `text` block is what the `sh` block before it printed.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for language, name, block in BLOCK.findall(text):
            if name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                with open(name, "a" if name == settings.FILE else "w", encoding="utf-8") as file:
                    file.write(block)
                os.utime(name, (time.time() - 60,) * 2)  # spares the wait for a file that may still be growing
            elif language == "sh":
                printed = ""
                for command in COMMAND.findall(block):
                    code, output = run_command(command, patch)
                    assert code == int(command.endswith("# exits with 1")), (command, output)
                    printed += output
            elif language == "text":
                assert is_shown_by(block, printed), f"The page shows:\n{block}\nThe commands printed:\n{printed}"


@pytest.fixture(scope="module")
def tutorial_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    follow(TUTORIAL.read_text(), folder)
    return folder / "site"


def test_the_tutorial_prints_what_it_shows(tutorial_project):
    assert (tutorial_project / "lake" / "catalog.duckdb").exists()


def test_the_chinese_tutorial_has_the_same_steps_and_prints_what_it_shows(tmp_path):
    assert BLOCK.findall(CHINESE_TUTORIAL.read_text()) == BLOCK.findall(TUTORIAL.read_text())
    follow(CHINESE_TUTORIAL.read_text(), tmp_path)


@pytest.mark.parametrize("page", [page for page in HOW_TOS if page != BI_TOOL], ids=lambda page: page.name)
def test_a_how_to_page_can_be_followed(page, request, tmp_path):
    """A page makes a project of its own, or else continues the tutorial."""
    if re.search(r"(?m)^meterlake init", text := page.read_text()):
        follow(text, tmp_path)
    else:
        follow(text, shutil.copytree(request.getfixturevalue("tutorial_project"), tmp_path / "site", symlinks=True))


def test_a_bi_tool_finds_the_exported_table(tutorial_project, tmp_path):
    project = shutil.copytree(tutorial_project, tmp_path / "site", symlinks=True)
    with live.postgres() as url:
        text, replaced = re.subn(r'postgresql://[^"\s]+', url, BI_TOOL.read_text())
        assert replaced == 1
        follow(text, project)
        (query,) = (block for language, _, block in examples(BI_TOOL) if language == "sql")
        with psycopg.connect(url) as database:
            assert sorted(row[2] for row in database.execute(query)) == [120, 180, 300]


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "reference_pages.py"))["pages"]()
    outdated = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not outdated, f"The source has changed. Run scripts/docs, and commit docs/reference/: {outdated}"


def test_the_first_page_of_the_manual_lists_every_other():
    index = ROOT / "docs" / "index.md"
    listed = {(index.parent / path).resolve() for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert [
        page.name for page in PAGES if page.resolve() not in listed and page not in (index, ROOT / "README.md")
    ] == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in (CONTRIBUTING, TUTORIAL, CHINESE_TUTORIAL, *HOW_TOS)],
    ids=lambda page: page.name,
)
def test_examples_run_in_the_demo(page, demo, tmp_path, monkeypatch):
    site = Site(shutil.copytree(demo, tmp_path / "demo"), NOW)
    monkeypatch.chdir(site.folder)
    for _, name, text in examples(page):
        if name:
            site.write(name, text)
    code, output = site.cli("run")
    assert code == 0, output
    for language, name, text in examples(page):
        if name:
            continue
        if language == "sh":
            for line in text.splitlines():
                code, output = site.cli(*shlex.split(line)[1:])
                assert code == 0, (line, output)
        elif language == "sql":
            assert site.rows(text), text
        elif language == "python":
            exec(text, {})
        elif language == "yaml":
            launchpad = yaml.safe_load(text)
            kind = operator_settings.Replay if "delivery" in launchpad else operator_settings.Repair
            assert kind(**launchpad).model_fields_set >= launchpad.keys() <= kind.model_fields.keys()
        else:
            # These name servers, so they are read and never run.
            (tmp_path / settings.FILE).write_text(f'timezone = "UTC"\n{text}')
            assert all(getattr(settings.load(tmp_path), name) for name in tomllib.loads(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_python_page_names_every_method_and_type():
    page = (ROOT / "docs" / "python.md").read_text()
    methods = [name for name in vars(Project) if not name.startswith("_")]
    types = [name for name in meterlake.__all__ if not name.startswith("Explained")]  # named by their pattern
    assert [name for name in (*methods, *types) if not re.search(rf"`(Project\.)?{name}\b", page)] == []


def test_the_packages_are_listed_in_the_order_that_the_linter_holds():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if "containers" in contract)
    section = CONTRIBUTING.read_text().split("\n## ")[1]
    listed = [cell.replace("`", "").replace(",", " |") for cell in re.findall(r"(?m)^\| (`.+?`) \|", section)]
    assert [*listed, "__main__"] == layers[::-1]


def test_the_files_that_contributors_are_sent_to_exist():
    paths = re.findall(r"`((?:[a-z_]+/)*[a-z_0-9]+\.(?:py|sql))`", CONTRIBUTING.read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "src/meterlake" / path).exists()] == []


@pytest.mark.slow
def test_the_recipes_for_contributors_work(site, tmp_path):
    checkout = tmp_path / "checkout"
    for folder in ("src", "sql"):
        shutil.copytree(ROOT / folder, checkout / folder)
    for language, name, text in examples(CONTRIBUTING):
        if language == "diff":
            before, after = re.sub(r"(?m)^(\+.*\n| )", "", text), re.sub(r"(?m)^[+ ]", "", text)
            source = (checkout / name).read_text()
            assert source.count(before) == 1, name
            text = source.replace(before, after)
        (checkout / name).write_text(text)

    site.points("*,*,PAP,Acc\n*,*,FAN,Mode\n*,*,NET,Interval")
    site.write("registry/tariffs.csv", "tariff,kind,price,unit\nhall,days_used,5,day\n")
    site.write("registry/tenants.csv", "building,tenant_sign,item,formula,tariff\nsite,Club,power,M1.PAP,hall\n")
    values = {"PAP": {0: 10, 1: 11, 2: 12, 8: 18, 9: 19}, "FAN": {0: 1, 1: 2, 2: 2}, "NET": {0: -1, 1: -2, 2: "?"}}
    lines = (
        f"M1 {funcid} 2024-03-04T0{hour}:00 {value}\n" for funcid in values for hour, value in values[funcid].items()
    )
    command = ["--project", site.folder, "--now", site.now, "run", site.write("day.log", "".join(lines))]
    done = subprocess.run(
        [sys.executable, "-m", "meterlake", *command, "--format", "logger"],
        env=os.environ | {"PYTHONPATH": str(checkout / "src")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert site.rows("SELECT format, rows_accepted FROM deliveries") == [("logger", 10)]
    assert site.rows("SELECT line, reason FROM quarantine") == [(11, "not_a_number")]
    assert site.column("SELECT state FROM servicedata_state_1d ORDER BY 1") == [1, 2]
    assert site.rows("SELECT funcid, estimated_share FROM servicedata_estimated_1d") == [("PAP", pytest.approx(6 / 24))]
    assert site.column("SELECT failing_rows FROM checks WHERE check_name = 'negative_usage' AND NOT passed") == [1]
    assert site.rows("SELECT charge, quantity, unit, amount FROM statements") == [("days_used", 1, "day", 5)]
    wording = tomllib.loads((checkout / "src/meterlake/core/wording.toml").read_text())
    assert {"check_negative_usage", "do_negative_usage"} <= wording["checks"].keys()
