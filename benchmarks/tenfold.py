"""Each feature at a usual size and at ten times that."""

import datetime as dt
import shutil

import polars as pl
from fleet import DAY, Fleet, moment
from harness import Bench, seconds
from using import readings_body, serving

from meterlake import Repair


def _at_both_sizes(measure, work, usual):
    """`measure` gives each feature's name and seconds, for a number of meters."""
    smaller = dict(measure(work, usual))
    for name, took in measure(work, 10 * usual):
        yield name, f"{usual:,} meters {smaller[name]:.3f} s; {10 * usual:,} meters {took:.3f} s"


def _features(work, meters):
    fleet, bench = Fleet(meters, cycle=900, ids="楼{:d}号"), Bench(work / "project")
    bench.load_days(fleet, 7)
    names, project = fleet.points["meter"].to_list(), bench.project
    yield "rebuild", seconds(project.rebuild)
    yield (
        "  of which computing fjd and servicedata",
        bench.one("SELECT sum(seconds) FROM compute_log WHERE reason = 'rebuild'"),
    )
    bench.sheet(
        "objects",
        "building,object_sign,formula",
        (f"LN,o{at},[{name}] + 0.5 * [{names[at - 1]}]" for at, name in enumerate(names)),
    )
    yield "a formula for each meter", seconds(project.run)
    bench.sheet("tariffs", "tariff,charge,kind,price,hours", ("t,day,,1,", "t,night,,0.4,22-6", "t,peak,demand,30,"))
    bench.sheet(
        "tenants",
        "building,tenant_sign,formula,tariff",
        (f"LN,t{at},[{name}],t" for at, name in enumerate(names[::10])),
    )
    bench.sheet("energy_model", "building,node_sign,members,tariff", ["LN,all,true,t"])
    yield "a tenant for every tenth, with a tariff", seconds(project.run)
    (bench.folder / "sql/peaks.sql").write_text(
        "-- Key: building, meter, funcid\n-- Time: day\n-- Grain: 1d\n-- Scope: point\n"
        "SELECT building, meter, funcid, day, max(data_value) AS peak FROM servicedata_15min GROUP BY ALL"
    )
    yield "an own model", seconds(project.run)
    bench.now = moment(9 * DAY)
    fleet.rows(7 * DAY + DAY // 2, 8 * DAY).write_parquet(file := work / "after_outage.parquet")
    project = bench.project
    yield "a run after a 12-hour outage of all", seconds(lambda: project.run(file, building="LN"))
    yield "explain a node", seconds(lambda: project.explain("energydata_1d", "LN/energy/all", moment(DAY), limit=12))
    repairs = [Repair(f"LN/{name}/P0", "usage", "2024-03-06", 5, override=True) for name in names[::100]]
    yield "repair every hundredth", seconds(lambda: project.repair(repairs, reason="bill"))
    yield "report", seconds(project.report)
    yield "check", seconds(project.check)
    for kind, table in (
        ("csv", "servicedata_1h"),
        ("parquet", "servicedata_1h"),
        ("json", "servicedata_1h"),
        ("excel", "servicedata_1d"),
        ("efile", "original"),
    ):
        shutil.rmtree(work / "out", ignore_errors=True)
        yield (
            f"export {table} as {kind}",
            seconds(lambda kind=kind, table=table: project.export(table, to=f"{work}/out/", format=kind)),
        )
    yield "maintain", seconds(project.maintain)
    point, master = {"building": "LN", "meter": names[0], "funcid": "P0"}, "/api/sys/masterdata/manage/WELL/DQ"
    with serving(bench) as client:
        for path, query in (
            ("/history", point),
            ("/figures/servicedata/1h", point),
            ("/present", point),
            ("/online", point),
        ):
            yield f"GET {path}", seconds(lambda path=path, query=query: client.get(path, params=query), 9)
        rows = {"data": [{"name": name} for name in names]}
        yield "register a row for each", seconds(lambda: client.post(f"{master}/register", json=rows))
        yield "GET getpagedata", seconds(lambda: client.get(f"{master}/getpagedata"), 9)
        body = readings_body(fleet, 8 * DAY, 8 * DAY + 900)
        yield "POST a reading of each", seconds(lambda: client.post("/readings", content=body), 3)


def features(work):
    """A week of quarter hours, through Python and HTTP."""
    return _at_both_sizes(_features, work, 1_000)


def _usage(fleet, days):
    """Each interval's usage, in place of the dial."""
    rows = fleet.rows(0, days * DAY + fleet.cycle).sort("meter", "receivetime")
    usage = pl.col("data").diff().shift(-1).over("meter").round(2)
    return rows.with_columns(pl.col("receivetime").dt.truncate(f"{fleet.cycle}s"), data=usage).drop_nulls()


def _mending(work, meters):
    fleet, bench = Fleet(meters, cycle=900), Bench(work / "project", days=7)
    bench.sheet("points", "funcid,data_type,unit", ["P0,Interval,kWh"])
    names, project, usage = fleet.points["meter"].to_list(), bench.project, _usage(fleet, 7)
    for (day,), rows in usage.group_by(pl.col("receivetime").dt.date(), maintain_order=True):
        rows.filter(day != moment(4 * DAY).date()).write_parquet(work / f"{day}.parquet")
    project.run(sorted(work.glob("2024-*.parquet")), building="LN")
    yield "rename one meter", seconds(lambda: project.rename(f"LN/{names[0]}", "LN/NEW", reason="mistyped"))
    estimate = Repair(None, "estimate", moment(4 * DAY), until=moment(5 * DAY))
    yield "estimate a missing day of all", seconds(lambda: project.repair(estimate, reason="outage"))
    hours = usage.filter(pl.col("receivetime") < moment(DAY)).group_by(
        "meter", "funcid", pl.col("receivetime").dt.truncate("1h")
    )
    hours.sum().write_parquet(file := work / "hours.parquet")
    yield "a day again, as hours that overlap it", seconds(lambda: project.run(file, building="LN"))
    yield "withdraw that", seconds(lambda: project.withdraw(file.name))
    finer = (f"{name},P0,Interval,kWh,1min" for name in names[1::100])
    bench.sheet("points", "meter,funcid,data_type,unit,grid", [",P0,Interval,kWh,", *finer])
    yield "a finer grid for every hundredth", seconds(project.run)
    bills = (f"{name}.P0,2024-03-05,2024-03-07,100" for name in names[1::10])
    bench.sheet("bills", "account,time_begin,last_day,quantity", bills)
    yield "a utility's bill for every tenth", seconds(project.run)
    yield "restore", seconds(lambda: _restored(work, bench))


def _restored(work, old):
    shutil.copytree(
        old.folder / "registry", (new := Bench(work / "new", days=7)).folder / "registry", dirs_exist_ok=True
    )
    assert new.project.restore(old.folder / "lake").exit_code == 0


def mending(work):
    """A week of usage by the quarter hour, through Python."""
    return _at_both_sizes(_mending, work, 1_000)


def _nem12(meters):
    yield "100,NEM12,202404040000,MDP,RETAILER\n"
    for name, values in meters:
        yield f"200,{name[-10:]},E1,1,E1,N1,SERIAL,kWh,15,\n"
        for at in range(0, len(values), 96):
            yield f"300,{moment(at * 900):%Y%m%d},{','.join(map(str, values[at : at + 96]))},A,,,20240404000000,\n"
    yield "900\n"


def _green_button(meters):
    def entry(link, content, *related):
        links = "".join(f'<link rel="related" href="{one}"/>' for one in related)
        return f'<entry><link rel="self" href="{link}"/>{links}<content>{content}</content></entry>'

    first = int(moment(0).replace(tzinfo=dt.UTC).timestamp()) - DAY
    yield '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:e="http://naesb.org/espi">'
    yield entry("/ReadingType/1", "<e:ReadingType><e:uom>72</e:uom></e:ReadingType>")
    for name, values in meters:
        reading = f"/Customer/1/UsagePoint/{name}/MeterReading/1"
        yield entry(f"/Customer/1/UsagePoint/{name}", "<e:UsagePoint/>")
        yield entry(reading, "<e:MeterReading/>", f"{reading}/IntervalBlock", "/ReadingType/1")
        block = "".join(
            f"<e:IntervalReading><e:timePeriod><e:duration>900</e:duration><e:start>{first + 900 * at}</e:start>"
            f"</e:timePeriod><e:value>{round(1000 * value)}</e:value></e:IntervalReading>"
            for at, value in enumerate(values)
        )
        yield entry(f"{reading}/IntervalBlock/1", f"<e:IntervalBlock>{block}</e:IntervalBlock>")
    yield "</feed>"


def _mscons(meters):
    stamps = [f"{moment(at * 900):%Y%m%d%H%M}?+08:303" for at in range(len(meters[0][1]) + 1)]
    yield "UNA:+.? 'UNB+UNOC:3+1:500+2:500+240404:0100+REF++TL'"
    for number, (name, values) in enumerate(meters, 1):
        yield f"UNH+{number}+MSCONS:D:04B:UN:2.4c'BGM+7+D+9'LOC+172+{name}'LIN+1'PIA+5+1-1?:1.29.0:SRW'"
        yield from (
            f"QTY+220:{value}'DTM+163:{stamps[at]}'DTM+164:{stamps[at + 1]}'" for at, value in enumerate(values)
        )
        yield f"UNT+{6 + 3 * len(values)}+{number}'"
    yield f"UNZ+{len(meters)}+REF'"


def _standards(work, meters):
    usage = _usage(Fleet(meters, cycle=900), 30)
    by_meter = usage.group_by("meter", maintain_order=True).agg("data").rows()
    for name, write in {"NEM12": _nem12, "Green Button": _green_button, "MSCONS": _mscons}.items():
        (file := work / "standard.txt").write_text("".join(write(by_meter)))
        yield name, (bench := Bench(work / "project", days=31)).cli("run", file).seconds
        bench.agrees(usage["data"].sum())
    usage.select(Zähler="meter", Zeit="receivetime", kWh="data").write_csv(file := work / "export.csv", separator=";")
    project = Bench(work / "project", days=31).project
    yield "advice on a file of unknown layout", seconds(lambda: project.run(file))
    assert "meterlake run" in project.run(file).deliveries[0].reason


def standards(work):
    """Thirty days of quarter hours."""
    return _at_both_sizes(_standards, work, 20)


BENCHMARKS = [features, mending, standards]
