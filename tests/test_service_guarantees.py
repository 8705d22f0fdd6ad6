"""What one client, token or topic does must not change what the service stores for, or tells, another."""

import itertools
import json
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import browser
import live
import paho.mqtt.client as mqtt
import pytest
from support import Site, series, wait_for
from test_streams import device, message

from meterlake.config.mapping import Mapping
from meterlake.formats import layout, limits, messages
from meterlake.ingest.conversion.convert import convert
from meterlake.ingest.submissions import documents
from meterlake.operations.workspace import Workspace
from meterlake.registry.points import PointRules
from meterlake.service.database import ServiceDatabase

pytestmark = pytest.mark.slow

MASTER = "/api/sys/masterdata/manage/WELL"
READING = {"building": "B", "meter": "M1", "funcid": "PAP", "receivetime": 1709510400, "data": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("served") / "site", timezone="Europe/Berlin")
    site.now = None
    site.points("*,*,PAP,Acc\n*,*,mode,Enumv")
    site.load(series([0, 1, 2] * 4, funcid="mode", step=1200), building="S")
    site.section("serve", build_every="1s")
    with live.serving(site) as running:
        yield running


@pytest.mark.parametrize(
    ("field", "cells"),
    [
        ("receivetime", [1709510400000, 1709510400000.5, 1709510400.0, 20240304080000, "20240304080000"]),
        ("receivetime", ["2024-03-04T10", "2024-03-04T10Z", "2024-03-04T10:00+15:00", "0x65E50F00", "17", None]),
        ("meter", [12345678900, 1.5, 7, 7.0, True, "M1"]),
        ("data", [12345678900, 1.5, 1e-5, 3, True, "2.5", "x"]),
    ],
)
def test_a_reading_means_the_same_beside_any_other(field, cells):
    plan = layout.plan(messages.sheet(list), Mapping(), "", "UTC")

    def first_reading(*values):
        (block,) = messages.blocks({"payload": READING | {field: value}} for value in values)
        found = convert(2 * 10**15, PointRules({}), plan, (lambda: block, False))
        rows = found.readings.take(found.readings["line"] == 1)
        stored = rows.keys.take(rows.code).to_pylist(), rows.time.tolist(), rows["data"].tolist()
        as_text = block.columns[-1].cast("string")[0].as_py()
        return stored, as_text, [row.reason for row in found.bad if row.line == 1]

    for own, other in itertools.permutations(cells, 2):
        assert first_reading(own, other) == first_reading(own), (own, other)


def test_a_time_that_occurs_twice_is_stored_as_it_was_answered(server):
    client = server.client("night", "write", buildings=["N"])

    def send(meter, *times):
        points = [{"receivetime": f"2024-10-27 {at}", "data": index} for index, at in enumerate(times)]
        reply = client.post("/readings", json={"meter": meter, "funcid": "PAP", "points": points}).json()
        return reply["accepted"], [(row["row"], row["reason"]) for row in reply["bad_rows"]]

    assert send("both", "01:30", "02:30", "02:30", "03:30") == (4, [])
    assert send("both", "02:15", "04:30") == (1, [(1, "time_ambiguous")])
    query = (
        "SELECT epoch(receivetime) - epoch(TIMESTAMP '2024-10-26 23:30') FROM original WHERE building = 'N' ORDER BY 1"
    )
    wait_for(lambda: 4 * 3600 in server.site.column(query))
    assert server.site.column(query) == [hour * 3600 for hour in range(5)]
    assert server.site.column("SELECT reason FROM quarantine WHERE raw LIKE 'N,%'") == ["time_ambiguous"]


