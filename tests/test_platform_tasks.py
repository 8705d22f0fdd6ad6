"""The IoT platform's formulas, its nearest readings, and timed commands."""

import csv
import io
import json
import subprocess
from pathlib import Path

import live
import paho.mqtt.client as mqtt
import pytest
from support import hours, series, wait_for

from meterlake import RegistryError
from meterlake.core import clock
from meterlake.service import control, timed_commands
from meterlake.service.database import ServiceDatabase

pytestmark = pytest.mark.slow

OUTPUT = "instance_name object_sign dao_type dao_key ouput_sign expression time_begin time_end time_period mode"
UNSET = ("19700101000000", "19700102000000")


def sheet(site, name, header, rows):
    csv.writer(text := io.StringIO()).writerows([header.split(), *rows])
    site.write(f"registry/{name}.csv", text.getvalue().encode())


def key(**members):
    return json.dumps({"building": "1101", **members})


def output(task, kind, members, sign, expression, times=UNSET, period="15min", mode="expression"):
    return task, "1101", kind, key(**members), sign, expression, *times, period, mode


def platform(site, *others):
    site.points("")
    site.write("registry/dy_pointlist.csv", "building,meter,funcid,data_type\n1101,1001,10101,Acc\n1101,1002,10101,Acc")
    points = [{"meter": meter, "funcid": 10101} for meter in ("1001", "1002", "V")]
    pumps, node = {"objectSign": "1101-001"}, {"energyModelSign": "m", "energyModelNodeSign": "all"}
    inputs = [
        ("servicedata", "1101", "fjd_near", key(**points[0]), "meterdata_1001_10101"),
        ("servicedata", "1101", "fjd_near", key(**points[1]), "dial"),
        *(("EMS", "1101", "servicedata", key(**point), f"s{at}") for at, point in enumerate(points)),
    ]
    sheet(site, "ci_instanceinput", "instance_name object_sign dao_type dao_key input_sign", inputs)
    outputs = [
        output("servicedata", "servicedata", points[0], "a", "(meterdata_1001_10101'+1meterdata_1001_10101)*1.0"),
        output("servicedata", "servicedata", points[1], "b", "(dial'+1-dial)*40", (UNSET[0], "20240305000000")),
        output("servicedata", "servicedata", points[1], "b", "(dial'+1 - dial)*2*40", ("20240305000000", "")),
        output("servicedata", "servicedata", points[2], "v", "b-a"),
        output("EMS", "objectdata", pumps, "objectdata_1101-001", "s0+s1*0.5"),
        output("EMS", "objectdata", pumps, "objectdata_1101-001", "s0+s1*0.5", period="1h"),
        output("EMS", "energydata", node, "n", "objectdata_1101-001-s0+s2"),
        output("stat_Inst", "fjd_statinst", points[0], "x", "", mode="custom"),
    ]
    sheet(site, "ci_instanceoutput", OUTPUT, [*outputs, *others])
    return site.load(series(range(49), "1001", "10101") + series(range(49), "1002", "10101"), "1101")


def test_the_platforms_formulas_give_multipliers_objects_and_nodes(site):
    assert not platform(site).problems
    daily = "SELECT {}, list(round(data_value, 6) ORDER BY data_time) FROM platform.data_{}_1d GROUP BY 1 ORDER BY 1"
    assert site.rows(daily.format("meter", "servicedata")) == [("1001", [24, 24]), ("1002", [960, 1920])]
    assert site.rows(daily.format("objectSign", "objectdata")) == [("1101-001", [504, 984]), ("V", [936, 1896])]
    assert site.rows(daily.format("energyModelNodeSign", "energydata")) == [("all", [1416, 2856])]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (output("EMS", "objectdata", {"objectSign": "X"}, "x", "", mode="custom"), "a function of the platform's"),
        (output("EMS", "objectdata", {"sign": "X"}, "x", "s0"), "not JSON with building, objectSign"),
        (output("servicedata", "servicedata", {"meter": "1002", "funcid": 10101}, "b", "(dial'-dial)*7"), "by 7"),
    ],
)
def test_a_row_that_cannot_be_followed_is_refused_with_its_line(site, row, words):
    with pytest.raises(RegistryError, match=words) as refusal:
        platform(site, row)
    assert "ci_instanceoutput.csv, line 10" in refusal.value.place


@pytest.mark.parametrize("grid", ["15min", "auto"])
def test_an_hours_level_is_its_nearest_sound_reading_and_its_extremes_say_if_they_are_assured(new_site, grid):
    site = new_site("B,M1,T,Inst", grid=grid)
    values = [20 + at % 5 for at in range(27)]
    values[12] = -9999  # It is the nearest to 02:00.
    site.load(series(values, funcid="T", start=hours(0.05), step=600))
    nearest = dict(site.rows("SELECT data_time[9:10], data_value FROM platform.fjd_0_near_1h"))
    assert (nearest["01"], nearest["03"], nearest["04"]) == (values[6], values[18], values[24])
    assert 20 <= nearest["02"] <= 24
    flags = site.column("SELECT data_flag FROM platform.fjd_statinst_1h ORDER BY data_time")
    assert (flags[0], flags[3], flags[4]) == (1, 0, 1)


