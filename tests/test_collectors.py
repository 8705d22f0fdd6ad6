"""Readings over TCP and UDP, Avro from Kafka, and what the server says of itself in its log and its metrics."""

import contextlib
import io
import json
import random
import socket
import time

import fastavro
import live
import pytest
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families
from support import SEEDS, Site, free_port, wait_for

from meterlake import SettingsError
from meterlake.config import settings
from meterlake.service.collectors import Collector
from meterlake.service.streams import Spooled

pytestmark = pytest.mark.slow

SCHEMA = {
    "type": "record",
    "name": "UniformMessage",
    "fields": [
        {"name": "receiverId", "type": "string"},
        {"name": "receiverFile", "type": "string"},
        {"name": "receiveTime", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "receiveSpendTimeMS", "type": "long"},
        {"name": "receiveNode", "type": "string"},
        {"name": "channelType", "type": "int"},
        {"name": "dataType", "type": "int"},
        {"name": "data", "type": "bytes"},
    ],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("collectors") / "site")
    site.now = None
    rows = "*,*,PAP,Acc,,\n*,*,903,Inst,1s,yes\n*,*,904,Acc,never,"
    site.points(rows, "stale_after,whole_numbers")
    site.section("serve", build_every="1s")
    ports = {"tcp": free_port(), "udp": free_port()}
    shared = {"decoder": "iot", "building": "B", "line_bytes": 200, "allow": ["127.0.0.1"]}
    site.section("streams.tcp", url=f"tcp://127.0.0.1:{ports['tcp']}", connections=3, acknowledge=True, **shared)
    site.section("streams.udp", url=f"udp://127.0.0.1:{ports['udp']}", **shared)
    producer = Producer({"test.mock.num.brokers": 1})
    (broker,) = producer.list_topics(timeout=10).brokers.values()
    site.write("uniform.avsc", json.dumps(SCHEMA))
    avro = {"avro_schema": "uniform.avsc", "type_field": "dataType", "building": "K", "encoding": "gbk"}
    site.section("streams.bus", url=f"kafka://{broker.host}:{broker.port}", topics=["uniform"], **avro)
    site.section("streams.bus.decoders", **{"1": "iot", "2": "json"})
    producer.list_topics("uniform", timeout=10)
    log = site.folder / "log"
    with log.open("w") as file, live.serving(site, flags=["--log-format", "json"], stderr=file) as running:
        running.ports, running.producer = ports, producer
        running.log = lambda: [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
        running.admin = running.client("boss", "admin")
        yield running


def connected(server, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", server.ports["tcp"]), 30, (source, 0))


def send(connection, *lines):
    """Returns once they are on disk. It must be the first that the connection sends."""
    connection.sendall("".join(f"{line}\r\n" for line in lines).encode())
    answers = connection.makefile()
    while int(answers.readline()) < len(lines):
        pass


def present(server, meter, funcid="PAP"):
    body = {"building": "B", "points": [{"meter": meter, "funcid": funcid}]}
    return server.admin.post("/present", json=body).json()["points"][0]


def hourly(meter, count, funcid="PAP"):
    return [f"20240304{hour:02}0000;{meter};{funcid};{100 + hour}" for hour in range(count)]


def usage(site, meter):
    return site.one("SELECT round(sum(data_value), 6) FROM servicedata_1d WHERE meter = ?", meter)


def test_lines_and_datagrams_load_and_what_is_wrong_with_one_costs_no_other(server):
    site = server.site
    with connected(server) as connection:
        send(
            connection, *hourly("T", 3), "nonsense", "x" * 300_000, "", *hourly("T", 5)[3:], "20240304050000;;;门已打开"
        )
        connection.sendall(b"20240304050000;T;PAP;10")  # It was to be 105.
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for datagram in ("&".join(hourly("U", 4)), "20240304050000;;;门已打开", "20240304060000;;;7", "y" * 300):
            sender.sendto(datagram.encode(), ("127.0.0.1", server.ports["udp"]))
    refused = "SELECT detail FROM quarantine WHERE raw NOT LIKE '%\"bus\"%' AND reason <> 'no_value'"
    wait_for(lambda: len(site.column(refused)) == 5 and usage(site, "U"))
    assert (usage(site, "T"), usage(site, "U")) == (4, 3)
    details = " ".join(site.column(refused))
    assert "is not time;meter;funcid;value" in details and "closed before the line's end" in details
    assert details.count("longer than line_bytes") == 2
    assert site.rows("FROM platform.original_happening") == [("B", "门已打开", "20240304050000")]
    assert {4, 5} <= set(site.column("SELECT channel_type FROM original_messages"))
    assert not site.one("SELECT count(*) FROM checks WHERE check_name = 'row_count' AND NOT passed")


def test_a_closed_connection_puts_offline_the_points_that_it_spoke_for_last(server):
    with connected(server) as second:
        with connected(server) as first:
            send(first, *hourly("stays", 1), *hourly("goes", 1, 904))
            send(second, hourly("stays", 2)[1])
            assert present(server, "goes", 904)["online"]
        wait_for(lambda: not present(server, "goes", 904)["online"])
        assert present(server, "stays")["data"] == 101
        wait_for(lambda: server.site.rows("SELECT stale FROM original_present WHERE meter = 'goes'") == [(True,)])


def test_a_point_says_how_long_its_value_holds_and_whether_it_is_whole(server):
    now = int(time.time())
    with connected(server) as connection:
        ever = [f"{now - 3 + at};ever;904;{at}" for at in range(4)]
        send(connection, f"{now};brief;903;2.6", *ever)
        wait_for(lambda: server.site.one("SELECT count(*) FROM points WHERE meter IN ('brief', 'ever')") == 2)
        wait_for(lambda: not present(server, "brief", 903)["online"] and time.time() > now + 4)
        found = present(server, "ever", "904")
        assert (found["online"], found["funcid"], repr(found["data"])) == (True, 904, "3.0")
    history = server.admin.get("/history?building=B&meter=brief&funcid=903").json()
    assert (history["funcid"], repr(history["rows"][0]["data"])) == (903, "3")
    listed = server.admin.get("/present?building=B").json()["points"]
    assert {one["funcid"] for one in listed if one["meter"] in ("brief", "ever")} == {903, 904}


def test_strangers_and_connections_past_the_limit_are_told_why(server):
    with connected(server, "127.0.0.2") as stranger:
        assert stranger.makefile().read() == "refused: 127.0.0.2, which is not in its setting allow\n"
    with contextlib.ExitStack() as held:
        for _ in range(3):
            send(held.enter_context(connected(server)), "")
        assert "its 3 connections already" in held.enter_context(connected(server)).makefile().read()
    assert any("127.0.0.2" in line["message"] and line["level"] == "WARNING" for line in server.log())


def test_avro_messages_are_decoded_by_their_type(server):
    def record(kind, text):
        fields = {"receiverId": "CTS", "receiverFile": "a.txt", "receiveTime": 1709481600123, "receiveSpendTimeMS": 4}
        fields |= {"receiveNode": "n1", "channelType": 7, "dataType": kind, "data": text.encode("gbk")}
        fastavro.schemaless_writer(out := io.BytesIO(), SCHEMA, fields)
        return out.getvalue()

    as_json = json.dumps({"meter": "电表", "funcid": "PAP", "receivetime": "20240304030000", "data": 109})
    sound = record(1, "&".join(hourly("电表", 3)))
    for message in (sound, record(2, as_json), record(9, "?"), sound[:-5], sound + b"more"):
        server.producer.produce("uniform", message, partition=0)
    server.producer.flush()
    site, refused = server.site, "SELECT detail FROM quarantine WHERE raw LIKE '%\"bus\"%' ORDER BY delivery_id, line"
    wait_for(lambda: len(site.column(refused)) == 3, 60)
    assert usage(site, "电表") == 9
    details = " ".join(site.column(refused))
    assert 'no decoder "9"' in details and details.count("not a record of uniform.avsc") == 2
    received = "SELECT DISTINCT receiver_file, epoch_ms(receive_time), channel_type FROM original_messages"
    assert site.rows(f"{received} WHERE receiver_id = 'CTS'") == [("a.txt", 1709481600123, 7)]


def test_requests_are_logged_without_secrets_and_counted_for_prometheus(server):
    token = server.token("prometheus", "metrics")
    scraper = server.using(token)
    assert scraper.get("/present?building=B&token=hidden").status_code == 403
    assert server.using("").get("/metrics").status_code == 401
    reading = {"building": "B", "meter": "H", "funcid": "UNTYPED", "receivetime": "20240304000000", "data": 1}
    assert server.admin.post("/readings", json=reading).is_success

    def value(name, **labels):
        samples = (one for kind in text_string_to_metric_families(scraper.get("/metrics").text) for one in kind.samples)
        return sum(
            one.value for one in samples if one.name == f"meterlake_{name}" and labels.items() <= one.labels.items()
        )

    wait_for(lambda: value("failing_checks", check="untyped_points") == 1 and not value("spool_bytes"))
    assert value("rows_total", channel="http", outcome="taken") == 1 == value("healthy")
    assert value("requests_total", route="/present", status="403") == 1
    assert value("build_seconds_count") and value("table_rows", table="original") and not value("lag_seconds")
    (line,) = (line for line in server.log() if line.get("status") == 403)
    assert (line["level"], line["client"], line["path"]) == ("WARNING", "prometheus", "/present")
    assert "lacks the scope read" in line["refusal"]
    assert token not in str(server.log()) and "hidden" not in str(server.log())


def stream(site, **options):
    site.section("streams.one", **options)
    return settings.load(site.folder).streams["one"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "tcp://0.0.0.0:9"}, "its messages carry no token"),
        ({"url": "udp://0.0.0.0:9"}, "its messages carry no token"),
        ({"url": "tcp://127.0.0.1"}, "HOST:PORT"),
        ({"url": "tcp://127.0.0.1:9", "allow": ["10.0.0.1/8"]}, "host bits"),
        ({"url": "udp://127.0.0.1:9", "avro_schema": "none.avsc"}, "schema cannot be read"),
        ({"url": "tcp://127.0.0.1:9", "avro_schema": "none.avsc"}, "cannot be cut into lines"),
    ],
)
def test_a_collector_that_is_set_wrongly_does_not_start(site, options, words):
    with pytest.raises(SettingsError, match=words):
        Collector("one", stream(site, **options), site.folder, list, int)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_lines_arrive_whole_however_they_are_cut_and_no_faster_than_the_rate(site, seed):
    chance, taken, port = random.Random(seed), [], free_port()
    own = stream(site, url=f"tcp://127.0.0.1:{port}", line_bytes=30, messages_per_second=200)
    collector = Collector("one", own, site.folder, lambda messages: taken.extend(messages) or Spooled([]), int)
    lines = [b"%d" % number + b"x" * chance.choice([0, 5, 20, 90]) for number in range(400)]
    data, started = io.BytesIO(b"\n".join(lines) + b"\n"), time.monotonic()
    collector.start()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while piece := data.read(chance.choice([1, 7, 60])):
            connection.sendall(piece)
            time.sleep(0.0002)
        wait_for(lambda: len(taken) == 400)
        connection.sendall(b"last\n")
        wait_for(lambda: len(taken) == 401)
    assert time.monotonic() - started > 0.9
    collector.stopping.set()
    collector.join()
    for is_cut in (False, True):
        found = [payload for payload, fields in taken[:400] if ("receiverFault" in fields) == is_cut]
        assert found == [line[:30] for line in lines if (len(line) > 30) == is_cut]
