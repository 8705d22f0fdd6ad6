"""Which row of master data a submitted row means."""

import json

import pytest
from fastapi import HTTPException

from meterlake.ingest.submissions import documents, matching
from meterlake.service import submitting

pytestmark = pytest.mark.slow

ROWS = "SELECT right(id, 9)::INT, name FROM cd_equip ORDER BY 1"


def equip(number):
    return f"EQUIDQ{number:09}"


def submit(site, *submissions):
    """Each is an operation, a source system and rows. Returns the verdicts, with the serial number or the reason."""
    first = site.files + 1
    for operation, system, rows in submissions:
        site.files += 1
        head = {"submission": operation, "mdType": "CD_EQUIP", "dataRegion": "DQ", "configId": system}
        site.write(f"named/{site.files:03}.submission.json", json.dumps(head | {"data": rows, "n": site.files}))
    site.run(*sorted((site.folder / "named").glob("*"))[first - 1 :])  # In a file that is named, no namesake waits.
    query = """SELECT verdict || ' ' || coalesce(right(id, 9)::INT::TEXT, verdicts.reason)
        FROM submission_verdicts AS verdicts JOIN deliveries USING (delivery_id) WHERE name >= ? ORDER BY name, line"""
    return site.column(query, f"{first:03}")


def test_namesakes_stay_apart_and_rows_are_renamed_by_id_or_source_id(site):
    pumps = [{"name": "泵", "sourceId": "001", "kw": 1}, {"name": "泵", "sourceId": "002", "kw": 2}]
    found = submit(
        site,
        ("register", "erp", pumps),
        ("register", "erp", [pumps[1], {"name": "泵", "sourceId": "003"}, {"name": "泵"}]),
        ("register", "erp", [{"name": "风机", "sourceId": "001"}, {"id": equip(2), "name": "阀"}]),
        ("register", "gis", [{"name": "泵", "sourceId": "G"}, {"name": "泵", "sourceId": "H"}]),
        ("delete", "erp", [{"sourceId": "003"}, {"sourceId": "001", "name": "泵"}]),
        ("register", "erp", [{"id": equip(2), "sourceId": "001"}, {"name": "泵", "sourceId": "003"}]),
    )
    assert found == [
        *("inserted 1", "inserted 2", "unchanged 2", "inserted 3"),
        f"refused 3 rows have this name; give the id of the one that is meant: {equip(1)}, {equip(2)}, {equip(3)}",
        *("updated 1", "updated 2", "mapped 3", "inserted 4", "deleted 3"),
        f"refused {equip(1)} has another logical key, register the row to change it",
        f"refused sourceId '001' is {equip(1)}, not {equip(2)}; use mapping to change that",
        "inserted 3",
    ]
    assert site.rows(ROWS) == [(1, "风机"), (2, "阀"), (3, "泵"), (4, "泵")]
    assert site.column("SELECT attributes FROM cd_equip ORDER BY id")[:2] == ['{"kw": 1}', '{"kw": 2}']
    assert site.column("SELECT check_name FROM checks WHERE NOT passed AND check_name LIKE 'cd_%'") == []


def test_generated_ids_avoid_those_that_are_brought_in(site):
    last = 999_999_999
    found = submit(
        site,
        ("register", "", [{"name": "a"}, {"name": "b", "id": equip(1)}, {"name": "c", "id": "WELLDQ000000009"}]),
        ("register", "", [{"name": "d", "id": equip(last)}, {"name": "e"}]),
        ("register", "", [{"name": "f"}]),
    )
    assert "is not EQUIDQ and 9 digits" in found[2]
    assert site.rows(ROWS) == [(1, "b"), (2, "a"), (3, "e"), (4, "f"), (last, "d")]


def test_a_declared_key_stays_unique(site):
    columns = {"plant": "text", "tag": "text", "name": "text"}
    declaration = {"submission": "declare", "table": "cd_equip", "key": ["plant", "tag"], "columns": columns}
    site.drop("0.submission.json", json.dumps(declaration))
    rows = [{"plant": "P", "tag": tag, "sourceId": source} for tag, source in ("a1", "b2", "a3")]
    changes = [{"sourceId": "2", "tag": "a"}, {"sourceId": "2", "tag": "c"}]
    taken = f"refused {equip(1)} has this logical key; if it is the same thing, use mapping"
    site.run()
    found = submit(site, ("register", "erp", rows), ("register", "erp", changes))
    assert found == ["inserted 1", "inserted 2", taken, taken, "updated 2"]


def test_rows_matched_by_the_first_rules_keep_their_ids_through_restores(new_site, monkeypatch):
    site = new_site()
    rows = [{"name": name, "sourceId": source} for name, source in ("a1", "a2", "b1")]
    with monkeypatch.context() as patch:
        patch.setattr(documents, "BY_ID_FIRST", matching.BY_KEY_ONLY)
        submit(site, ("register", "erp", [*rows, {"name": "c", "id": equip(7)}]))
    submit(site, ("register", "erp", [{"name": "a", "sourceId": "3"}, {"name": "d", "sourceId": "1"}]))
    for _ in range(2):
        old, site = site, new_site()
        site.project.restore(old.folder / "lake")
        assert site.rows(ROWS) == old.rows(ROWS) == [(1, "a"), (2, "d"), (3, "a")]


@pytest.mark.parametrize("extra", [{"mdType": "CD_WELL"}, {"dataRegion": "LH"}, {"submission": "delete"}])
def test_a_body_may_repeat_its_url_but_not_contradict_it(extra):
    agreeing = {"data": [], "mdType": "EQUI", "dataRegion": "DQ"}
    assert submitting._document(submitting.Rows(**agreeing), "cd_equip", "register", "DQ")["dataRegion"] == "DQ"
    with pytest.raises(HTTPException, match="but the URL's is"):
        submitting._document(submitting.Rows(**agreeing | extra), "cd_equip", "register", "DQ")
