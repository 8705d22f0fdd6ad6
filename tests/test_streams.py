"""Readings from Mosquitto and from librdkafka's mock Kafka cluster, control commands, decoders and thinning."""

import contextlib
import json
import random
import time

import live
import paho.mqtt.client as mqtt
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from support import free_port, series, wait_for

pytestmark = pytest.mark.slow


def message(index):
    return json.dumps({"meter": "M1", "funcid": "PAP", "receivetime": 1709481600 + 900 * index, "data": 100 + index})


@contextlib.contextmanager
def device(port, answer=None):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = answer
    client.connect("127.0.0.1", port)
    client.subscribe("meterlake/control/#", 2)
    client.loop_start()
    yield client
    client.disconnect()
    client.loop_stop()


def count(site):
    return site.one("SELECT count(*) FROM original")


@pytest.fixture
def site(site):
    site.now = None
    site.section("serve", build_every="1s")
    return site


def test_mqtt_loses_nothing_across_a_kill_and_counts_a_repeat_once(site, tmp_path):
    with live.mosquitto(tmp_path) as broker, device(broker) as sender:
        site.section("streams.plant", url=f"mqtt://127.0.0.1:{broker}", topics=["meters/#"], building="B")
        port = free_port()
        with live.serving(site, port):
            wait_for(lambda: sender.publish("meters/1", message(0), qos=1) and count(site))
            for index in range(1, 300):
                sender.publish("meters/1", message(index), qos=1)
        for payload in (*map(message, range(280, 400)), b"\xff\x00"):
            sender.publish("meters/1", payload, qos=1).wait_for_publish()
        with live.serving(site, port):
            wait_for(lambda: count(site) == 400 and site.one("SELECT count(*) FROM quarantine WHERE raw LIKE '%/wA=%'"))
    assert site.totals() == pytest.approx([399] * 4)
    assert site.one("SELECT sum(rows_accepted) FROM deliveries") == 400


def test_kafka_commits_only_what_is_spooled_and_unwraps_uniform_messages(site):
    producer = Producer({"test.mock.num.brokers": 1})
    (broker,) = producer.list_topics(timeout=10).brokers.values()
    address = f"{broker.host}:{broker.port}"
    uniform = {"receiverId": "station", "receiveTime": 1709481600000, "channelType": 1, "decoder": "iot"}
    for payload in (*map(message, range(50)), json.dumps(uniform | {"payload": "20240304123000;M1;PAP;150"})):
        producer.produce("meters", payload, partition=0)
    producer.flush()

    def committed():
        with contextlib.closing(Consumer({"bootstrap.servers": address, "group.id": "meterlake-bus"})) as consumer:
            return consumer.committed([TopicPartition("meters", 0)], 10)[0].offset

    site.section("streams.bus", url=f"kafka://{address}", topics=["meters"], timeout="6s")
    settings = (site.folder / "meterlake.toml").read_text()
    site.write("meterlake.toml", settings.replace("[serve]", "[serve]\nspool_megabytes = 0"))
    with live.serving(site) as server:
        time.sleep(6)
        server.process.terminate()
        assert server.process.wait() == 0
    assert committed() < 0
    site.write("meterlake.toml", settings)
    with live.serving(site):
        wait_for(lambda: committed() == 51, 60)
    site.run()
    assert site.totals() == pytest.approx([50] * 4)


def test_raw_messages_are_replayed_with_a_decoder_from_a_plug_in(site, tmp_path, monkeypatch):
    lines = [
        json.dumps({"decoder": "hex", "topic": "M1", "payload": f"{hour:02x}{100 + hour:04x}"}) for hour in range(5)
    ]
    site.drop("old.messages", "\n".join(lines))
    site.run()
    assert site.column("""SELECT DISTINCT contains(detail, 'no decoder "hex"') FROM quarantine""") == [True]
    site.write(tmp_path / "plugins/hexes-1.dist-info/METADATA", "Name: hexes\nVersion: 1\n")
    site.write(tmp_path / "plugins/hexes-1.dist-info/entry_points.txt", "[meterlake.decoders]\nhex = hexes:decode\n")
    site.write(
        tmp_path / "plugins/hexes.py",
        """
        def decode(payload, message):
            time = f"2024-03-04 {int(payload[:2], 16)}:00"
            yield {"meter": message["topic"], "funcid": "PAP", "receivetime": time, "data": int(payload[2:], 16)}
        """,
    )
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    site.project.replay("old.messages")
    assert (site.totals(), site.one("SELECT count(*) FROM quarantine")) == ([4] * 4, 0)


def test_control_gives_each_outcome_and_keeps_a_record(site, tmp_path):
    def answer(client, _, command):
        command = json.loads(command.payload)
        if status := {"1": "success", "2": "stuck"}.get(command["data"]):
            client.publish("meterlake/control-replies", json.dumps({"id": command["id"], "status": status}), qos=1)

    site.points("B,V/1,903,Inst,60\nB,V2,903,Inst,60", "collect_cycle")
    site.run()
    with live.mosquitto(tmp_path) as broker, device(broker, answer):
        site.section("control", url=f"mqtt://127.0.0.1:{broker}", timeout="2s")
        with live.serving(site) as server:
            client = server.client("operator", "control", "write", buildings=["B"])
            client.post("/readings", json={"meter": "V/1", "funcid": 903, "receivetime": int(time.time()), "data": 0})

            def send(meter, data, how="sync", by=client):
                return by.post(
                    f"/{how}_pointset_post", json={"building": "B", "meter": meter, "funcid": 903, "data": data}
                )

            outcomes = [
                send(*command).json()["status"]
                for command in (("V/1", 1), ("V/1", 2), ("V/1", 3), ("V2", 1), ("V3", 1))
            ]
            assert outcomes == [f"finish:{word}" for word in ("success", "fail", "timeout", "offline", "notexist")]
            sent = send("V/1", 1, "async").json()
            wait_for(lambda: client.get(f"/commands/{sent['id']}").json()["status"] == "finish:success")
            assert send("V/1", 1, by=server.client("root", "admin")).status_code == 403
            record = client.get("/commands?building=B").json()
    assert [one["status"] for one in record[::-1]] == [*outcomes, "finish:success"]
    assert {one["client_id"] for one in record} == {"operator"}


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_a_registers_total_and_the_extremes_and_makes_no_outage(new_site, seed):
    site, chance = new_site("*,*,PAP,Acc,5,yes\n*,*,T,Inst,5,yes", columns="collect_cycle,thin"), random.Random(seed)
    steps = [chance.choice((0, 0.001, 0.002)) for _ in range(5000)]
    dial = [round(500 + sum(steps[:at]), 3) for at in range(5000)]
    levels = [20 + chance.uniform(0, 0.05) + 7 * (at == 777) for at in range(5000)]
    readings = sorted([*series(dial, step=5), *series(levels, funcid="T", step=5)], key=lambda one: one[2])
    cut = chance.randrange(len(readings))
    site.load(readings[cut:])
    site.load(readings[:cut])
    assert count(site) < 1000
    assert site.one("SELECT sum(rows_skipped + rows_read) FROM deliveries") == 10_000
    assert site.totals("funcid = 'PAP'") == pytest.approx([dial[-1] - dial[0]] * 4)
    assert site.one("SELECT max_value FROM fjd_statinst_1d") == levels[777]
    assert (site.events(), site.one("SELECT min(measured_share / coverage) FROM servicedata_15min")) == ([], 1)
