"""A check that compares all points of a lake must be able to spill to disk."""

import duckdb
import pytest

from meterlake.models import files, rule_macros


@pytest.mark.slow
def test_lookalikes_are_found_among_more_points_than_their_names_fit_in_memory(tmp_path):
    limits = {"memory_limit": "100MB", "threads": 2, "temp_directory": str(tmp_path)}
    with duckdb.connect(config=limits) as connection:
        connection.execute(rule_macros.statements()["worded"])
        connection.execute("""
            CREATE VIEW point_activity AS
                SELECT 'B' AS building, 'M' || range AS meter, 'PAP' AS funcid FROM range(2000000);
            CREATE VIEW point_settings AS FROM point_activity UNION ALL SELECT 'B', 'm 77.', 'PAP'""")
        query = (files.packaged("sql") / "checks" / "lookalike_points.sql").read_text("utf-8")
        ((_, facts, detail),) = connection.sql(query).fetchall()
    assert facts == ["B/M77/PAP, B/m 77./PAP"] and "B/M77/PAP and B/m 77./PAP" in detail