SCHEDULES = """
    building,meter,funcid,time,data,days,time_end
    B,FAN,903,07:30,1,workday,
    B,FAN,903,09:00,2,"weekend, holiday",
    B,FAN,903,18:00,0,,2024-04-06
"""


def instant(text):
    return clock.to_instant(text, "Asia/Shanghai")


def test_timed_commands_follow_the_holiday_calendar(site):
    site.write("registry/schedules.csv", SCHEDULES)
    site.write("registry/holidays.csv", "date,kind\n2024-04-04,holiday\n2024-04-05,holiday\n2024-04-07,workday")

    def due():
        found = timed_commands.due(site.project.settings, instant("2024-04-03 08:00"), instant("2024-04-07 12:00"))
        return sorted(f"{clock.to_datetime(one.at, 'Asia/Shanghai'):%d %H:%M} {one.data}" for one in found)

    assert due() == ["03 18:00 0", "04 09:00 2", "04 18:00 0", "05 09:00 2", "05 18:00 0", "06 09:00 2", "07 07:30 1"]
    site.write("registry/schedules-more.csv", "building,meter,funcid,time,data,days\nB,FAN,903,9:00,3,Sat")
    with pytest.raises(RegistryError, match=r"B/FAN/903 to . on 2024-04-06"):
        due()


def test_timed_commands_are_sent_ahead_recorded_once_and_called_off(site, tmp_path):
    site.write("registry/schedules.csv", SCHEDULES + "    B,GONE,903,07:40,1,,\n")
    heard, device = [], mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    device.on_message = lambda _client, _data, message: heard.append((message.topic, json.loads(message.payload)))
    device.on_subscribe = lambda *_: heard.append(None)
    with live.mosquitto(tmp_path) as broker:
        site.section("control", url=f"mqtt://127.0.0.1:{broker}")
        settings = site.project.settings
        device.connect("127.0.0.1", broker)
        device.subscribe([("meterlake/control/#", 2), ("meterlake/control-timed/#", 2)])
        device.loop_start()
        controller = control.Controller(settings.control, site.folder, ServiceDatabase(settings))
        wait_for(lambda: controller.is_connected and heard)

        def round_at(time):
            timed_commands.send_ahead(
                settings, controller, lambda one: one.meter == "FAN", instant(f"2099-04-01 {time}")
            )

        for time in ("05:00", "05:30", "07:00", "07:20"):  # too early; sent; sent again; too late
            round_at(time)
        site.write("registry/schedules.csv", SCHEDULES.replace("07:30", "07:29"))
        round_at("07:21")
        wait_for(lambda: len(heard) == 4)
        controller.close()
        device.loop_stop()
    topics, (first, again, last) = zip(*heard[1:], strict=True)
    assert set(topics) == {"meterlake/control-timed/B/FAN/903"}
    assert first == again and (first["data"], first["at"]) == ("1", instant("2099-04-01 07:30") // 1000)
    assert (last["id"], last["cancel"]) == (first["id"], True)
    recorded = control.commands(controller.database, limit=9)
    assert {one["meter"]: one["status"] for one in recorded} == {"FAN": "finish:cancelled", "GONE": "finish:notexist"}


def test_the_server_sends_them_by_itself_and_is_unhealthy_while_their_sheet_is_wrong(site, tmp_path):
    site.now, soon = None, clock.to_datetime(clock.current() + clock.HOUR, "Asia/Shanghai")
    site.load(series([1], "FAN"))
    site.write("registry/schedules.csv", "building,meter,funcid,time,data\nB,FAN,PAP,noon,1")
    with live.mosquitto(tmp_path) as broker:
        site.section("control", url=f"mqtt://127.0.0.1:{broker}")
        with live.started(site) as server:
            client = server.client("boss", "admin")
            wait_for(lambda: client.get("/health").status_code == 503)
            site.write("registry/schedules.csv", f"building,meter,funcid,time,data\nB,FAN,PAP,{soon:%H:%M},1")
            wait_for(lambda: client.get("/health").is_success)
            (command,) = client.get("/commands?building=B").json()
    assert (command["status"], command["receivetime"]) == ("start:sent", f"{soon:%Y%m%d%H%M}00")


def test_systemd_accepts_the_units():
    units = sorted((Path(__file__).parents[1] / "deploy").glob("*.service"))
    done = subprocess.run(
        [live.program("systemd-analyze"), "verify", *units], capture_output=True, text=True, check=False
    )
    assert (len(units), done.returncode) == (4, 0)
    assert "meterlake" not in done.stderr