def test_a_second_token_leaves_the_first_ones_buildings_and_regions(site):
    def issue(*places):
        return site.cli("token", "gateway", "--scope", "read", *places)[1].split()[-1]

    tokens = [issue("--building", "A", "--region", "DQ"), issue("--building", "B"), issue("--region", "LH"), issue()]
    clients = site.project.clients()

    def places():
        return [" ".join(grant.buildings + grant.regions) for grant in map(clients.grant, tokens)]

    assert places() == ["A DQ", "B DQ", "A LH", "A DQ"]
    clients.save_client("gateway", buildings=["C"])
    assert places() == ["C DQ", "C DQ", "C LH", "C DQ"]


def test_fields_beside_the_points_are_not_multiplied():
    spellings = map("".join, itertools.product(*zip("receivetime", "RECEIVETIME", strict=True)))
    wide = {f"key{number}": 0 for number in range(2000)} | dict.fromkeys(spellings, 0)
    tracemalloc.start()
    (block,) = messages.blocks([{"payload": wide | {"points": [{}] * 40_000}}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(block.lines), peak < 50e6) == (40_000, True)
    (block,) = messages.blocks([{"payload": {"meter": "M" * 100_000, "points": [{}] * 40_000}}])
    assert "too long" in block.broken[0].detail


@pytest.mark.parametrize("limit", [1, 3, 4, 7])
def test_pages_of_states_hold_each_row_once(server, limit):
    client = server.client("states", "read", buildings=["S"])
    point = {"building": "S", "meter": "M1", "funcid": "mode"}

    def page(**paging):
        return client.get("/figures/servicedata_state/1h", params=point | paging).json()

    whole, pages = page()["rows"], [page(limit=limit)]
    while pages[-1]["next"] and len(pages) <= len(whole):
        pages.append(page(limit=limit, **{"from": pages[-1]["next"]}))
    assert len(whole) > 10
    assert [row for one in pages for row in one["rows"]] == whole


def test_a_deeply_nested_row_is_refused_and_one_that_a_lake_has_can_be_read(server, monkeypatch, tmp_path):
    client, deep = server.client("deep", "master:WELL", regions=["LH"]), "[" * 300 + "]" * 300
    rows = [{"name": "flat", "extra": [[1]]}, {"name": "deep", "extra": json.loads(deep)}]
    reply = client.post(f"{MASTER}/LH/register", json={"data": rows})
    assert (reply.status_code, "row 2 is past the limit of 64 levels" in reply.text) == (400, True)

    path = tmp_path / "old.submission.json"
    path.write_text(json.dumps({"submission": "register", "mdType": "WELL", "dataRegion": "LH", "data": rows}))
    assert documents.read(path, is_new=False)[1] == [1, 2]
    monkeypatch.setattr(limits, "NESTING", 1000)
    server.site.run(path)
    flat, nested = wait_for(lambda: client.get(f"{MASTER}/LH/getpagedata").json()["resultData"]["rows"])
    assert (flat["extra"], nested["attributes"]) == ([[1]], f'{{"extra": {deep}}}')


def test_ids_are_looked_up_as_they_were_sent(server):
    client, point = server.client("wide", "read", "write", buildings=["W1"]), {"meter": " Ｍ１", "funcid": "ＰＡＰ"}
    named = point | {"building": "Ｗ１"}
    points = [{"receivetime": int(time.time()) - 60 * ago, "data": 5 - ago} for ago in (1, 0)]
    assert client.post("/readings", json=named | {"points": points}).json()["accepted"] == 2
    assert client.post("/present", json={"building": "Ｗ１", "points": [point]}).json()["points"][0]["data"] == 5
    assert client.get("/present?building=Ｗ１").json()["points"][0]["meter"] == "M1"
    assert len(wait_for(lambda: client.get("/history", params=named).json()["rows"])) == 2
    assert client.get("/figures/servicedata/1d", params=named).json()["rows"]
    assert client.get("/present?building=Ｓ").status_code == 403


def leave_session(port, client_id, topics):
    """Leave subscriptions on the broker, as a server with other settings would have."""
    client, granted = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=False), []
    client.on_subscribe = lambda *answer: granted.append(answer)
    client.connect("127.0.0.1", port)
    client.subscribe([(topic, 1) for topic in topics])
    wait_for(lambda: client.loop(0.1) or granted)
    client.disconnect()


