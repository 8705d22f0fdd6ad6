"""The ways in and out that other systems use, each at two sizes. It starts its servers as the tests do."""

import io
import json
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import fastavro
from fleet import Fleet, moment
from harness import Bench, seconds

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import daemons
import live
from support import free_port, wait_for

METERS = 10_000
SCHEMA = {
    "type": "record",
    "name": "UniformMessage",
    "fields": [{"name": "receiverId", "type": "string"}, {"name": "data", "type": "bytes"}],
}


def _messages(count, each):
    lines = [f"{moment(900 * (at // METERS)):%Y%m%d%H%M%S};M{at % METERS};PAP;{at // METERS}.5" for at in range(count)]
    return ["&".join(lines[at : at + each]).encode() for at in range(0, count, each)]


def _configure(bench, table, **options):
    with (bench.folder / "meterlake.toml").open("a") as file:
        file.write("\n".join([f"\n[{table}]", *(f"{name} = {json.dumps(value)}" for name, value in options.items())]))


def _taken(client):
    lines = client.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("meterlake_rows_total"))


def _stream(work, count, send, **options):
    """Readings a second until they are on disk, with the builder running; and how much later they are in the lake."""
    bench = Bench(work / "project")
    (bench.folder / "uniform.avsc").write_text(json.dumps(SCHEMA))
    _configure(bench, "streams.one", decoder="iot", building="LN", **options)
    with live.serving(SimpleNamespace(folder=bench.folder, project=bench.project)) as server:
        client = server.client("prometheus", "metrics")
        send(lambda: _taken(client))
        started = send.started
        wait_for(lambda: _taken(client) >= count, 600)
        spooled = time.perf_counter()
        wait_for(lambda: time.sleep(0.5) or bench.one("SELECT count(*) FROM original") == count, 600)
        return f"{count / (spooled - started):,.0f} a second; in the lake {time.perf_counter() - spooled:.0f} s later"


class _Sender:
    def __init__(self, messages):
        self.messages, self.port, self.started = messages, free_port(), 0

    def __call__(self, taken):
        self.started = time.perf_counter()
        self.send(taken)


class _Tcp(_Sender):
    def send(self, _):
        self.connection = socket.create_connection(("127.0.0.1", self.port))
        self.connection.sendall(b"\n".join(self.messages) + b"\n")


class _Udp(_Sender):
    def send(self, taken):
        """UDP holds no sender back, so this one stays no more than 10,000 readings ahead."""
        with socket.socket(type=socket.SOCK_DGRAM) as own:
            for at, message in enumerate(self.messages):
                while at % 100 == 0 and taken() < 20 * at - 8000:
                    time.sleep(0.01)
                own.sendto(message, ("127.0.0.1", self.port))


class _Kafka(_Sender):
    def __init__(self, messages):
        from confluent_kafka import Producer

        super().__init__([])
        self.producer = Producer({"test.mock.num.brokers": 1, "compression.type": "zstd"})
        (broker,) = self.producer.list_topics("uniform", timeout=10).brokers.values()
        self.url = f"kafka://{broker.host}:{broker.port}"
        for message in messages:
            fastavro.schemaless_writer(out := io.BytesIO(), SCHEMA, {"receiverId": "bench", "data": message})
            self.messages.append(out.getvalue())

    def send(self, taken):
        self.producer.produce("uniform", self.messages[0])
        wait_for(taken, 60)  # Joining the group takes seconds.
        self.started = time.perf_counter()
        for message in self.messages[1:]:
            self.producer.produce("uniform", message)
        self.producer.flush()


def collectors(work):
    for count in (100_000, 1_000_000):
        for each in (1, 20):
            tcp = _Tcp(_messages(count, each))
            yield (
                f"{count:,} readings over TCP, {each} a line",
                _stream(work, count, tcp, url=f"tcp://127.0.0.1:{tcp.port}"),
            )
        udp = _Udp(_messages(count, 20))
        yield "  over UDP, 20 a datagram", _stream(work, count, udp, url=f"udp://127.0.0.1:{udp.port}")
        kafka = _Kafka(_messages(count, 20))
        options = {"url": kafka.url, "topics": ["uniform"], "avro_schema": "uniform.avsc"}
        yield "  from Kafka in Avro, 20 a message", _stream(work, count, kafka, **options)


def databases(work):
    with live.postgres() as postgres, live.mariadb("--innodb-log-file-size=96M") as mariadb:
        for meters in (1000, 10_000):
            bench, fleet = Bench(work / "project"), Fleet(meters, 900)
            bench.load_days(fleet, 1)
            for change in ("a day", "nothing", "a second day"):
                if change == "a second day":
                    bench.load_days(fleet, 2, since=1)
                for url in (postgres, mariadb):
                    started = time.perf_counter()
                    result = bench.project.export("servicedata_15min", to=url, name=f"meters{meters}")
                    taken, rows = time.perf_counter() - started, sum(one["rows"] for one in result.exported)
                    assert not result.problems, result.problems
                    label = f"{meters:,} meters into {url.partition(':')[0]}, {change} new"
                    yield label, f"{taken:.1f} s, {rows:,} rows, {rows / taken:,.0f} a second"


def forwarding(work):
    for count, size in ((100, 1_000_000), (1000, 1_000_000), (1000, 1000)):
        bench = Bench(work / "project")
        for number in range(count):
            (path := bench.folder / "scans" / f"{number % 10}" / f"{number}.bin").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(bytes(size))
        _configure(bench, "sources.scans", path="scans", load=False, quiet="0s")
        with daemons.openssh() as served:
            _configure(bench, "exports.on", source="scans", to=served.url, **served.options)
            times = [seconds(lambda: bench.project.export("on")) for _ in range(2)]  # noqa: B023
            assert len(list(served.root.rglob("*.bin"))) == count
        yield f"{count:,} files of {size:,} bytes to SFTP; again", "{:.1f} s; {:.1f} s".format(*times)


BENCHMARKS = [collectors, databases, forwarding]
