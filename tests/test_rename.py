"""Merging a meter or point that was loaded under a wrong id."""

import shlex

import pytest
from support import assert_same_figures, csv_text, hours, series

from meterlake.core.errors import UsageError
from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.merging.renames import Renames, label

pytestmark = pytest.mark.slow


def usage(site):
    return dict(site.rows("SELECT meter || '/' || funcid, sum(data_value) FROM servicedata_1d GROUP BY 1"))


def renames(*pairs):
    return Renames({old.replace("/", SEPARATOR): new.replace("/", SEPARATOR) for old, new in pairs})


def test_chains_are_followed_and_a_point_comes_before_its_meter():
    chain = renames(("B/A/P", "B/X/Q"), ("B/A/", "B/N/"), ("B/N/", "C/Z/"))
    found = [label(chain.resolve(key.replace("/", SEPARATOR))) for key in ("B/A/P", "B/A/R", "B/AA/P")]
    assert found == ["B/X/Q", "C/Z/R", "B/AA/P"]
    circle = renames(("B/A/", "B/N/"), ("B/N/P", "B/A/P"))
    with pytest.raises(UsageError, match="circle"):
        circle.destinations(circle.targets)


def test_a_rename_holds_for_past_and_future_survives_restore_and_is_revoked(site):
    site.load(series(range(100, 111), "OLD") + series([1, 8], "OTHER"))
    site.load(series(range(111, 121), "NEW", start=hours(11)))
    assert site.project.rename("B/OLD", "B/NEW", reason="typo", preview=True).moved
    assert site.rows("FROM repairs") == []
    code, said = site.cli("rename", "B/OLD", "B/NEW", "--reason", "typo")
    rename_id = site.one("SELECT repair_id FROM repairs")
    assert (code, f"Recorded rename {rename_id} of B/OLD to B/NEW." in said) == (0, True), said
    restated = "SELECT meter, old_value, new_value FROM restatements WHERE contains(cause, ?) ORDER BY 1"
    assert site.rows(restated, f"rename {rename_id}") == [("NEW", 9, 20), ("OLD", 10, None)]
    site.load(series([121], "OLD", start=hours(21)))
    assert usage(site) == {"NEW/PAP": 21, "OTHER/PAP": 7}
    site.assert_equals_rebuild()

    before = site.figures()
    (site.folder / "lake").rename(site.folder / "old")
    assert site.project.restore(site.folder / "old").exit_code == 0
    assert_same_figures(site.figures(), before)

    site.project.revoke(rename_id, reason="two meters after all")
    assert usage(site) == {"OLD/PAP": 21, "NEW/PAP": 9, "OTHER/PAP": 7}
    site.assert_equals_rebuild()


def test_what_cannot_be_renamed_is_refused(site):
    site.load(series([1, 2], "A") + series([3, 4], "N", start=hours(1)) + series([5, 6], "R"))
    assert "At 1 instant(s)" in site.project.rename("B/A", "B/N", reason="typo").notes[0]
    site.cli("repair", "B/R/PAP", "--time", hours(0), "--set-aside", "--reason", "test")
    version = site.workspace.snapshot().version
    for old, new, reason, message in [
        ("B/N", "B/A", "r", "circle: B/"),
        ("B/N/PAP", "B/A/PAP", "r", "circle: B/"),
        ("B/A", "B/R", "r", "already renamed to B/N"),
        ("B/N", "B/N", "r", "both the old id and the new"),
        ("B/N", "B/R/PAP", "r", "not the id of a meter"),
        ("B/N", "B/", "r", "not the id of a meter"),
        ("B/NN", "B/R", "r", "has no readings"),
        ("B/R", "B/N", "r", "Repairs are in force"),
        ("B/N", "B/R", " ", "needs a reason"),
    ]:
        with pytest.raises(UsageError, match=message):
            site.project.rename(old, new, reason=reason)
    assert site.workspace.snapshot().version == version
    both = series(range(10, 20), "A", start=hours(5)) + series(range(50, 60), "N", start=hours(5))
    (rejected,) = site.run(site.write("both.csv", csv_text(both))).rejected
    assert "B/N/PAP" in rejected.reason