def test_mqtt_drops_a_removed_topic_and_reports_a_refused_one(site, tmp_path, capfd):
    if not (plugin := next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)):
        pytest.skip("needs Mosquitto's dynamic security plug-in")
    rules = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True, "subscribe": True},
        "roles": [{"rolename": "all", "acls": [{"acltype": "subscribePattern", "topic": "secret/#", "allow": False}]}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "all"}]}],
        "anonymousGroup": "all",
    }
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    site.now = None
    site.section("serve", build_every="1s")
    guarded = f"user root\nplugin {plugin}\nplugin_opt_config_file {tmp_path}/rules.json\n"
    with live.mosquitto(tmp_path, guarded) as broker, device(broker) as sender:
        leave_session(broker, "lake", ["old/#", "meters/#"])
        for index, topic in enumerate(("old/1", "meters/1")):
            sender.publish(topic, message(index), qos=1).wait_for_publish()
        url = f"mqtt://127.0.0.1:{broker}"
        site.section("streams.plant", url=url, topics=["meters/#", "secret/#"], client_id="lake")
        with live.started(site) as server:
            assert wait_for(lambda: site.column("SELECT data FROM original")) == [101]
            assert server.using("").get("/health").status_code == 503
    log = capfd.readouterr().err
    assert "refuses the subscription to secret/#" in log
    assert "drops messages on old/1" in log


def test_every_route_can_be_tried_from_the_docs_page_without_internet(server):
    paths = server.using("").get("/openapi.json").json()["paths"]
    statuses, answers = {}, {}
    namesakes = {"configId": "erp", "data": [{"name": "Pump", "sourceId": source} for source in "12"]}
    server.client("sender", "admin").post(
        "/api/sys/masterdata/manage/CD_EQUIP/DQ/register", json=namesakes
    )  # One waits.
    with browser.page() as page:
        page.goto(f"http://127.0.0.1:{server.port}/docs")
        page.fill("#token", server.token("visitor", "admin", "control"))
        routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
        for method, path in sorted(routes, key=lambda route: route[0] in ("GET", "DELETE")):
            route = page.locator(f'[id="{method}:{path}"]')
            route.evaluate("one => one.open = true")
            if "{sha256}" in path:
                uploaded = json.loads(answers["POST", "/api/sys/unstructured/manage/{dirId}/upload"])
                route.locator("[name=sha256]").fill(uploaded["resultData"]["sha256"])
            if "{decision}" in path:
                applied = server.client("applicant", "apply").post(
                    "/api/sys/applications/token", json={"scopes": ["read"]}
                )
                route.locator("[name=tokenId]").fill(applied.json()["resultData"]["token_id"])
            elif "{tokenId}" in path:
                issued = json.loads(answers["POST", "/api/sys/admin/tokens"])
                route.locator("[name=tokenId]").fill(issued["resultData"]["token_id"])
            if "{command_id}" in path:
                route.locator("[name=command_id]").fill("unknown")
            route.locator("button").dispatch_event("click")
            statuses[method, path] = route.locator("output", has_not_text="Waiting").inner_text()
            answers[method, path] = route.locator(".answer").inner_text()
    assert {path: status for (_, path), status in statuses.items() if status != "200 OK"} == {
        "/async_pointset_post": "403 Forbidden",  # control is off
        "/sync_pointset_post": "403 Forbidden",
        "/commands/{command_id}": "404 Not Found",
    }
    assert [path for path, answer in answers.items() if '"resultState": 0' in answer] == []


def test_a_server_and_commands_that_start_together_all_open_the_database(new_site):
    for _ in range(5):
        settings = Workspace(new_site().folder).settings
        with ThreadPoolExecutor(6) as together:
            opened = list(together.map(ServiceDatabase, [settings] * 6))
        assert [database.tokens() for database in opened] == [[]] * 6
