"""Budgets beside the month's forecast, and a person's word that unusual figures stand."""

from decimal import Decimal

import pytest
from report_sites import MARCH, dial, office
from support import series

from meterlake import Repair

pytestmark = pytest.mark.slow

BUDGET = "SELECT budget_usage, budget_cost FROM month_forecast"


@pytest.fixture
def site(new_site):
    """A meter that counts nothing in the last five days."""
    site = new_site("*,*,PAP,Acc,kWh", columns="unit", grid="1h")
    site.now = "2024-03-29"
    site.write("registry/energy_model.csv", "building,node_sign,formula\nB,top,M1")
    usage = office(28, first=MARCH)
    usage[24 * 23 :] = 0
    site.load(series(dial(usage), start=MARCH))
    return site


def test_a_period_s_own_budget_wins_and_a_wrong_row_names_its_cell(site):
    site.write("registry/budgets.csv", "account,period,quantity,unit,amount\ntop,,3,MWh,900\ntop,2024-03,2.5,MWh,")
    assert (site.run().exit_code, site.rows(BUDGET)) == (0, [(2500, None)])
    site.now = "2024-04-02"
    assert (site.run().exit_code, site.rows(BUDGET)) == (0, [(3000, Decimal(900))])
    for row, complaint in {
        "M1.PAP,,1,,": "a point has no forecast",
        "top,,1,m3,": "is in kWh, and the budget in m3",
        "top,,1,,\ntop,,2,,": "another budget for this period (registry/budgets.csv, line 3, column period)",
    }.items():
        site.write("registry/budgets.csv", f"account,period,quantity,unit,amount\n{row}")
        assert complaint in str(site.run().problems[0])
    assert site.rows(BUDGET) == [(3000, Decimal(900))]


def test_confirming_changes_no_figure_and_settles_an_anomaly_until_it_is_revoked(site):
    state = """SELECT confirmed, (SELECT passed FROM checks WHERE check_name = 'usual_usage'),
        (SELECT expected_usage IS NOT NULL FROM month_forecast) FROM anomalies"""
    figures = site.rows("FROM servicedata_1h ORDER BY data_time")
    assert site.rows(state) == [(False, False, False)]
    result = site.project.repair(Repair("M1/PAP", "confirm", "2024-03-24"), reason="the office is closed")
    assert (site.rows(state), result.moved, result.notes) == ([(True, True, True)], [], [])
    assert site.rows("FROM servicedata_1h ORDER BY data_time") == figures
    site.assert_equals_rebuild()
    site.project.revoke(result.repairs[0]["repair_id"], reason="it is open")
    assert site.rows(state) == [(False, False, False)]
