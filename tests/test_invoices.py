"""Invoices as PDFs, read back as text. March 2024 has 744 hours."""

import datetime as dt
import shutil

import pytest
from dagster_lake import Dagster
from pypdf import PdfReader
from python_calamine import CalamineWorkbook
from support import series
from test_upgrade import released

from meterlake import MeterlakeError, Repair

pytestmark = pytest.mark.slow

MARCH = dt.datetime(2024, 3, 1)
TENANTS = "building,tenant_sign,item,formula,ratio,tariff,time_begin\n"
TARIFFS = "tariff,charge,kind,price,unit\nt,day rate,energy,{},kWh\nt,VAT,percent,10,\n"


def text(path):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


def lacking(path, *phrases):
    printed = text(path)
    return [(phrase, printed) for phrase in phrases if phrase not in printed]


def contents(paths):
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture
def site(new_site):
    site = new_site("*,*,PAP,Acc,kWh,40", columns="unit,multiplier", grid="1h")
    site.configure('currency = "CNY"', '[invoices]\nissuer = "Landlord Ltd"')
    site.write("registry/tariffs.csv", TARIFFS.format(0.5))
    site.write("registry/tenants.csv", TENANTS + "B,Shop,power,M1.PAP,,t,")
    site.load(series(range(1000, 1000 + 744 + 721), start=MARCH))
    return site


def test_a_closed_invoice_never_changes_and_the_next_has_the_adjustment(site, new_site):
    (draft,) = site.project.invoices("2024-03")
    assert not lacking(draft, "DRAFT", "Do not pay", "16,368.00")
    site.project.close("2024-03")
    (march,) = site.project.invoices()
    assert [path.name for path in march.parent.iterdir()] == ["2024-03-0001-Shop.pdf"]
    assert "DRAFT" not in text(march)
    assert not lacking(
        march,
        "Landlord Ltd",
        "2024-03-01 to 2024-03-31",
        "1,000 2024-03-01 00:00 1,744 2024-04-01 00:00 40 29,760",
        "day rate 29,760 kWh 0.50 14,880.00",
        "VAT 14,880.00 CNY 10% 1,488.00",
        "Total (CNY) 16,368.00",
    )
    issued = contents([march])

    site.points("*,*,PAP,Acc,kWh,50", "unit,multiplier")
    site.write("registry/tenants.csv", TENANTS + "B,Shop,power,M1.PAP,,t,\nB,Bakery,power,M1.PAP * 2,,t,")
    site.run()
    site.project.close("2024-04")
    assert contents(site.project.invoices("2024-03")) == issued
    bakery, april = site.project.invoices("2024-04")
    assert not lacking(bakery, "2024-04-0001", "2024-03 · power Cause: this item was not billed to you then")
    cause = "2024-03 · power · corrects invoice 2024-03-0001 Cause: the usage was corrected (registry"
    assert not lacking(april, cause, "7,440 kWh", "23,892.00")
    assert "price or the tariff" not in text(april)

    issued |= contents(site.project.invoices("2024-04"))
    restored = new_site(grid="1h")
    shutil.copytree(site.folder / "registry", restored.folder / "registry", dirs_exist_ok=True)
    shutil.copy(site.folder / "meterlake.toml", restored.folder)
    assert not restored.project.restore(site.folder / "lake").problems
    assert contents([*restored.project.invoices("2024-03"), *restored.project.invoices("2024-04")]) == issued


def test_a_repair_and_a_new_price_are_both_named_as_causes(site):
    site.project.close("2024-03")
    repair = Repair("B/M1/PAP", "usage", "2024-03-05", 0, override=True)
    site.project.repair(repair, reason="The shop was shut")
    site.write("registry/tariffs.csv", TARIFFS.format(0.6))
    site.run()
    (april,) = site.project.invoices("2024-04")
    assert not lacking(april, "The shop was shut", "the price or the tariff changed")
    assert not lacking(april, "-29,760 kWh 0.50 -14,880.00", "28,800 kWh 0.60 17,280.00")
    site.write("registry/tenants.csv", TENANTS + "B,Renamed,power,M1.PAP,,t,")
    site.run()
    credited = next(path for path in site.project.invoices("2024-04") if "Shop" in path.name)
    assert not lacking(credited, "no longer billed to you", "Total (CNY) -16,368.00")
    assert [path.name for path in site.project.invoices("2024-03")] == ["2024-03-0001-Shop.pdf"]


def test_readings_follow_a_move_in_a_share_and_a_new_multiplier(site):
    site.points(
        "B,M1,PAP,Acc,kWh,40,,2024-03-21\nB,M1,PAP,Acc,kWh,80,2024-03-21,", "unit,multiplier,time_begin,time_end"
    )
    site.write("registry/objects.csv", "building,object_sign,formula\nB,hall,M1.PAP")
    site.write("registry/tenants.csv", TENANTS + "B,Shop,power,hall,25%,t,2024-03-11")
    site.run()
    (invoice,) = site.project.invoices("2024-03")
    assert not lacking(
        invoice,
        "1,240 2024-03-11 00:00 1,480 2024-03-21 00:00 40 9,600 kWh 25%",
        "1,480 2024-03-21 00:00 1,744 2024-04-01 00:00 80 21,120 kWh 25%",
        "7,680 kWh",
    )
    assert "missing" not in text(invoice)


