"""The schema `platform`: the platform's names and text times, for a stock DuckDB too."""

import duckdb
import pytest
from support import hours, series

from meterlake import Repair
from meterlake.storage.views import catalog

pytestmark = pytest.mark.slow


def test_the_platforms_tables_show_the_lake(new_site, monkeypatch):
    site = new_site("B,1001,10101,Acc,5min\nB,1001,7,text,\nB,1002,3,Inst,", columns="grid")
    site.write("registry/objects.csv", "building,object_sign,funcid,formula\nB,PUMPS,E,2 * servicedata_1001_10101\n")
    site.load([*series([10, 22], "1001", "10101"), *series(["on"], "1001", "7"), *series([5, 7], "1002", "3")])
    site.project.repair([Repair("1001/10101", "reading", hours(2), 30, reason="read by hand")])
    first, second, third = "20240304000000", "20240304010000", "20240304020000"
    expected = {
        "original_month WHERE funcid = 10101": [("B", 10, "10101", "1001", first), ("B", 22, "10101", "1001", second)],
        "original_present": [("B", 7, "3", "1002", second), ("B", 22, "10101", "1001", second)],
        "original_textpresent": [("B", "on", "7", "1001", first)],
        "dy_pointlist WHERE funcid <> '7'": [
            ("B", "1001", "10101", "Acc", "5min"),
            ("B", "1002", "3", "Inst", "15min"),
        ],
        f"fjd_0_near_1h WHERE meter = '1001' AND data_time = '{second}'": [("B", "1001", "10101", second, 0, 22)],
        f"fjd_2_near_5min WHERE data_time >= '{third}'": [("B", "1001", "10101", third, 2, 30)],
        "data_servicedata_1d WHERE meter = '1001'": [("B", "1001", "10101", first, pytest.approx(20))],
        "data_objectdata_1d WHERE objectSign = 'PUMPS'": [("B", first, pytest.approx(40), "PUMPS", "E")],
        "fjd_0_buildingcomputetime": [("B", third, first)],
        "fjd_0_metercomputetime WHERE meter = '1001'": [("B", "1001", "10101", first, "20240304021500")],
    }
    with duckdb.connect(site.folder / "lake" / "catalog.duckdb", read_only=True) as stock:
        for query, rows in expected.items():
            assert stock.execute(f"FROM platform.{query} ORDER BY ALL").fetchall() == rows, query
        for (name,) in stock.execute("SELECT view_name FROM duckdb_views() WHERE schema_name = 'platform'").fetchall():
            stock.execute(f"FROM platform.{name}").fetchall()
    assert second in site.cli("sql", "SELECT receivetime FROM platform.original_present")[1]
    assert second in site.cli("sql", "--as-of", "2099-01-01", "SELECT receivetime FROM platform.original_present")[1]

    made = []
    monkeypatch.setattr(catalog, "create_platform_views", lambda connection, views: made.append(views))
    site.points("B,1001,10101,Acc\nB,1001,7,text\nB,1002,3,Inst")
    site.load(series([9], "1002", "3", hours(2)))
    assert not made
    assert site.one("SELECT max(receivetime) FROM platform.original_month") == third
    assert not site.rows("FROM duckdb_views() WHERE view_name LIKE '%\\_5min' ESCAPE '\\'")
