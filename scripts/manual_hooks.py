"""MkDocs hooks that put the changelog, which lies outside docs/, into the site."""

from pathlib import Path

from mkdocs.structure.files import File

CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"


def on_files(files, config):
    text = CHANGELOG.read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, CHANGELOG.name, content=text))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace(f"../{CHANGELOG.name}", CHANGELOG.name)
