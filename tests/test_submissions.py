"""Master data and structured tables, as files in the inbox."""

import datetime as dt
import json
import random

import pytest

from meterlake import MeterlakeError
from meterlake.registry.declarations import MASTER_TYPES

pytestmark = pytest.mark.slow

TESTS = {
    "table": "well_test",
    "code": "WTST",
    "key": ["well_id", "tested"],
    "columns": {
        "well_id": {"references": "CD_WELL"},
        "tested": "date",
        "oil": {"type": "double", "required": True},
        "note": "text",
    },
}
WELL = "WELLDQ000000001"


def submit(site, submission, data=None, **fields):
    """The verdicts, or why the whole was rejected."""
    site.files += 1
    document = {"submission": submission, "dataRegion": "DQ", "table": "well_test", "data": data, "n": site.files}
    site.drop(f"{site.files}.json", json.dumps(document | fields))
    (entry,) = site.run().deliveries
    query = "SELECT verdict, coalesce(id, reason) FROM submission_verdicts WHERE delivery_id = ? ORDER BY line"
    return entry["reason"] if entry["status"] == "rejected" else site.rows(query, entry["delivery_id"])


def failing(site):
    return dict(site.rows("SELECT check_name, detail FROM checks WHERE NOT passed"))


@pytest.fixture
def wells(site):
    submit(site, "register", [{"name": "杏1"}], mdType="CD_WELL")
    submit(site, "declare", **TESTS)
    return site


def test_every_type_of_master_data_gets_ids(site):
    for name in MASTER_TYPES:
        rows = [{"name": "a", "dataRegion": "DQ"}, {"name": "a", "dataRegion": "LH"}]
        site.drop(
            f"{name}.submission.json", json.dumps({"data": rows, "mdType": name.upper(), "submission": "register"})
        )
    assert site.run().exit_code == 0
    ids = site.column("SELECT id FROM submission_verdicts")
    assert sorted(ids) == sorted(
        f"{code}{region}000000001" for code in MASTER_TYPES.values() for region in ("DQ", "LH")
    )


def test_a_logical_key_has_one_id_and_sources_map_to_it(site):
    rows = [
        {"name": "W1", "sourceId": 7, "depth": 1200},
        {"name": " W1 ", "depth": 1300},
        {"name": "W1"},
        {"code": "x"},
    ]
    found = submit(site, "register", rows, mdType="WELL", configId="erp")
    assert [verdict for verdict, _ in found] == ["inserted", "updated", "unchanged", "refused"]
    rows = [{"sourceId": "A", "id": WELL}, {"sourceId": "B", "name": "W1"}, {"sourceId": "C", "name": "W2"}]
    assert submit(site, "mapping", rows, mdType="CD_WELL", configId="gis")[:2] == [("mapped", WELL)] * 2
    assert site.rows("SELECT id, attributes FROM cd_well") == [(WELL, '{"depth": 1300}')]
    assert site.column("SELECT source_id FROM master_mappings ORDER BY 1") == ["7", "A", "B"]
    assert site.rows("SELECT rows_accepted, rows_duplicate, rows_quarantined FROM deliveries ORDER BY name") == [
        (2, 1, 1),
        (2, 0, 1),
    ]


def test_each_bad_row_has_its_reason_and_the_others_stand(wells):
    good = {"well_id": WELL, "tested": "2024-03-04", "oil": 1.5}
    bad = {
        "not an id in CD_WELL": {"well_id": "WELLDQ000000002"},
        "not a date": {"tested": "04/03/2024"},
        "not a double": {"oil": "1,5"},
        "oil is required": {"tested": "2024-03-05", "oil": None},
        'Did you mean "note"': {"notes": "x"},
        "update it instead": {"oil": 2},
        "dataRegion": {"dataRegion": "LH"},
        "not a text": {"note": "\ud800"},
    }
    first, *rest = submit(wells, "insert", [good, *(good | change for change in bad.values())])
    assert first == ("inserted", "WTSTDQ000000001")
    for (verdict, reason), message in zip(rest, bad, strict=True):
        assert (verdict, message in reason) == ("refused", True), reason


