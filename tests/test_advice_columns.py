"""Each column of a file is used, named as left out, or asked about."""

import datetime as dt
import shlex

import pytest
from exports import at, dial, points, table, use

from meterlake.ingest.advice.findings import Offer

HALF_HOURS = [f"{minutes // 60:02}:{minutes % 60:02}" for minutes in range(30, 1441, 30)]


def follow(site, name, lines, *options):
    """Run a file, and then the command that is offered."""
    code, output = site.cli("run", site.write(name, "\n".join(lines) + "\n"), *options)
    assert code == 1 and "If that is right, run:" in output, output
    code, output = site.cli(*shlex.split(output.splitlines()[-1])[1:])
    assert code == 0, output
    return output


def marked(header, usual, other):
    return table(f"time;kWh;{header}", lambda n: f"{at(n)};{use(n)};{other if 30 <= n < 36 else usual}", 96)


@pytest.mark.parametrize(
    ("header", "usual", "other"),
    [("Status", "L1", "L3"), ("Tila", "Mitattu", "Arvioitu"), ("区分", "実績", "推定"), ("Kode", "127", "56")],
)
def test_a_status_that_is_not_understood_is_asked_about_in_any_language(advise, header, usual, other):
    lines = marked(header, usual, other)
    assert f"--quality {shlex.quote(header)} --estimated {shlex.quote(other)}" in str(advise(lines))
    assert advise(lines, quality=header, estimated=[other]).mapping.estimated == (other,)
    assert len(points(advise(lines, ignore=[header]))) == 1
    assert len(advise(lines, where=[f"{header}!={other}"]).trial.points[0].time) == 90


@pytest.mark.parametrize(("usual", "other"), [("Wert ist gültig", "Wert wurde geschätzt"), ("Lu", "Estimé"), ("", "E")])
def test_a_status_that_is_understood_marks_its_estimates(advise, usual, other):
    assert advise(marked("Status", usual, other)).mapping.estimated == (other,)


def test_a_text_that_follows_the_clock_is_no_status_but_is_named(advise):
    offer = advise(table("time,kWh,Zona", lambda n: f"{at(n)},{use(n)},{'P' if n % 24 in (18, 19) else 'V'}", 96))
    assert 'Not read: "Zona".' in offer.notes


@pytest.mark.slow
def test_each_value_takes_the_status_beside_it(site):
    def row(n):
        return f"{at(n)},{use(n)},{'Estimated' if n == 3 else 'Actual'},{use(n + 1)},Actual"

    follow(site, "a.csv", table("time,Import kWh,Import status,Export kWh,Export status", row))
    assert site.rows("SELECT funcid, count(*) FROM original WHERE data_flag = 1 GROUP BY 1") == [("Import kWh", 1)]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Allowance (kWh)", lambda n: 4.6),
        ("Energy type", lambda n: 1 + n // 9 % 2),
        ("Band", lambda n: 1 + n % 3),
    ],
)
def test_a_constant_or_a_code_is_not_offered_as_energy(advise, header, cell):
    offer = advise(table(f"from,to,Usage (kWh),{header}", lambda n: f"{at(n)},{at(n + 1)},{use(n)},{cell(n)}"))
    assert points(offer) == [("Interval", "kWh", 112)]
    assert header in " ".join(offer.notes)


@pytest.mark.parametrize(
    "names",
    [
        [f"[{clock}]" for clock in HALF_HOURS],
        [f"kWh {clock}" for clock in HALF_HOURS],
        [f"T{clock.replace(':', '')}" for clock in HALF_HOURS],
        [f"{at(n, 30, '%H:%M')}至{at(n + 1, 30, '%H:%M')}" for n in range(48)],
        [f"HH{n:02}" for n in range(1, 49)],
        [f"SP{n}" for n in range(1, 51)],
    ],
)
@pytest.mark.slow
def test_columns_that_count_the_day_are_one_point(site, names):
    cells = ",".join([*(str(use(n)) for n in range(48)), *["0"] * (len(names) - 48)])
    follow(site, "a.csv", table(f"Date,{','.join(names)}", lambda n: f"2024-03-{14 + n},{cells}", 2), "--unit", "kWh")
    total = sum(map(use, range(48)))
    assert site.rows("SELECT day, data_value FROM servicedata_1d ORDER BY 1") == [
        (dt.date(2024, 3, 14), total),
        (dt.date(2024, 3, 15), total),
    ]


def test_each_block_of_a_day_is_a_point_with_its_own_unit(advise):
    header = ",".join(f"{unit}_{n}" for unit in ("kWh", "kVArh") for n in range(1, 49))
    cells = ",".join(str(factor * use(n)) for factor in (2, 1) for n in range(48))
    total = sum(map(use, range(48)))
    offer = advise(table(f"Date,{header}", lambda n: f"2024-03-{14 + n},{cells}", 2))
    assert points(offer) == [("Interval", "kWh", 4 * total), ("Interval", "kvarh", 2 * total)]


