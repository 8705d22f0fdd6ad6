"""Turns a code with values into a sentence. `wording.toml` has each code's sentence in every language."""

import tomllib
from functools import cache
from importlib import resources

MOST_FACTS = 5
"""How many values a sentence that SQL makes may have."""


@cache
def sections() -> dict[str, dict[str, list[str]]]:
    """For each section of the file, each code's English and Chinese."""
    return tomllib.loads((resources.files(__package__) / "wording.toml").read_text("utf-8"))


@cache
def sentences() -> dict[str, list[str]]:
    return {code: both for section in sections().values() for code, both in section.items()}


class Phrase(str):
    """An English sentence that keeps its code and values, so that the report can say it in another language.

    >>> phrase = Phrase("rollover", 9999.5, 0.5)
    >>> phrase, phrase.code, phrase.facts
    ('the dial wrapped from 9999.5 to 0.5', 'rollover', ('9999.5', '0.5'))
    """

    code: str
    facts: tuple[str, ...]

    def __new__(cls, code: str, *facts: object) -> "Phrase":
        texts = tuple(fact if isinstance(fact, str) else str(fact) for fact in facts)
        phrase = super().__new__(cls, sentences()[code][0].format(*texts))
        phrase.code, phrase.facts = code, texts
        return phrase

    def __getnewargs__(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.code, *self.facts
