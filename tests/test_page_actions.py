"""A clerk with no shell works on the page of `serve`, in a real browser."""

import datetime as dt
import io
import zipfile

import browser
import live
import pypdf
import pytest
from report_reader import TOO_WIDE, at_a_desk
from report_sites import MARCH, dial, office
from support import Site, efile, series
from test_dial_stories import LEAP

pytestmark = pytest.mark.slow

TARIFFS = "tariff,charge,kind,price\nresale,power,energy,0.5"


@pytest.fixture(scope="module")
def chromium():
    with browser.page() as page:
        yield page.context.browser


@pytest.fixture
def reader(chromium):
    with at_a_desk(chromium) as reader:
        yield reader


def drop(reader, label, files):
    chosen = [{"name": name, "mimeType": "text/csv", "buffer": text.encode()} for name, text in files.items()]
    reader.page.get_by_label(label).set_input_files(chosen)
    return reader.text()


def test_from_an_empty_project_to_a_closed_month_and_its_pdfs(reader, tmp_path):
    site = Site.create(tmp_path / "site")
    site.now = "2024-04-02"
    # Mean power by the half hour, with no unit, and one half hour missing.
    times = [MARCH + dt.timedelta(minutes=30 * slot) for slot in range(31 * 48)]
    power = {meter: [size + slot % 3 for slot in range(len(times))] for meter, size in (("A1", 2), ("B2", 6))}
    rows = [
        f"{meter};{time:%d.%m.%Y %H:%M};{value}"
        for meter in power
        for time, value in zip(times, power[meter], strict=True)
    ]
    del rows[-100]
    registry = {
        "tariffs.csv": TARIFFS,
        "tenants.csv": "building,tenant_sign,formula,tariff\nsite,咖啡店,A1,resale\nsite,Bakery,B2,resale",
    }
    with live.serving(site, flags=["--now", site.now]) as server:
        assert "That token is unknown" in reader.sign_in(server, "mlk_wrong")
        assert "The lake has no figures yet." in reader.sign_in(server, server.token("clerk", "admin"))
        reader.click("Load a file")
        assert "a new table of the registry" in drop(reader, "Drop tables", registry)
        assert "The registry has been changed." in reader.press("Apply")

        text = drop(reader, "Drop a file of readings", {"March.csv": "\n".join(["Meter;Time;Consumption", *rows])})
        assert "a question before it can be loaded" in text
        reader.page.get_by_label("In which unit are the values?").fill("kW")
        text = reader.press("Read it this way")
        assert f"{sum(power['A1']) / 2:,.0f} kWh" in text and "new to the lake" in text
        assert f"{sum(power['A1']) / 4:,.2f}" in text and site.rows("FROM deliveries") == []
        assert "March.csv has been loaded." in reader.press("Load")
        assert site.rows("SELECT name, source FROM deliveries") == [("March.csv", "client:clerk")]

        reader.click("Bills")
        assert "No readings for 0.1% of its time" in reader.click("Review and close")
        assert "Settle each item above" in reader.press("Close the period")
        reader.page.get_by_label("Or say why").fill("the meter was off for half an hour")
        assert "This issues 2 invoices" in reader.press("Close the period")
        assert "has been closed" in reader.press("Close March 2024 for good")
        reader.press("Invoices")
        bundle = zipfile.ZipFile(io.BytesIO(reader.download("Download all")))
    assert site.rows("SELECT period, author FROM closed_periods") == [("2024-03", "clerk")]
    assert bundle.namelist() == ["2024-03-0001-Bakery.pdf", "2024-03-0002-咖啡店.pdf", "2024-03-journal.csv"]
    invoice = pypdf.PdfReader(io.BytesIO(bundle.read(bundle.namelist()[1]))).pages[0].extract_text()
    assert f"{sum(power['A1']) / 4:,.2f}" in invoice


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A server for a site with one fault of each kind, and a meter that is read by hand."""
    site = Site.create(tmp_path_factory.mktemp("page") / "site", grid="1h")
    site.now = "2024-04-02"
    site.points("*,*,PAP,Acc,kWh,\n*,*,USE,Interval,kWh,\nB,TAP,W,Acc,m3,Cellar tap\nB,LEAP,PAP,Acc,,", "unit,name")
    site.write("registry/tariffs.csv", TARIFFS)
    site.write("registry/tenants.csv", "building,tenant_sign,item,formula,tariff\nB,Shop,power,HOLE,resale")
    steady, dead, spiky = dial(office(31, first=MARCH)), office(31, 2, 1, MARCH), office(31, 1, 2, MARCH).tolist()
    dead[24 * 24 :] = 0
    holed = [1.0 + hour % 2 for hour in range(31 * 24)]
    holed[240:264], spiky[100] = [None] * 24, 350.0
    swapped = [
        round(value + 5000 if hour <= 300 else value - steady[300] + 300, 3) for hour, value in enumerate(steady)
    ]
    readings = series(swapped, "SWAPPED", start=MARCH) + series(dial(dead), "DEAD", start=MARCH)
    readings += series(holed, "HOLE", "USE", MARCH) + series(spiky, "SPIKE", "USE", MARCH)
    readings += series(LEAP, "LEAP", start=dt.datetime(2024, 3, 31, 12)) + series(
        [100, 130, 160], "TAP", "W", dt.datetime(2024, 2, 1), 20 * 86400
    )
    cut_off = [row for meter in ("E1", "E2", "E3") for row in series(steady, meter, start=MARCH)]
    refused = [row for row in cut_off if row[2].day == 20]
    site.load(readings + [row for row in cut_off if row not in refused])
    name, content = efile(refused, declared=99)
    site.run(site.write(name, content), building="B")
    with live.serving(site, flags=["--now", site.now]) as server:
        server.swap = swapped[300], 300
        yield server


def entry(reader, text):
    return reader.page.locator("ol.attention > li", has_text=text)


def settle(reader, text, choice, **fields):
    """Returns the effect that was shown."""
    reader.press(choice, listed := entry(reader, text))
    for label, value in {"Reason": "looked at it", **fields}.items():
        listed.get_by_label(label).fill(str(value))
    assert listed.locator("svg .plot").count() == 1
    reader.press("Show the effect")
    effect = " ".join(listed.inner_text().split())
    assert "The change has been made." in reader.press("Apply")
    assert entry(reader, text).count() == 0
    return effect


def test_each_entry_is_settled_where_it_stands_and_can_be_undone(reader, troubled):
    site = troubled.site
    reader.sign_in(troubled, troubled.token("anna", "act", buildings=["*"]), "attention")
    billed = "SELECT sum(amount)::DOUBLE FROM statements WHERE period = '2024-03'"
    assert "Shop 2024-03 540.00 558.00 +18.00" in settle(reader, "Usage missing for 24 h", "Estimate")
    assert (site.one(billed), site.column("SELECT author FROM repairs")) == (558, ["anna"])
    assert "−18.00" in reader.press("Undo")
    assert "Usage missing for 24 h" in reader.press("Undo it") and site.one(billed) == 540

    reader.press("Set the usage", gone := entry(reader, "Gone to zero"))
    assert gone.get_by_label("Use (kWh)").input_value() == ""
    settle(reader, "Gone to zero", "Estimate a dead meter")
    settle(reader, "An hour is far above", "Confirm")
    assert site.one("SELECT max(data_value) FROM servicedata_1h WHERE meter = 'SPIKE'") == 350
    old, new = troubled.swap
    settle(reader, "The dial started anew", "Record a swap", **{"old meter's last": old, "new meter's first": new})
    assert site.one("SELECT min(measured_share) FROM servicedata_1d WHERE meter = 'SWAPPED' AND coverage = 1") == 1
    settle(reader, "explained in two ways", "Pick the second")
    assert site.totals("meter = 'LEAP'", grids=["1d"]) == [pytest.approx(40)]

    assert "3 meters lack its readings" in entry(reader, "A file was refused").inner_text()
    assert entry(reader, "2024-03-20").count() == 1
    reader.press("Discard it")
    assert "3 points sent nothing for 25 h of this period" in reader.press("Discard the file")
    reader.click("Done here")
    reader.press("Undo")
    reader.press("Undo it")
    reader.click("Needs attention")
    assert "72 rows: 72 new" in reader.press("Load it as it is")
    assert "2024-03-20" not in reader.press("Load").replace("LN-20240304", "")


def test_hand_readings_are_entered_on_a_phone_in_chinese(reader, troubled):
    reader.page.set_viewport_size({"width": 360, "height": 740})
    text = reader.sign_in(troubled, troubled.token("caretaker", "act", buildings=["B"]), "hand?lang=zh")
    assert "Cellar tap" in text and "预计范围：175 至 223" in text
    reader.page.get_by_label("抄表时间").fill("2024-03-22T00:00")
    assert "预计范围：167 至 190" in reader.text()
    reader.page.get_by_label("抄表时间").fill("2024-04-02T00:00")
    (reading := reader.page.get_by_label("B · Cellar tap 的读数")).fill("1900")
    assert "高于预计范围" in reader.text()
    reading.fill("190.5")
    reader.page.reload()
    assert "高于预计范围" not in reader.text() and reading.input_value() == "190.5"
    assert "30.5 m3" in reader.press("核对读数") and reader.page.evaluate(TOO_WIDE) == []
    assert "2024-04-02 读数 190.5" in reader.press("载入") and reading.input_value() == ""
    assert troubled.site.totals("meter = 'TAP'", grids=["1d"]) == [pytest.approx(90.5)]
    for view in ("overview", "attention", "bills", "load", "history", "close?period=2024-03&"):
        reader.open(reader.base, f"{view}{'' if view.endswith('&') else '?'}lang=zh")
        assert "无法显示" not in reader.text() and reader.page.evaluate(TOO_WIDE) == [], view


def test_a_dial_with_no_unit_is_asked_for_one_and_all_its_unfitting_readings_are_set_aside(reader, tmp_path):
    site = Site.create(tmp_path / "site", grid="1h")
    site.now = "2024-03-12"
    values = [*(500 + hour for hour in range(240)), *[0] * 12]
    rows = [f"M1,{MARCH + dt.timedelta(hours=hour)},{value}" for hour, value in enumerate(values)]
    with live.serving(site, flags=["--now", site.now]) as server:
        reader.sign_in(server, server.token("clerk", "admin"), "load")
        assert "The file gives no unit." in drop(
            reader, "Drop a file", {"a.csv": "\n".join(["meter,time,reading", *rows])}
        )
        reader.page.get_by_label("In which unit are the values?").fill("m3")
        assert "The file gives no unit." not in reader.press("Read it this way")
        reader.press("Load")
        assert site.column("SELECT unit FROM points") == ["m3"]
        reader.click("Needs attention")
        settle(reader, "The newest reading does not fit", "Set aside")
        assert site.totals(grids=["1d"]) == [239]


def test_the_cost_so_far_is_that_of_the_days_shown_when_the_last_has_only_begun(reader, tmp_path):
    site = Site.create(tmp_path / "site", grid="1h")
    site.now = "2024-03-12"
    site.points("*,*,PAP,Acc,kWh", "unit")
    site.write("registry/tariffs.csv", TARIFFS)
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,Shop,M1,resale")
    site.load(series([10 * hour for hour in range(8 * 24 + 7)], "M1", start=MARCH))
    with live.serving(site, flags=["--now", site.now]) as server:
        text = reader.sign_in(server, server.token("shop", "tenant:B/Shop"))
        assert "1,980 kWh" in text and "Cost so far\n990.00" in text


def test_untyped_points_are_asked_about_and_the_portfolio_adds_unlike_totals_of_two_buildings(reader, tmp_path):
    site = Site.create(tmp_path / "site", grid="1d")
    site.now = "2024-04-02"
    site.write("registry/tariffs.csv", TARIFFS)
    site.write("registry/energy_model.csv", "building,node_sign,formula,tariff\nHOUSE,total,MAIN,resale")
    site.write(
        "registry/tenants.csv", "building,tenant_sign,formula,tariff\nHOUSE,Lodger,ROOM,resale\nSHOP,Baker,OVEN,resale"
    )
    used = {"HOUSE,MAIN,PAP": 10, "HOUSE,ROOM,SUB": 4, "SHOP,OVEN,PAP": 30}
    rows = [f"{point},{MARCH + dt.timedelta(day)},{day * daily}" for point, daily in used.items() for day in range(32)]
    with live.serving(site, flags=["--now", site.now]) as server:
        reader.sign_in(server, server.token("clerk", "admin"), "load")
        text = drop(reader, "Drop a file", {"a.csv": "\n".join(["building,meter,funcid,receivetime,data", *rows])})
        assert "no type, so no figures" in text and "no new or edited formula" in text
        reader.page.get_by_label("What do the values hold?").select_option("Acc")
        reader.page.get_by_label("In which unit are the values?").fill("kWh")
        reader.press("Read it this way")
        assert f"Cost\n{31 * (10 + 30) // 2}\n" in reader.press("Load")
