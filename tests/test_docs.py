"""The manual's examples run, and its links lead somewhere. A `console` block is only shown."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from support import Site

from meterlake import Project
from meterlake.config import settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
NOW = "2024-04-03"


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] not in ("console", "text")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Project.demo(tmp_path_factory.mktemp("docs") / "demo", now=NOW)[0].folder


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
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
        else:
            # These name servers, so they are read and never run.
            (tmp_path / settings.FILE).write_text(f'timezone = "UTC"\n{text}')
            assert all(getattr(settings.load(tmp_path), name) for name in tomllib.loads(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
