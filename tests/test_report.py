"""The report in a real browser that can reach no network: as a file, live, on a phone and on paper."""

import csv
import datetime as dt
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import browser
import httpx
import pypdf
import pytest
import report_sites
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook
from report_reader import TOO_WIDE, at_a_desk
from support import Site, free_port, series

from meterlake import Project, report
from meterlake.core import wording
from meterlake.core.resources import packaged
from meterlake.pipeline import stages
from meterlake.report import offline
from meterlake.service.page.standalone import ADDRESS_FILE

pytestmark = pytest.mark.slow

WEB = Path(report.__file__).with_name("web")
ANNEX = "subject?layer=energydata&building=NORTH&sign=power&part=annex"
HOME = "subject?layer=servicedata&building=B&sign=HOME&part=kWh"


@pytest.fixture(scope="module")
def chromium():
    with browser.page() as page:
        yield page.context.browser


@pytest.fixture
def reader(chromium):
    with at_a_desk(chromium) as reader:
        yield reader


@pytest.fixture(scope="module")
def one_meter(tmp_path_factory):
    return report_sites.one_meter(tmp_path_factory.mktemp("report") / "home")


@pytest.fixture(scope="module")
def two_buildings(tmp_path_factory):
    return report_sites.two_buildings(tmp_path_factory.mktemp("report") / "campus")


@pytest.fixture(scope="module")
def hundred_tenants(tmp_path_factory):
    return report_sites.hundred_tenants(tmp_path_factory.mktemp("report") / "mall")


@pytest.fixture(params=["file", "live"])
def march(request, two_buildings):
    """The address of the two buildings' report on March."""
    if request.param == "file":
        yield two_buildings.project.report(period="2024-03")[0]
    else:
        with two_buildings.project.serve_report(period="2024-03") as address:
            yield address


def used(site, layer, where, month=3):
    return site.one(f"SELECT sum(data_value) FROM {layer}_1d WHERE {where} AND month(day) = {month}")


def test_each_building_and_root_has_its_own_total_which_agrees_with_sql(reader, march, two_buildings):
    reader.open(march)
    north, south, annex, water = reader.all(".card")
    main = "building = 'NORTH' AND node_sign = 'main'"
    now, before = (used(two_buildings, "energydata", main, month) for month in (3, 2))
    assert north.startswith(f"NORTH · Mains power/main {now:,.0f} kWh Readings: 100% covered, 100% measured")
    assert f"+{now / before - 1:.1%} from {before:,.0f} kWh" in north
    assert f"{now * 0.25:,.2f} EUR" in north and f"{now * 0.5:,.0f} kg CO₂" in north
    assert annex.startswith("NORTH · Annex")
    assert water.startswith(f"W, all buildings {used(two_buildings, 'servicedata', 'funcid = $$W$$'):.2f} m3")
    # Half a month is never called whole, nor compared with a whole one, and its priced part is still shown.
    assert south.startswith("SOUTH · Mains") and "48.3% covered, 48.3% measured" in south
    priced = two_buildings.one("SELECT sum(amount) FROM cost WHERE building = 'SOUTH' AND period = '2024-03'")
    assert f"{priced:,} EUR plus usage without a price" in south and "% from" not in south
    assert "48.3% measured · no price on 15 days" in south


def test_a_figure_is_found_followed_to_its_lines_and_left_by_back(reader, march):
    reader.open(march)
    reader.page.get_by_role("searchbox").press_sequentially("lifts")
    assert "Found for “lifts”: 1" in reader.text()
    assert "Days by hours" in reader.click("NORTH · Lifts")
    reader.page.locator(".card svg a").nth(4).click()
    text = reader.text()
    assert "NORTH · Lifts · 2024-03-05" in text and "0.001 × NORTH · LIFT/WH" in text
    first = 2 + 1441 + 24 * (29 + 4)  # after the header and the main meter's rows
    assert f"2024-03-05 {first} to {first + 23} 24" in reader.all("details tbody tr")[1]
    reader.page.reload()
    assert reader.text() == text
    reader.page.go_back()
    reader.page.go_back()
    assert "Found for “lifts”: 1" in reader.text()
    reader.page.go_back()
    assert "SOUTH · Mains" in reader.text()


