"""Ids and texts are held to their limits on every way in, and the cost of a wide file follows its cells."""

import json

import pytest
from support import csv_text, efile, series

from meterlake.core.errors import RegistryError, UsageError
from meterlake.formats.limits import ID_CHARACTERS, TEXT_CHARACTERS
from meterlake.formats.sheet import Block
from meterlake.ingest.arrivals import identify

pytestmark = pytest.mark.slow

LONGEST_ID, LONG_ID = "楼" * ID_CHARACTERS, "x" * (ID_CHARACTERS + 1)
LONG_TEXT = "t" * (TEXT_CHARACTERS + 1)


def causes(site):
    return site.column("SELECT detail FROM quarantine WHERE reason = 'too_long' ORDER BY detail")


def test_a_row_with_a_long_id_or_text_is_quarantined_in_every_format(site):
    site.points("*,*,PAP,Acc\n*,*,NOTE,Text")
    rows = series([1], LONGEST_ID) + series([1], LONG_ID) + series([1], funcid=LONG_ID)
    notes = series([LONG_TEXT[1:], LONG_TEXT, LONG_TEXT[1:]], funcid="NOTE")
    fields = "meter", "funcid", "receivetime", "data"
    records = [dict(zip(fields, map(str, row), strict=True)) for row in rows + notes]
    site.drop("a.csv", csv_text(rows + notes))
    site.drop("b.json", json.dumps([one | {"building": "J"} for one in records]))
    site.drop("c.messages", "".join(json.dumps({"payload": one, "building": "Q"}) + "\n" for one in records))
    site.drop(*efile(rows + notes))
    result = site.run()
    counts = [(one["status"], one["rows_read"], one["rows_quarantined"]) for one in result.deliveries]
    assert counts == [("loaded", 6, 3)] * 4
    assert site.rows("SELECT DISTINCT meter, funcid FROM original") == [(LONGEST_ID, "PAP")]
    assert site.column("SELECT length(data) FROM original_text") == [TEXT_CHARACTERS] * 8
    assert causes(site)[0] == "the funcid 'xxxxxxxxxxxxxxxxxxxx...' has 257 characters, past the limit of 256"
    assert len(causes(site)) == 12


def test_an_id_counts_with_its_suffix_and_a_cell_that_is_not_stored_has_no_limit(site):
    rows = [f"{'m' * 200},{part},2024-03-04 00:00,1,{LONG_TEXT}" for part in ("a" * 55, "b" * 56)]
    file = site.write("a.csv", "\n".join(["id,part,when,kWh,remark", *rows, ""]))
    site.run(file, time="when", value="kWh", meter="id", meter_suffix="part", type="Acc")
    assert site.column("SELECT length(meter) FROM original") == [ID_CHARACTERS]
    assert len(causes(site)) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"time": "when", "value": "2..3", "wide": "meters"},
        {"time": "when", "value": "A", "meter_id": LONG_ID},
        {"time": "when", "value": "A", "building": LONG_ID},
        {"time": "when", "value": "A", "funcid_prefix": LONG_ID[1:]},
        {"table": "loose"},
        {"dir_id": LONG_ID},
    ],
)
def test_a_long_id_from_a_header_or_an_option_rejects_the_file(site, options):
    (entry,) = site.run(site.write("a.csv", f"when,A,{LONG_ID}\n2024-03-04 00:00,1,2\n"), **options).rejected
    assert "past the limit of 256" in entry["reason"] and len(entry["reason"]) < 300


def test_tables_and_submissions(site):
    site.configure('regions = ["DQ"]')
    site.run(site.write("a.csv", f"a,b\n1,fine\n2,{LONG_TEXT}\n"), table="loose")
    assert (site.column("SELECT b FROM loose"), len(causes(site))) == (["fine"], 1)
    rows = [{"name": LONGEST_ID}, {"name": LONG_ID}, {"name": "W", "note": LONG_TEXT}, {"name": "V", "id": LONG_ID}]
    document = {"submission": "register", "mdType": "WELL", "dataRegion": "DQ", "data": rows}
    site.run(site.write("a.submission.json", json.dumps(document)))
    assert site.column("SELECT name FROM cd_well") == [LONGEST_ID]
    assert site.one("SELECT count(*) FROM submission_verdicts WHERE reason LIKE '%past the limit%'") == 3


def test_the_registry_and_rename(site):
    site.load(series([1, 2]))
    with pytest.raises(UsageError, match="past the limit of 256"):
        site.project.rename("B/M1", f"B/{LONG_ID}", reason="test")
    for row, place in ((f"B,{LONG_ID},PAP,Acc,", "column meter"), (f"B,M1,PAP,Acc,{LONG_TEXT}", "column name")):
        site.points(row, "name")
        with pytest.raises(RegistryError, match=f"past the limit.*line 2, {place}"):
            site.run()


def test_a_lake_that_holds_a_huge_id_builds_and_is_restored(site, monkeypatch):
    huge = "x" * 100_000
    with monkeypatch.context() as patch:
        patch.setattr(identify, "READ_RULES", None)
        site.load(series(range(25)) + series([5, 29], huge, step=20 * 86400))
        mapped = site.write("a.csv", "when,kWh\n2024-03-04 00:00,1\n2024-03-04 01:00,3\n")
        site.run(mapped, time="when", value="kWh", meter_id=f"{huge}2", type="Acc")
    query = "SELECT length(meter), round(sum(data_value), 6) FROM servicedata_1d GROUP BY 1 ORDER BY 1"
    assert site.rows(query) == [(2, 24), (100_000, 24), (100_001, 2)]
    assert not site.project.restore((site.folder / "lake").rename(site.folder / "old-lake")).problems
    assert site.rows(query) == [(2, 24), (100_000, 24), (100_001, 2)]
    assert site.column("SELECT DISTINCT meter FROM anomaly_features_1d") == ["M1"]


@pytest.mark.parametrize(("stamps", "settled"), [(("02:00", "02:30", "02:00", "02:30"), 4), (("02:30",), 1)])
def test_a_wide_row_in_the_repeated_hour_is_spelled_out_once(new_site, monkeypatch, stamps, settled):
    site, meters, spelled = new_site(timezone="Europe/Berlin"), 60, []
    raw = Block.raw
    monkeypatch.setattr(Block, "raw", lambda block, rows: spelled.extend(rows) or raw(block, rows))
    rows = [f"2023-10-29 {stamp}" + ",1" * meters for stamp in ("01:30", *stamps, "03:00")]
    file = site.write("a.csv", "\n".join(["when," + ",".join(f"M{n}" for n in range(meters)), *rows, ""]))
    site.run(file, time="when", value="M*", wide="meters", type="Interval")
    assert site.one("SELECT count(*) FROM original") == (2 + settled) * meters
    assert site.column("SELECT raw FROM quarantine") == []
    assert len(spelled) == len(stamps)
