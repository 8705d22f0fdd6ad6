"""The HTML report in a real browser, and the statements beside it."""

import browser
import pytest
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook
from support import Site, series

from meterlake import Project

pytestmark = pytest.mark.slow


def opened(page, path):
    """Opens a report, and returns what went wrong or was fetched."""
    trouble = []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request))
    page.goto(path.as_uri())
    return trouble


def test_the_demo_report_draws_every_chart_offline(tmp_path):
    project, _ = Project.demo(tmp_path / "demo", now="2024-07-20")
    report, statements = project.report()
    with browser.page() as page:
        trouble = opened(page, report)
        expect(page.locator("#tree0 .sankey-node").get_by_text("空调 Air conditioning")).to_be_visible()
        page.get_by_label("Which curve").select_option(index=1)
        assert page.evaluate("curve.data.map(trace => trace.y.some(value => value !== null))") == [True, True]
        for chart in ("#calendar .heatmaplayer image", "#systems .bars path"):
            expect(page.locator(chart).first).to_be_attached()
        expect(page.get_by_role("cell", name="rollover")).to_be_visible()
        assert trouble == []
    totals = CalamineWorkbook.from_path(statements).get_sheet_by_name("Totals", load_merged_cells=False).to_python()[1:]
    expected = Site(project.folder, "2024-07-20").one("SELECT sum(amount)::DOUBLE FROM statements")
    assert sum(row[3] for row in totals) == pytest.approx(expected)


def test_names_stay_text_and_an_empty_lake_has_a_report(site):
    name = "</script><img src=x onerror=document.title='taken'>"
    with browser.page() as page:
        assert opened(page, site.project.report()[0]) == []
        site.load(series([1, 2, 4]))
        site.write("registry/tariffs.csv", "tariff,price\nt,1")
        site.write(
            "registry/energy_model.csv", f"building,node_sign,parent,name,formula\nB,top,,{name},M1\nB,a,top,{name},M1"
        )
        site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,=1+1,M1,t")
        site.run()
        report, statements = site.project.report()
        assert opened(page, report) == []
        expect(page.locator("#tree0").get_by_text(name).first).to_be_visible()
        assert page.title() != "taken"
    assert (
        CalamineWorkbook.from_path(statements).get_sheet_by_name("Totals", load_merged_cells=False).to_python()[1][1]
        == "=1+1"
    )