def test_a_curve_is_stepped_through_by_week_with_its_anomaly_marked(reader, march):
    reader.open(march, ANNEX)
    assert "2024-02-26 to 2024-03-03" in reader.click("First week")
    marked = []
    for _ in range(3):
        reader.click("Week after")
        marked.append(reader.page.locator("svg .anomaly").count())
    assert marked == [0, 1, 1]
    assert reader.page.locator("svg .peak").text_content().startswith("Peak 0 kW")


def test_a_meter_without_a_tree_shows_its_usage_and_keeps_its_peak_over_a_year(reader, one_meter):
    (path,) = one_meter.project.report(first_day="2024-02-01")
    assert f"{one_meter.totals()[0]:,.0f} kWh" in reader.open(path)
    reader.open(path, HOME)
    assert reader.page.locator("svg .peak").text_content() == "Peak 19 kW at 2024-05-11 12:00"
    top = "document.querySelector('svg .measured').getBBox().y - document.querySelector('svg circle').cy.baseVal.value"
    assert reader.page.evaluate(top) == pytest.approx(0, abs=0.1)
    # The days on which the clocks change have 23 and 25 hours, and the slots after them keep their times.
    reader.open(path, f"{HOME}&week=2024-10-28")
    peak = "SELECT arg_max(local_time, data_value) FROM servicedata_1h WHERE day BETWEEN '2024-10-28' AND '2024-11-03'"
    assert reader.page.locator("svg .peak").text_content().endswith(f"{one_meter.one(peak):%Y-%m-%d %H:%M}")


def test_days_without_figures_are_not_called_well(reader, one_meter, site):
    text = reader.open(one_meter.project.report(period="2023-06")[0])
    assert "No figures on these days." in text and "The lake has figures from 2024-02-01 to 2024-11-26." in text
    assert "Nothing needs attention" not in text and "100%" not in text
    assert "The lake has no figures yet." in reader.open(site.project.report()[0])


@pytest.mark.parametrize(
    ("shape", "days", "kind"),
    [("two_buildings", {"period": "2024-03"}, "Gone to zero"), ("one_meter", {}, "Usage missing for 24 h")],
)
def test_the_command_of_an_entry_settles_it(reader, request, tmp_path, shape, days, kind):
    made = request.getfixturevalue(shape)
    site = Site(shutil.copytree(made.folder, tmp_path / "copy"), made.now)
    with site.project.serve_report(**days) as address:
        reader.open(address, "attention")
        stakes = [float(text.split()[0].replace(",", "")) for text in reader.all(".stake") if "kWh" in text]
        assert stakes == sorted(stakes, reverse=True)
        command = reader.page.locator("li", has_text=kind).locator("code").text_content()
        code, said = site.cli(*shlex.split(command)[1:])
        assert code == 0, said
        assert kind not in reader.open(address, "attention")


def test_the_figures_of_a_card_belong_to_the_same_days(reader, two_buildings):
    with two_buildings.project.serve_report() as address:
        assert (
            "March 2024" in reader.open(address) and reader.page.get_by_label("Last day").input_value() == "2024-03-31"
        )
        reader.open(address, f"{ANNEX}&first=2024-03-05&last=2024-03-05")
        day = used(two_buildings, "energydata", "node_sign = 'annex' AND day = '2024-03-05'")
        assert f"Per-unit charges {day * 0.25:,.2f} EUR" in reader.all(".card")[0]
        reader.page.get_by_label("Period", exact=True).select_option(label="February 2024")
        reader.text()
        billed = two_buildings.one("SELECT sum(amount) FROM cost WHERE part = 'annex' AND period = '2024-02'")
        assert f"Cost {billed:,} EUR" in reader.all(".card")[0]


