"""The facts in `meterlake.core` as SQL macros, so that no model repeats a list of types or a code."""

from collections.abc import Iterable, Mapping

from meterlake.core import data_types, quality, units, verdicts, wording
from meterlake.core.clock import SECOND
from meterlake.core.commands import PLAIN_WORD
from meterlake.core.quality import Flag, GapEdge
from meterlake.core.verdicts import Effect, Verdict

_QUOTED = """chr(39) || replace(word, chr(39), chr(39) || '"' || chr(39) || '"' || chr(39)) || chr(39)"""
"""A word as `shlex.quote` writes it."""
_DIRECTIONS = " ".join(f"WHEN '{one}' THEN {one.direction}" for one in data_types.REGISTERS)


def _among(name: str, members: Iterable[str | int]) -> str:
    listed = ", ".join(f"'{member}'" if isinstance(member, str) else str(int(member)) for member in members)
    return f"({name}) AS {name} IN ({listed})"


def _lookup(name: str, results: Mapping[Flag, str] | Mapping[Verdict, str]) -> str:
    cases = " ".join(f"WHEN {int(code)} THEN {result}" for code, result in results.items())
    return f"({name}) AS CASE {name} {cases} END"


def _worded() -> str:
    """The English sentence of a code, with a list of texts filled in."""
    quoted = {code: english.replace("'", "''") for code, (english, _) in wording.sections()["lake"].items()}
    # A CASE would copy the expression for the code into each of its branches, which is slow to plan.
    codes, sentences = (", ".join(f"'{text}'" for text in texts) for texts in (quoted.keys(), quoted.values()))
    facts = ", ".join(f"coalesce(facts[{place + 1}], '')" for place in range(wording.MOST_FACTS))
    return f"(code, facts) AS format([{sentences}][list_position([{codes}], code)], {facts})"


def statements() -> dict[str, str]:
    """The statement that creates each macro.

    >>> statements()["type_is_mean"]
    "CREATE OR REPLACE MACRO type_is_mean(data_type) AS data_type IN ('Inst', 'AcIn');"
    """
    definitions = {
        "type_is_numeric": _among("data_type", data_types.NUMERIC),
        "type_is_register": _among("data_type", data_types.REGISTERS),
        "type_is_interval": _among("data_type", data_types.INTERVALS),
        "type_is_level": _among("data_type", data_types.LEVELS),
        "type_is_mean": _among("data_type", data_types.MEANS),
        "type_direction": f"(data_type) AS CASE data_type {_DIRECTIONS} ELSE 0 END",
        "size_of_unit": f"(unit) AS {units.sql_size('unit')}",
        "unit_per_hour": f"(unit) AS {units.sql_per_hour('unit')}",
        "shell_word": f"(word) AS CASE WHEN regexp_full_match(word, '{PLAIN_WORD}') THEN word ELSE {_QUOTED} END",
        "offer": "(words) AS 'meterlake ' || array_to_string([shell_word(word) FOR word IN words], ' ')",
        "worded": _worded(),
        "flag_passed_on": _lookup("flag", {flag: str(int(flag.passed_on)) for flag in Flag}),
        "flag_estimated": f"() AS {int(Flag.ESTIMATED)}",
        "gap_at_start": f"() AS {int(GapEdge.START)}",
        "gap_at_end": f"() AS {int(GapEdge.END)}",
        "flag_finer": f"() AS {int(Flag.FINER_THAN_THE_COLLECT_CYCLE)}",
        "finer_ratio": f"() AS {quality.FINER_RATIO}",
        "gap_cycles": f"() AS {quality.GAP_CYCLES}",
        "longest_gap": f"() AS {quality.LONGEST_GAP // SECOND}",
        "stale_cycles": f"() AS {quality.STALE_CYCLES}",
        "verdict_name": _lookup("kind", {verdict: f"'{verdict.name.lower()}'" for verdict in Verdict}),
        "verdict_for_habit": (
            f"(falls) AS CASE WHEN falls THEN {Verdict.RUNS_BACKWARD:d} ELSE {Verdict.KEEPS_RESTARTING:d} END::TINYINT"
        ),
        "verdict_event": _lookup("kind", {verdict: f"'{verdict.event}'" for verdict in Verdict if verdict.event}),
        "verdict_sets_aside": _among("kind", verdicts.SET_ASIDE),
        "verdict_is_estimate": _among("kind", verdicts.with_effect(Effect.ESTIMATED)),
    }
    return {name: f"CREATE OR REPLACE MACRO {name}{definition};" for name, definition in definitions.items()}