def test_what_is_estimated_or_missing_is_said(site):
    site.write("registry/tenants.csv", TENANTS + "B,Shop,power,M2.PAP,,t,")
    site.project.run(site.write("m2.csv", "building,meter,funcid,receivetime,data\n" + "".join(
        f"B,M2,PAP,{MARCH + dt.timedelta(hours=hour)},{hour + 5}\n" for hour in range(373) if not 100 < hour < 193
    )))  # fmt: skip
    (invoice,) = site.project.invoices("2024-03")
    assert not lacking(
        invoice, "missing for 50% of the period", "estimated or corrected for 12.5%", "377 2024-03-16 12:00"
    )


def test_an_incomplete_period_that_was_closed_says_what_it_leaves_out(site):
    site.write("registry/tariffs.csv", "tariff,charge,price,time_end\nt,day rate,0.5,2024-03-11")
    site.write("registry/tenants.csv", TENANTS + "B,Shop,power,M1.PAP,,t,\nB,Unread,power,M9.PAP,,t,")
    site.points("*,*,PAP,Acc,kWh,40\nB,M9,PAP,Acc,kWh,1", "unit,multiplier")
    site.run()
    site.project.close("2024-03", accept_incomplete=True)
    shop, unread = site.project.invoices("2024-03")
    assert not lacking(shop, "20,160 kWh no price", "Total (CNY) 4,800.00", "not in this total")
    assert not lacking(unread, "2024-03-0002", "missing for 100%", "Total (CNY) 0.00")


def test_names_stay_text_in_chinese_and_in_file_names(site):
    names = ["晨光设计（上海）有限公司", "#panic() *a* $x$ <b>", "..", "a:b", "a?b", "长" * 120]
    site.write("registry/tenants.csv", TENANTS + "".join(f"B,{name},电费,M1.PAP,,t,\n" for name in names))
    assert not site.run().problems
    assert site.cli("invoices", "2024-03", "--out", site.folder / "out", "--language", "zh")[0] == 0
    printed = [text(path).replace(" ", "") for path in (site.folder / "out").iterdir()]
    assert len(printed) == len(names)
    assert all("缴费通知单" in page and "草稿" in page for page in printed)
    assert all(any(name.replace(" ", "") in page for page in printed) for name in names)


def test_own_template_and_refusals(site):
    out = site.folder / "out"
    own = site.write("own.typ", "#let it = json(bytes(sys.inputs.invoice))\nPay #it.total")
    assert text(*site.project.invoices("2024-03", template=own)) == "Pay 16,368.00"
    for template, complaint in (("#nonsense", "Correct the template"), ("\U0010fffd", "Put a font")):
        with pytest.raises(MeterlakeError, match=complaint):
            site.project.invoices("2024-03", out, template=site.write("own.typ", template))
    with pytest.raises(MeterlakeError, match="No tenant has a charge in 2019-01"):
        site.project.invoices("2019-01", out)
    for table in ("fjd_1h", "cost"):
        for path in (site.folder / "lake" / table).rglob("*.parquet"):
            data = bytearray(path.read_bytes())
            data[20] ^= 1
            path.write_bytes(data)
        with pytest.raises(MeterlakeError, match=f"(?s)damaged.*{table}"):
            site.project.invoices("2024-03", out)
    assert not out.exists()


def test_a_period_that_the_released_version_closed(tmp_path):
    old = released(tmp_path / "old")
    invoices = old.project.invoices("2024-03")
    billed = "SELECT sum(amount) FROM issued_statements WHERE tenant_sign <> '(unallocated)' GROUP BY tenant_sign"
    for place, (path, amount) in enumerate(zip(invoices, old.column(f"{billed} ORDER BY tenant_sign"), strict=True), 1):
        assert not lacking(path, f"2024-03-{place:04}", f"{amount:,.2f}", "Meter readings")


def test_the_workbook_and_the_asset(site, instance):
    book = CalamineWorkbook.from_path(site.project.report(period="2024-03")[1])

    def rows(name):
        header, *body = book.get_sheet_by_name(name, load_merged_cells=False).to_python()
        return [dict(zip(header, row, strict=True)) for row in body]

    assert [(row["unit"], row["rate"], row["amount"]) for row in rows("1 Shop")] == [
        ("kWh", 0.5, 14880),
        ("CNY", 10, 1488),
        ("", "", 16368),
    ]
    for name in ("Totals", "All tenants"):
        assert [(row["charges"], row["tax"], row["amount"]) for row in rows(name)] == [(14880, 1488, 16368)]

    site.project.close("2024-03")
    result = Dagster(site, instance).materialize("pdf_invoices")
    assert result.get_asset_materialization_events()[0].materialization.metadata["invoices"].value == 1
    assert (site.folder / "invoices" / "2024-03" / "2024-03-0001-Shop.pdf").exists()