def test_curves_are_zoomed_compared_and_downloaded_as_shown(reader, march, two_buildings):
    def downloaded():
        return list(csv.reader(reader.download("Download Curve as CSV").decode("utf-8-sig").splitlines()))

    reader.open(march, ANNEX)
    assert len(downloaded()) == 1 + 31 * 24
    (plot := reader.page.locator("svg .plot")).scroll_into_view_if_needed()
    box = plot.bounding_box()
    reader.page.mouse.move(box["x"] + box["width"] * (4 + 1 / 48) / 31, box["y"] + 50)
    reader.page.mouse.down()
    reader.page.mouse.move(box["x"] + box["width"] * (5 - 1 / 48) / 31, box["y"] + 50)
    reader.page.mouse.up()
    _, *rows = downloaded()
    day = used(two_buildings, "energydata", "node_sign = 'annex' AND day = '2024-03-05'")
    assert (rows[0][0], len(rows)) == ("2024-03-05 00:00", 24)
    assert sum(float(row[1]) for row in rows) == pytest.approx(day, rel=1e-3)
    reader.click("Compare with other meters")
    reader.page.get_by_label("Add a meter").fill("lifts")
    reader.click("+ NORTH · Lifts")
    assert downloaded()[0] == ["time", "NORTH · Annex (kW)", "estimated", "NORTH · Lifts (kW)", "estimated"]


def test_every_bill_tree_and_restatement_is_there(reader, hundred_tenants):
    path, statements = hundred_tenants.project.report()
    reader.open(path)
    assert len(set(reader.all(".card h3"))) == 6 + 1
    reader.open(path, "bills")
    reader.click("Show all 100", "button")
    amounts = [float(text.replace(",", "")) for text in reader.all("tbody td:last-child")]
    expected = hundred_tenants.one("SELECT sum(amount)::DOUBLE FROM statements WHERE period = '2024-03'")
    assert (len(amounts), sum(amounts)) == (100, pytest.approx(expected))
    totals = CalamineWorkbook.from_path(statements).get_sheet_by_name("Totals", load_merged_cells=False).to_python()[1:]
    assert sum(row[3] for row in totals) == pytest.approx(expected)
    assert f"Show all {hundred_tenants.one('SELECT count(*) FROM restatements')}" in reader.open(path, "log")
    assert re.search(r"[\d,.]+ kWh\s+0.8\s", reader.open(path, "subject?layer=tenant&building=B&sign=商户 007"))


def test_the_file_says_what_it_leaves_out_and_the_live_page_has_it(reader, hundred_tenants, monkeypatch, tmp_path):
    for name, value in {"MOST_LISTED": 30, "MOST_SUBJECT_DAYS": 31 * 40, "MOST_SLOTS": 1, "MOST_SEARCHED": 50}.items():
        monkeypatch.setattr(offline, name, value)
    path = hundred_tenants.project.report(tmp_path / "small.html")[0]
    text = reader.open(path, "bills")
    assert "70 more are not listed here." in text and "202 curves, 269 pages" in text
    meter = "subject?layer=servicedata&building=B&sign=M50&part=E"
    assert "This file leaves this page out" in reader.open(path, meter)
    assert "names out of its search" in reader.open(path, "search?text=M50")
    with hundred_tenants.project.serve_report() as address:
        assert "Peak" in reader.open(address, meter)
        assert "70 more are not listed here." in reader.open(address, "bills?limit=30")
        assert "not listed" not in reader.click("Load more")
        assert "2.csv" in reader.open(address, f"{meter.replace('subject', 'explain')}&day=2024-03-10")
        assert len(reader.all("section:last-child tbody tr")) == 25