@pytest.mark.parametrize("seed", range(2))
def test_any_changes_leave_what_a_dictionary_would_hold(wells, seed):
    chance, held, ids = random.Random(seed), {}, {}
    for operation in ("upsert", *chance.choices(("insert", "update", "upsert", "delete"), k=6)):
        rows = [
            {"well_id": WELL, "tested": f"2024-03-0{chance.randint(1, 6)}", "oil": chance.randint(1, 3)}
            for _ in range(5)
        ]
        for row, (verdict, row_id) in zip(rows, submit(wells, operation, rows), strict=True):
            day = row["tested"]
            if operation == "delete":
                held.pop(day, None)
            elif operation == "upsert" or (day in held) == (operation == "update"):
                held[day] = row["oil"]
            assert verdict == "refused" or ids.setdefault(day, row_id) == row_id
    assert dict(wells.rows("SELECT tested::VARCHAR, oil FROM well_test")) == held
    assert wells.one("SELECT count(*) FROM well_test_history") == wells.one(
        "SELECT count(*) FROM submission_verdicts WHERE table_name = 'well_test' AND verdict LIKE '%ted'"
    )
    assert failing(wells).keys() <= {"mostly_readable"}


def test_a_spreadsheet_fills_a_declared_table_which_models_read_and_dagster_shows(wells):
    wells.write(
        "sql/oil.sql", "SELECT name, sum(oil) AS oil FROM well_test JOIN cd_well ON cd_well.id = well_id GROUP BY 1"
    )
    wells.run(
        wells.write("t.csv", f"dataRegion;Well_ID;tested;oil\nDQ;{WELL};2024/3/4;2\n\nDQ;{WELL};20240305;3"),
        table="well_test",
    )
    assert wells.rows("FROM oil") == [("杏1", 5)]
    graph = wells.workspace.graph()
    assert graph.nodes["well_test"].inputs == ("deliveries", "cd_well")
    assert {check.name for check in graph.checks if check.table == "well_test"} == {
        "well_test_row_count",
        "well_test_references",
    }


def test_the_checks_find_a_dangling_reference_and_who_is_late(wells):
    deadline = {
        "every": "month",
        "within": "5 days",
        "since": "2024-04-01",
        "column": "tested",
        "owed_by": ["DQ", "LH"],
    }
    submit(wells, "declare", **TESTS, deadline=deadline)
    submit(wells, "insert", [{"well_id": WELL, "tested": day, "oil": 1} for day in ("2024-04-30", "2024-05-01")])
    assert wells.rows(
        "SELECT data_region, month(period), status FROM well_test_due WHERE period < '2024-06-01' ORDER BY ALL"
    ) == [
        ("DQ", 4, "late"),
        ("DQ", 5, "on time"),
        ("LH", 4, "overdue"),
        ("LH", 5, "owed"),
    ]
    wells.now = "2024-06-06 12:00"
    wells.run()
    assert str(dt.date(2024, 5, 1)) in failing(wells)["well_test_deadline"]
    submit(wells, "delete", [{"id": WELL}], table="cd_well")
    assert WELL in failing(wells)["well_test_references"]


def test_a_table_with_rows_can_only_gain_columns(wells):
    submit(wells, "insert", [{"well_id": WELL, "tested": "2024-03-04", "oil": 1}])
    assert "columns can be added" in submit(wells, "declare", **TESTS | {"key": ["well_id"]})
    assert "of its own" in submit(wells, "declare", **TESTS | {"table": "original", "code": "ORIG"})
    assert "no other table has" in submit(wells, "declare", **TESTS | {"table": "other"})
    submit(wells, "declare", **TESTS | {"columns": TESTS["columns"] | {"gas": "long"}})
    assert wells.rows("SELECT oil, gas FROM well_test") == [(1, None)]
    with pytest.raises(MeterlakeError, match="another submission"):
        wells.project.withdraw("3.json")


def test_a_document_is_kept_with_its_metadata(site):
    assert site.cli("run", site.write("log.csv", "a,b\n1,2"), "--dir-id", "reports", "--metadata", "井=杏1")[0] == 0
    assert site.rows("SELECT dir_id, name, metadata FROM documents") == [("reports", "log.csv", ["井=杏1"])]