def test_a_mapped_point_keeps_its_settings_under_a_new_id(site):
    file = site.write("a.csv", "Date,Heat,Energy\n2024-03-01 00:00,5,100\n2024-03-02 00:00,7,110\n")
    values = ["Heat=H:Acc:GJ", "Energy=E:Acc:kWh"]
    site.run(file, time="Date", building="B", meter_id="WRONG", value=values, multiplier=40)
    before = usage(site)
    site.project.rename("B/WRONG/E", "B/RIGHT/EP", reason="wrong option")
    assert usage(site) == {"WRONG/H": before["WRONG/H"], "RIGHT/EP": 400}
    assert site.column("SELECT DISTINCT data_unit FROM servicedata_1d WHERE funcid = 'EP'") == ["kWh"]


def test_the_remedy_for_a_stray_point_mends_it(site):
    twin = series(range(5000, 5241), "M10")
    stray = [("M1O", *twin.pop(at)[1:]) for at in (220, 20)]
    (failure,) = [one for one in site.load(twin + stray).failed if one.check == "stray_points"]
    command = failure.detail[failure.detail.index("rename ") :].partition(" or, if")[0]
    assert site.cli(*shlex.split(command))[0] == 0
    assert site.rows("SELECT meter, readings FROM point_activity") == [("M10", 241)]
    assert site.rows("FROM checks WHERE check_name = 'stray_points' AND NOT passed") == []


@pytest.mark.parametrize("own_row", ("", "B,OLD,PAP,Acc"))
def test_rows_that_name_the_old_id_fail_a_check_until_they_are_changed(site, own_row):
    def tenants(meter):
        rows = f"""B,a,{meter}.PAP,\nB,b,X.PAP,\nB,c,,"meter IN ('{meter}', 'X')"\nB,d,,funcid = 'PAP'"""
        site.write("registry/tenants.csv", f"building,tenant_sign,formula,members\n{rows}\n")

    site.points(f"*,*,PAP,Acc\n{own_row}")
    tenants("OLD")
    site.load(series([1, 5], "OLD") + series([1, 2], "X"))
    billed = "SELECT tenant_sign, sum(data_value) FROM tenantdata_1d GROUP BY 1 ORDER BY 1"
    before = site.rows(billed)
    code, said = site.cli("rename", "B/OLD", "B/NEW", "--reason", "typo")
    named = [line for line in range(2, 6) if f"line {line} names B/OLD/PAP, now B/NEW/PAP" in said]
    assert (code != 0, named) == (True, [2, 4]), said
    assert site.cli("run")[0] != 0
    assert site.cli("check")[0] != 0
    tenants("NEW")
    assert (site.cli("run")[0], site.rows(billed)) == (0, before)


def test_a_filter_that_loses_a_renamed_point_is_named(site):
    site.write("registry/tenants.csv", "building,tenant_sign,members\nB,shop,meter LIKE 'S%'\n")
    site.load(series([1, 5], "S1") + series([1, 2], "S2"))
    (note,) = site.project.rename("B/S1", "B/T1", reason="typo").notes
    assert "shop/usage no longer counts B/S1/PAP" in note


@pytest.mark.parametrize("building", ("B", ""))
def test_a_swap_record_follows_the_rename_and_its_revocation(site, building):
    swap = f"{building},OLD,PAP,{hours(1.5)},115,0"
    site.write("registry/swaps.csv", f"building,meter,funcid,time,old_final,new_initial\n{swap}\n")
    site.load(series([100, 110, 3, 13], "OLD"))
    assert usage(site) == {"OLD/PAP": pytest.approx(28)}
    (record,) = site.project.rename("B/OLD", "B/NEW", reason="typo").repairs
    assert usage(site) == {"NEW/PAP": pytest.approx(28)}
    site.project.revoke(record["repair_id"], reason="right after all")
    assert usage(site) == {"OLD/PAP": pytest.approx(28)}


def test_a_rename_builds_only_its_points_and_leaves_what_a_restore_gives(site):
    for first in (0, 24):
        meters = ("OLD", "X", "Y") if first else ("OLD", "X", "Y", "NEW")
        site.load([one for meter in meters for one in series(range(first, first + 24), meter, start=hours(first))])
    site.load(series([5], "NEW", start=hours(5)))
    version = site.project.rename("B/OLD", "B/Z", reason="typo").version
    built = "SELECT keys FROM compute_log WHERE version = ? AND table_name = 'fjd_15min'"
    assert site.one(built, version) <= 3  # OLD and Z; and NEW, where one reading has a rival
    stored = [f"FROM {table} ORDER BY ALL" for table in ("original", "original_superseded", "point_activity")]
    figures, rows = site.figures(), list(map(site.rows, stored))
    assert site.project.restore((site.folder / "lake").rename(site.folder / "old")).exit_code == 0
    assert list(map(site.rows, stored)) == rows
    assert_same_figures(site.figures(), figures)