def test_many_columns_of_one_kind_are_offered_as_meters(advise):
    header = ",".join(f"Flat {n} kWh" for n in range(450))
    offer = advise(table(f"time,{header}", lambda n: ",".join([at(n), *(str(dial(n) + k) for k in range(450))])))
    assert offer.mapping.to_flags() == "--time time --value 'Flat 0 kWh..Flat 449 kWh=:Acc:kWh' --wide meters"
    assert len({point.meter for point in offer.trial.points}) == 450


@pytest.mark.parametrize(("made_on", "first_day"), [(lambda n: n - 1, 1), (lambda n: n, 0)])
def test_a_usage_column_shows_when_a_daily_register_is_read(site, made_on, first_day):
    lines = table("Date,Total (kWh),Yield (kWh)", lambda n: f"{at(n, 1440, '%F')},{dial(n)},{use(made_on(n))}", 12)
    follow(site, "a.csv", lines)
    right = [(dt.date(2024, 3, 14 + n), use(made_on(n))) for n in range(first_day, first_day + 11)]
    assert site.rows("SELECT day, round(data_value, 6) FROM servicedata_1d ORDER BY 1") == right


def test_a_usage_column_shows_that_a_register_is_read_at_the_end_of_its_month(site):
    follow(site, "a.csv", table("Month,Index (m3),Usage (m3)", lambda n: f"2023-{n + 1:02},{dial(n + 1)},{use(n)}", 9))
    assert site.values("servicedata_1mo") == pytest.approx([use(n) for n in range(9)])


def test_power_that_is_sent_on_change_is_held(site):
    def switches(n):
        return f"{at(n * 430 + n % 3, 1)},2000\n{at(n * 430 + n % 3 + 3, 1)},0"

    follow(site, "kettle.csv", table("time,Power (W)", switches, 9))
    assert site.totals(grids=["1d"]) == pytest.approx([900])


def test_a_column_named_building_is_the_building(site):
    def rows(n):
        return f"{at(n)},North,G1,{dial(n)}\n{at(n)},South,G1,{2 * dial(n)}"

    follow(site, "a.csv", table("Time,Building,Meter,Reading (m3)", rows, 29))
    totals = site.rows("SELECT building, meter, round(sum(data_value)) FROM servicedata_1d GROUP BY ALL ORDER BY 1")
    assert totals == [("North", "G1", 112), ("South", "G1", 224)]


def test_labels_and_values_above_the_header_do_not_hide_the_table(advise):
    above = (
        "Identifiant PRM;Type de donnees;Date de debut;Date de fin;Grandeur physique;Etape;Unite;Pas en minutes\n"
        "12345678901234;Courbe de charge;14/03/2024;15/03/2024;Energie active;Comptage Brut;W;30\nHorodate;Valeur"
    )
    offer = advise(table(above, lambda n: f"{at(n + 1, 30, '%FT%T+01:00')};{100 * use(n)}", 48))
    assert points(offer) == [("Interval", "W", 50 * sum(map(use, range(48))))]
    assert (offer.mapping.meter_id, offer.mapping.stamp) == ("12345678901234", "end")


def test_one_command_loads_several_kinds_of_quantity_from_one_column(site):
    def rows(n):
        return f"{at(n)},Energy (kWh),{dial(n)}\n{at(n)},Voltage (V),23{use(n)}\n{at(n)},Power (kW),{use(n)}"

    follow(site, "a.csv", table("time,quantity,value", rows, 29))
    kinds = site.rows("SELECT data_type, unit FROM points ORDER BY funcid")
    assert kinds == [("Acc", "kWh"), ("Inst", "kW"), ("Inst", "V")]
    assert site.totals("funcid LIKE '%Energy%'", grids=["1d"]) == pytest.approx([112])


def test_sensors_in_one_column_get_a_type_each(advise):
    def rows(n):
        return f"sensor.grid_energy_kwh,{dial(n)},{at(n)}\nsensor.hall_temperature,{18 + use(n)},{at(n)}"

    offer = advise(table("entity_id,state,last_changed", rows, 29))
    assert [kind for kind, *_ in points(offer)] == ["Acc", "Inst"]


def test_a_quantity_of_unknown_kind_among_others_is_asked_about(advise):
    def rows(n):
        return f"{at(n)},Energy (kWh),{dial(n)}\n{at(n)},Voltage (V),23{use(n)}\n{at(n)},X,{use(n)}"

    lines = table("time,quantity,value", rows)
    assert "--funcid-type value_X=TYPE:UNIT" in str(advise(lines))
    assert isinstance(advise(lines, funcid_type=["value_X=Inst"]), Offer)


def test_values_for_less_than_an_hour_need_a_unit_which_a_level_does_not_get(advise):
    lines = table("time,consumption,soc", lambda n: f"{at(n, 10)},{600 * use(n)},0.5{use(n)}")
    assert "--unit kW or W for mean power" in str(advise(lines))
    assert points(advise(lines, unit="W")) == [("Inst", "", 0.54), ("Interval", "W", 11_200)]


def test_a_load_names_the_columns_that_it_leaves_out(site):
    path = site.write("a.csv", "\n".join(table("t,a,b,c", lambda n: f"{at(n)},{use(n)},7,x")) + "\n")
    code, output = site.cli("run", path, "--time", "t", "--value", "a=:Interval:kWh", "--ignore", "c")
    assert code == 0 and 'Columns left out: "b".' in output
