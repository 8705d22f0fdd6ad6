"""What `import meterlake` offers, and that its types tell the truth."""

import dataclasses
import inspect
import subprocess
import sys
from types import UnionType
from typing import TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest
from support import hours, series

import meterlake
from meterlake import Project, Repair
from meterlake.config import options
from meterlake.config.keywords import Column, Columns, Duration, Location, Texts
from meterlake.config.mapping import Mapping, cycle
from meterlake.config.settings import Export
from meterlake.core import answers, deliveries, errors, explanation, results


def assert_is(value, kind, item=None, place="the answer"):
    """Hold a value to a type. `item` is what the type variable of an `Excerpt` stands for."""
    kind = item if isinstance(kind, TypeVar) else kind
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if is_typeddict(origin):
        hints = get_type_hints(origin)
        assert origin.__required_keys__ <= value.keys() <= hints.keys(), (place, value.keys() ^ hints.keys())
        for name, found in value.items():
            assert_is(found, hints[name], arguments[0] if arguments else None, f"{place}.{name}")
    elif origin in (list, dict):
        assert isinstance(value, origin), place
        for found in value.values() if origin is dict else value:
            assert_is(found, arguments[-1], item, place)
    elif origin in (Union, UnionType):
        fitting = [one for one in arguments if isinstance(value, get_origin(one) or one)]
        assert fitting, (place, value)
        assert_is(value, fitting[0], item, place)
    else:
        assert isinstance(value, kind), (place, value)


def keyword_types(field):
    """The types that a keyword argument may have, given how its option is read."""
    if field.metadata["read"] in (options.duration, cycle) or field.name == "period_length":
        return [Duration]
    if field.metadata["about"].startswith("COL") and "=TEXT" not in field.metadata["about"]:
        return [Columns if field.default == () else Column]
    return {
        tuple[str, ...]: [Texts],
        str: [str, Location],
        float | None: [float],
        float | str | None: [float | str],
    }.get(field.type, [field.type])


@pytest.mark.parametrize(("keywords", "kind"), [(meterlake.MappingOptions, Mapping), (meterlake.ExportOptions, Export)])
def test_the_keyword_arguments_are_the_flags(keywords, kind):
    flags = {field.name: field for field in dataclasses.fields(kind) if field.metadata["about"]}
    hints = get_type_hints(keywords)
    assert hints.keys() == flags.keys()
    assert {name: hint for name, hint in hints.items() if hint not in keyword_types(flags[name])} == {}
    assert not keywords.__required_keys__


def test_importing_loads_no_heavy_library():
    script = """if True:
        import sys, meterlake
        assert not hasattr(meterlake, "Repairs")
        print(sorted({"numpy", "pyarrow", "duckdb", "sqlglot", "polars", "dagster"} & sys.modules.keys()))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_every_error_result_and_answer_is_exported():
    exported = {name: getattr(meterlake, name) for name in meterlake.__all__}
    declared = {
        name: kind
        for module in (errors, results, deliveries, answers, explanation)
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__ and not name.startswith("_")
    }
    assert declared.keys() - exported.keys() == {"Derivation", "FigureColumns"}  # only bases of Explanation
    assert exported["Repair"].__module__ == "meterlake.operations.repairs"


def test_every_method_of_project_is_public_and_documented():
    names = [name for name in vars(Project) if not name.startswith("__")]
    assert [name for name in names if name.startswith("_") or not getattr(Project, name).__doc__] == []


@pytest.mark.slow
def test_answers_have_the_keys_and_types_that_they_declare(new_site):
    site = new_site("*,*,PAP,Acc\n*,*,T,Inst\n*,*,ON,Boolv\n*,*,NOTE,text")
    dial = [100 + hour + hour % 3 / 4 for hour in range(60)]
    dial[5], dial[10:14] = 0, [None] * 4
    site.load([*series(dial), *series([20, 21, 22], funcid="T"), *series([0, 1, 0], funcid="ON")])
    site.load([*series([dial[0] - 1]), *series(["open"], funcid="NOTE")])
    project = site.project
    project.repair(Repair("M1/PAP", "set_aside", hours(20), reason="a test run"))
    site.drop("next.csv", "not read")

    assert_is(project.status(), meterlake.Status)
    assert_is(sources := project.sources(), list[meterlake.SourceStatus])
    assert sources[0]["ready"] == ["next.csv"]
    assert_is(scores := project.backtest(gaps=3), list[meterlake.BacktestScore])
    assert scores[0]["gaps"] == 3

    found = {}
    tables = dict.fromkeys(("original", "fjd_15min", "fjd_1d", "servicedata_1d", "servicedata_max_1d"), "PAP")
    for table, funcid in (
        tables | {"fjd_statinst_1d": "T", "servicedata_state_1d": "ON", "original_text": "NOTE"}
    ).items():
        found[table] = project.explain(table, ["M1", funcid], hours(0))
        assert_is(found[table], meterlake.Explanation, place=table)
    assert all(found["servicedata_1d"][name]["items"] for name in ("slots", "events", "repairs", "readings", "files"))
    assert [row["status"] for row in found["original"]["readings"]["items"]] == ["in force", "superseded"]
    assert len(found["servicedata_state_1d"]["states"]) == 2


@pytest.mark.slow
def test_explanations_of_formulas_and_bills_have_the_types_that_they_declare(tmp_path):
    project, _ = Project.demo(tmp_path / "demo", now="2024-04-03")
    for table, key in (
        ("objectdata_1d", "LN/hvac/share"),
        ("energydata_max_1d", "LN/electricity/01B00"),
        ("energydata_per_area_1d", "LN/electricity/01000"),
        ("cost", "tenantdata/LN/晨光设计 Floor 1/water"),
    ):
        found = project.explain(table, key, "2024-03-20", limit=3)
        assert found["data_value"] and found["operands"]["items"], table
        assert_is(found, meterlake.Explanation, place=table)


def test_export_takes_a_path(site, tmp_path):
    site.load(series([1, 2.5]))
    (sent,) = site.project.export("SELECT data_value FROM servicedata_1d", to=tmp_path / "days.csv").exported
    assert (sent["rows"], (tmp_path / "days.csv").read_text().split()) == (1, ["data_value", "1.5"])