VIEWS = (
    "",
    "subject?layer=building&building=NORTH",
    ANNEX,
    ANNEX.replace("subject", "explain"),
    "attention",
    "bills",
    "log",
    'compare?with=[["energydata","NORTH","power","annex"],["servicedata","NORTH","LIFT","WH"]]',
)
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('main :is(text, small, td, .month div)')].map(
    element => parseFloat(getComputedStyle(element).fontSize) * (element.getScreenCTM?.().a ?? 1)))"""


def test_every_view_fits_a_phone_and_is_in_chinese_too(reader, two_buildings):
    path = two_buildings.project.report(period="2024-03")[0]
    reader.page.set_viewport_size({"width": 360, "height": 800})
    for view in VIEWS:
        reader.open(path, view)
        assert reader.page.evaluate(TOO_WIDE) == [], view
        assert reader.page.evaluate(SMALLEST_TEXT) >= 11.9, view
        assert "待处理" in reader.click("中文") and reader.page.evaluate(TOO_WIDE) == [], view


def test_no_label_of_a_chart_is_cut_off_on_a_phone(reader, site):
    """The months end with January, which has its year beneath it, and a name is longer than its chart is wide."""
    name = "Ventilation and air conditioning of the underground car park, east wing"
    site.now = "2024-02-01"
    site.write("registry/energy_model.csv", f'building,node_sign,parent,name,formula\nB,top,,,M1\nB,a,top,"{name}",M2')
    hours = range(24 * 360)
    first = dt.datetime(2023, 2, 1)
    site.load(series([2000 * n for n in hours], "M1", start=first) + series(list(hours), "M2", start=first))
    path = site.project.report(period="2024-01")[0]
    reader.page.set_viewport_size({"width": 360, "height": 800})
    for view, label in [("", "2024"), ("subject?layer=building&building=B", name)]:
        reader.open(path, view)
        assert reader.page.evaluate(TOO_WIDE) == [], view
        assert any(text.startswith(label) for text in reader.page.locator("svg text, svg title").all_text_contents())


def test_only_the_root_of_a_tree_is_called_use(reader, site):
    """A meter that no tree reads may count what is fed into the grid."""
    site.points("*,*,IN,Acc,kWh\n*,*,OUT,Acc,kWh", "unit")
    site.load(series(range(0, 98, 2), "GRID", "IN") + series(range(0, 441, 9), "GRID", "OUT"))
    reader.open(site.project.report()[0])
    assert [title.split()[0] for title in reader.all(".tile h3")] == ["Metered", "Metered"]
    site.write("registry/energy_model.csv", "building,node_sign,name,formula\nB,top,House,GRID.IN")
    site.run()
    reader.open(site.project.report()[0])
    assert [title.split()[0] for title in reader.all(".tile h3")] == ["Use", "Metered"]


def test_every_phrase_has_its_chinese(reader, one_meter):
    reader.open(one_meter.project.report()[0])
    known = set(reader.page.evaluate("Object.keys(CHINESE)"))
    scripts = "".join(path.read_text().partition("const CHINESE")[0] for path in WEB.glob("*.js"))
    assert set(re.findall(r'\bt\("([^"]+)"', scripts)) - known == set()
    assert {phrase for phrase in known if f'"{phrase}"' not in scripts} == set()
    worded = wording.sentences()
    checks = {path.stem for path in (packaged("sql") / "checks").glob("*.sql")} | {
        check.name for check in stages.CHECKS
    }
    told_otherwise = {"usual_usage", "silent_points", "priced"}
    assert {name for name in checks - told_otherwise if not {f"check_{name}", f"do_{name}"} <= worded.keys()} == set()
    for code, (english, chinese) in worded.items():
        assert set(re.findall(r"\{\d\}", chinese)) <= set(re.findall(r"\{\d\}", english)), code
        assert not chinese.isascii(), code


def test_paper_has_whole_charts_and_every_row(reader, hundred_tenants, tmp_path):
    path = hundred_tenants.project.report()[0]

    def printed(view):
        reader.open(path, view)
        reader.page.pdf(path=tmp_path / "page.pdf", format="A4")
        return "".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "page.pdf").pages)

    assert printed("bills").count("2024-03") > 100
    # The peak is written at the chart's right edge.
    meter = printed("subject?layer=servicedata&building=B&sign=M1&part=E")
    assert re.search(r"Peak [\d.]+ kW at 2024-03-\d\d \d\d:00", meter), meter
    reader.page.emulate_media(media="print")
    reader.page.set_viewport_size({"width": 700, "height": 1000})
    assert reader.page.evaluate(TOO_WIDE) == []


def test_the_demo_opens_with_its_answers_and_has_its_flow_and_events(reader, tmp_path):
    project, _ = Project.demo(tmp_path / "demo", now="2024-07-20")
    site, path = Site(project.folder, "2024-07-20"), project.report(first_day="2024-07-01")[0]
    reader.open(path)
    use, _, cost, _, forecast, saved = reader.all(".tile")
    july = "SELECT sum(data_value) FROM energydata_1d WHERE node_sign = '01000' AND day BETWEEN ? AND ?"
    now, before = (site.one(july, f"{year}-07-01", f"{year}-07-19") for year in (2024, 2023))
    assert f"{now:,.0f} kWh −{1 - now / before:.1%} from {before:,.0f} kWh a year ago" in use
    ((so_far, expected),) = site.rows("SELECT cost_so_far, expected_cost FROM month_forecast WHERE part = '01000'")
    assert cost.startswith(f"Cost so far {so_far:,.0f} CNY")
    assert f"{expected:,.0f} CNY {75_000 - expected:,.0f} CNY under the budget of 75,000 CNY" in forecast
    ((savings, doubt),) = site.rows(
        "SELECT savings_to_date, uncertainty_to_date FROM baseline_savings ORDER BY month DESC LIMIT 1"
    )
    assert f"{savings:,.0f} ± {doubt:,.0f} kWh" in saved
    ((actual, usual),) = site.rows(
        "SELECT sum(actual), sum(expected) FROM baseline_counted_days WHERE day >= '2024-07-01'"
    )
    assert f"−{1 - actual / usual:.1%} {actual:,.0f} used and {usual:,.0f} kWh expected" in reader.all(".card")[0]
    assert any(entry.startswith("Night base load · LN · 自来水 Water") for entry in reader.all(".few li"))

    reader.open(path, "attention")
    entries = reader.all("ol.attention > li")
    assert "11 meters lack its readings" in entries[0] and not any("2024-07-15" in entry for entry in entries[1:])
    assert re.fullmatch(
        r"meterlake replay --project=\S+ \w+ --accept", reader.page.locator("code").first.text_content()
    )
    assert "× the multiplier 80 =" in reader.open(path, "explain?layer=servicedata&building=LN&sign=MAIN&part=PAP")
    # In Chinese, all that is left in Latin letters is units, ids and the site's own names.
    own = (
        "".join(file.read_text() for file in (project.folder / "registry").iterdir())
        + " demo English CSV meterlake report serve"
    )
    for view in ("overview", "attention", "log", "bills"):
        words = set(re.findall(r"[A-Za-z]{3,}", reader.open(path, f"{view}?lang=zh")))
        assert {word for word in words if word not in own} <= {"CNY", "Asia", "Shanghai", "PIAS", "txt"}, view
    reader.open(path)
    reader.click("LN ›")
    expect(reader.page.get_by_label("Where it went").get_by_text("空调 Air conditioning")).to_be_visible()
    reader.open(path, "subject?layer=servicedata&building=LN&sign=CHILLER&part=PAP")
    assert reader.page.locator("svg .event").count() == 2 and reader.page.locator("svg .estimated").get_attribute("d")
    assert "Rollover 1" in reader.open(path, "log")


def test_names_stay_text(reader, site):
    name = "</script><img src=x onerror=document.title='taken'>{0}&a=#?"
    site.load(series([1, 2, 4]) + series([1, 2, 3], "it's #1&2"))
    site.write("registry/tariffs.csv", "tariff,price\nt,1")
    site.write(
        "registry/energy_model.csv", f"building,node_sign,parent,name,formula\nB,top,,{name},M1\nB,a,top,{name},M1"
    )
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,=1+1,M1,t")
    site.run()
    path, statements = site.project.report()
    with site.project.serve_report() as address:
        for base in (path, address):
            assert name in reader.open(base) and name in reader.click("B ›")
            assert "Peak 1 " in reader.click("it's #1&2") and reader.page.title() != "taken"
    assert (
        CalamineWorkbook.from_path(statements).get_sheet_by_name("Totals", load_merged_cells=False).to_python()[1][1]
        == "=1+1"
    )


def test_the_command_serves_on_loopback_behind_a_lasting_token_and_changes_nothing(one_meter):
    port, version = free_port(), one_meter.workspace.snapshot().version
    command = [sys.executable, "-m", "meterlake", "--project", one_meter.folder, "report", "--serve", "--port", port]
    with (
        browser.running(command, port, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(trust_env=False) as client,
    ):
        address = httpx.URL(process.stdout.readline().split()[1])
        assert (address.host, client.get(address).status_code) == ("127.0.0.1", 200)
        for path in ("/", "/report.html", "/bills", f"/{'x' * 16}/bills"):
            assert client.get(address.join(path)).status_code == 404
        assert client.post(address.join("bills")).status_code == 405
        for days, cause in [("first=soon", "is not a day"), ("first=1990-01-01", "at most 3,660 days")]:
            refusal = client.get(address.join(f"bills?{days}"))
            assert (refusal.status_code, cause in refusal.json()["error"]) == (400, True)
        code, said = one_meter.cli("report", "--serve", "--port", port)
        assert (code, "cannot listen" in said) == (2, True)
        with one_meter.project.serve_report() as moved:  # Its port is taken.
            assert httpx.URL(moved).path == address.path and httpx.URL(moved).port != port
        process.terminate()
        assert process.wait(10) == 0
    assert (one_meter.folder / ADDRESS_FILE).stat().st_mode & 0o077 == 0
    assert one_meter.workspace.snapshot().version == version


def test_a_dated_operand_counts_its_own_days_and_estimated_steps_have_commands_that_settle_them(reader, site):
    values = [100 + 10 * hour + hour % 3 for hour in range(97)]
    leaping = [value + 90_000 * (hour > 30) for hour, value in enumerate(values)]
    restarting = [value + 5000 if hour <= 50 else value - 600 for hour, value in enumerate(values)]
    site.write(
        "registry/energy_model.csv",
        "building,node_sign,formula,time_begin,time_end\nB,top,M1,,2024-03-05\nB,top,M2,2024-03-05,",
    )
    site.load(series(values) + series(leaping, "M2") + series(restarting, "M3"))
    with site.project.serve_report() as address:
        reader.open(address, "explain?layer=energydata&building=B&sign=energy&part=top")
        total, *operands = (float(text) for text in reader.all("section p > b, summary b"))
        assert (operands[0], sum(operands)) == (240, pytest.approx(total))
        reader.open(address, "attention")
        filled_in = {"USAGE": "11", "OLD_FINAL": "5606", "NEW_INITIAL": "4"}
        commands = [
            shlex.split(text)[1:] for text in reader.page.locator("li code").all_text_contents() if "repair" in text
        ]
        assert len(commands) == 2
        for command in commands:
            code, said = site.cli(*(filled_in.get(word, word) for word in command))
            assert code == 0, said
        reader.open(address, "attention")
        assert "meterlake repair" not in reader.page.locator("main").text_content()
