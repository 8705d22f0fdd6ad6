"""`meterlake serve` over HTTP and WebSocket. Most tests share one server, each with its own building or region."""

import datetime as dt
import json
import time
from concurrent.futures import ThreadPoolExecutor
from zoneinfo import ZoneInfo

import live
import pytest
from support import Site, wait_for
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

pytestmark = pytest.mark.slow

MASTER = "/api/sys/masterdata/manage"


def ago(seconds):
    return f"{dt.datetime.now(ZoneInfo('Asia/Shanghai')) - dt.timedelta(seconds=seconds):%Y%m%d%H%M%S}"


def readings(building, *points):
    names = ("meter", "funcid", "receivetime", "data")
    return {"building": building, "points": [dict(zip(names, point, strict=True)) for point in points]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("served") / "site")
    site.now = None
    site.points(
        "*,*,PAP,Acc,\n*,*,903,Inst,60\n*,*,fast,Inst,2\n*,*,alarm,text,\nO,P1,903,Inst,60\nO,P2,903,Inst,60",
        "collect_cycle",
    )
    site.write("registry/objects.csv", "building,object_sign,formula\nO,one,P1\nO,two,P2\nO,both,one + two")
    site.section("serve", build_every="1s")
    with live.serving(site) as running:
        yield running


def test_readings_go_in_and_come_out_at_every_layer(server):
    client = server.client("flow", "read", "write", buildings=["A"])
    points = [("M1", "PAP", f"20240304{hour:02}0000", 100 + hour) for hour in range(24)]
    points += [("M1", "PAP", "soon", 1), ("M1", "alarm", "20240304010000", "过载; 'x'")]
    reply = client.post("/readings", json=readings("A", *points)).json()
    assert (reply["accepted"], reply["bad_rows"][0]["row"], reply["bad_rows"][0]["reason"]) == (25, 25, "bad_time")

    point = {"building": "A", "meter": "M1", "funcid": "PAP"}
    days = wait_for(lambda: client.get("/figures/servicedata/1d", params=point).json()["rows"])
    assert [(row["data_time"], row["data_value"]) for row in days] == [("20240304000000", 23)]
    assert (
        client.get("/figures/fjd/1h", params=point | {"from": "2024-03-04 05:00"}).json()["rows"][0]["data_value"]
        == 105
    )
    pages = [client.get("/history", params=point | {"limit": 10}).json()]
    while pages[-1]["next"]:
        pages.append(client.get("/history", params=point | {"limit": 10, "from": pages[-1]["next"]}).json())
    assert [row["data"] for page in pages for row in page["rows"]] == list(range(100, 124))
    assert client.get("/history", params=point | {"funcid": "alarm"}).json()["rows"][0]["data"] == "过载; 'x'"
    assert client.get("/history", params=point | {"meter": "' OR 1=1 --"}).json()["rows"] == []


def test_present_values_are_there_at_once_and_null_when_offline(server):
    client, fresh = server.client("present", "read", "write", buildings=["O"]), ago(5)
    client.post("/readings?decoder=iot", content=f"{fresh};P1;903;21.5&{ago(130)};P2;903;19&{ago(120)};P2;903;")
    wanted = {"building": "O", "points": [{"meter": meter, "funcid": 903} for meter in ("P1", "P2", "P3")]}
    for _ in ("spooled", "published"):
        reply = client.post("/present", json=wanted).json()
        assert [(one["funcid"], one["data"], one["receivetime"]) for one in reply["points"]] == [
            (903, 21.5, fresh),
            (903, None, None),
            (903, None, None),
        ]
        wait_for(lambda: client.get("/history?building=O&meter=P1&funcid=903").json()["rows"])
    assert [one["online"] for one in client.get("/present?building=O").json()["points"]] == [True, False]
    objects = client.get("/online?building=O").json()["objects"]
    assert {one["object_sign"]: one["online"] for one in objects} == {"both": True, "one": True, "two": False}


def test_a_websocket_pushes_its_buildings_readings_and_offline_notices_until_revoked(server):
    writer, token = server.client("feed", "write", buildings=["*"]), server.token("wall", "read", buildings=["W"])
    url = f"ws://127.0.0.1:{server.port}/websocket?token={token}&building="
    writer.post("/readings", json=readings("W", ("7", "fast", ago(600), 0)))
    wait_for(lambda: server.using(token).get("/history?building=W&meter=7&funcid=fast").json()["rows"])
    with pytest.raises(InvalidStatus):
        connect(url + "A", proxy=None)
    with connect(url + "W", proxy=None) as socket:
        writer.post("/readings", json=readings("W2", ("8", "fast", now := ago(0), 9)))
        writer.post("/readings", json=readings("W", ("7", "fast", now, 0)))
        assert json.loads(socket.recv(10)) == {"data": f"{now};7;fast;0.0", "type": "iot"}
        assert json.loads(socket.recv(10))["data"].endswith(";7;fast;")
        clients = server.site.project.clients()
        clients.revoke(clients.grant(token).token_id)
        with pytest.raises(ConnectionClosed):
            socket.recv(10)


def test_every_data_route_needs_a_token_and_its_scope(server):
    paths = server.using("").get("/openapi.json").json()["paths"]
    idle = server.client("idle", "folder:other", buildings=["A"], regions=["DQ"])
    values = {
        "mdType": "WELL",
        "dataRegion": "DQ",
        "operation": "delete",
        "decision": "approve",
        "layer": "fjd",
        "grid": "1h",
        "building": "A",
    }
    query = dict.fromkeys(("building", "meter", "funcid", "configId", "fileName"), "A")
    body = query | {"points": [], "data": [], "clientId": "idle", "scopes": ["read"]}
    for path, methods in paths.items():
        for method in methods if path != "/health" else ():
            url = "/".join(values.get(part[1:-1], "x") if "{" in part else part for part in path.split("/"))
            sent = body | {"data": 1} if "pointset" in path else body
            assert server.using("mlk_wrong").request(method, url).status_code == 401, path
            assert idle.request(method, url, params=query, json=sent).status_code == 403, path
    assert b"mlk_" not in (server.site.folder / "service.sqlite").read_bytes()


def test_a_client_keeps_to_its_buildings_and_regions(server):
    client = server.client("narrow", "read", "write", "master:WELL", buildings=["N"], regions=["NF"])
    foreign = readings("N", ("1", "PAP", ago(0), 1))
    foreign["points"].append(foreign["points"][0] | {"building": "A"})
    replies = [
        client.post("/readings", json=foreign),
        client.post("/readings", json={"receiverId": "x", "building": "A", "payload": foreign["points"][0]}),
        client.get("/present?building=A"),
        client.get("/history?building=A&meter=M1&funcid=PAP"),
        client.get("/figures/servicedata/1d?building=N&building=A&meter=M1&funcid=PAP"),
        client.get(f"{MASTER}/WELL/DQ/getpagedata"),
        client.post(f"{MASTER}/WELL/NF/register", json={"data": [], "identity": "someone"}),
        client.post("/sync_pointset_post", json={"building": "N", "meter": "1", "funcid": "PAP", "data": 1}),
    ]
    assert [reply.status_code for reply in replies] == [403] * len(replies)
    assert client.get("/present?building=N").json()["points"] == []


def test_a_long_id_is_quarantined_and_the_other_readings_are_taken(server):
    client = server.client("wordy", "read", "write", buildings=["L"])
    reply = client.post("/readings", json=readings("L", ("x" * 100_000, "PAP", ago(0), 1), ("M", "PAP", ago(0), 1)))
    assert (reply.json()["accepted"], [row["reason"] for row in reply.json()["bad_rows"]]) == (1, ["too_long"])
    assert [point["meter"] for point in client.get("/present?building=L").json()["points"]] == ["M"]


def test_limits_and_bad_bodies_get_a_quick_refusal(server):
    client = server.client("big", "admin")
    chunks = (b" " * 1024**2 for _ in range(33))
    replies = {
        "32 MB": client.post("/readings", content=chunks),
        "200,000": client.post("/readings", json=[{}] * 200_001),
        "50000": client.post(f"{MASTER}/WELL/DQ/register", json={"data": [0] * 50_001}),
        "cannot be decoded": client.post("/readings", content="[" * 100_000),
        "not a master data type": client.get(f"{MASTER}/PUMP/metadata"),
        "no region": client.post(f"{MASTER}/WELL/XX/register", json={"data": []}),
        "not a time": client.get("/history?building=A&meter=1&funcid=1&from=then"),
    }
    for message, reply in replies.items():
        assert (reply.is_client_error, message in reply.text) == (True, True), reply.text


def test_master_data_by_the_specifications_routes(server):
    admin = server.client("root", "admin")
    admin.put("/api/sys/admin/clients/daqing", json={"regions": ["DQ"]})
    issued = admin.post("/api/sys/admin/tokens", json={"clientId": "daqing", "scopes": ["master:CD_EQUIP"]}).json()[
        "resultData"
    ]
    client, base = server.using(issued["token"]), f"{MASTER}/CD_EQUIP"
    assert client.get(f"{base}/DQ/getpagedata").json()["resultData"]["total"] == 0

    rows = [{"name": "泵1", "sourceId": "s1", "maker": "甲"}, {"name": "泵2"}, {}]
    reply = client.post(f"{base}/DQ/register", json={"configId": "erp", "identity": "daqing", "data": rows}).json()
    assert (reply["resultState"], [row["id"] for row in reply["resultData"]]) == (
        0,
        ["EQUIDQ000000001", "EQUIDQ000000002", None],
    )
    mapping = {"configId": "erp", "data": [{"sourceId": "s2", "id": "EQUIDQ000000002"}]}
    assert client.post(f"{base}/DQ/mapping", json=mapping).json()["resultState"] == 1

    def got(path):
        return client.get(base + path).json()["resultData"]

    assert got("/metadata")["key"] == ["name"]
    assert (got("/check?name=泵2"), got("/check?name=泵3")["exists"]) == (
        {"exists": True, "ids": ["EQUIDQ000000002"]},
        False,
    )
    assert [row["name"] for row in got("/DQ/getpagedata?pageSize=1&pageNum=2")["rows"]] == ["泵2"]
    assert [row["maker"] for row in got("/DQ/getpagedata?maker=甲")["rows"]] == ["甲"]
    checked = got("/DQ/checkdata?configId=erp&sourceId=s1&sourceId=s2&sourceId=s3")
    assert ([row["status"] for row in checked["rows"]], checked["unregistered"]) == (["registered", "mapped"], ["s3"])
    admin.delete(f"/api/sys/admin/tokens/{issued['token_id']}")
    assert client.get(f"{base}/metadata").json()["resultState"] == 0


def test_structured_rows_files_and_time_series(server):
    base, folder = "/api/sys/structured/manage/output", "/api/sys/unstructured/manage/logs"
    declaration = {"code": "OUTP", "key": ["at"], "columns": {"at": "timestamp", "tonnes": "double"}}
    assert server.client("root", "admin").post(f"{base}/declare", json=declaration).json()["resultState"] == 1
    client = server.client("liaohe", "table:output", "folder:logs", "write", regions=["LH"], buildings=["LH"])
    for operation, tonnes in (("insert", 1), ("update", 2), ("delete", 2), ("insert", 1)):
        reply = client.post(f"{base}/LH/{operation}", json={"data": [{"at": "2024-03-04 08:00", "tonnes": tonnes}]})
        assert reply.json()["resultData"][0]["id"] == "OUTPLH000000001"
    history = client.get(f"{base}/LH/history?at=2024-03-04T00:00Z").json()["resultData"]["rows"]
    assert [row["operation"] for row in history] == ["inserted", "updated", "deleted", "inserted"]

    content = bytes(range(256)) * 1000
    stored = client.post(
        f"{folder}/upload", params={"fileName": "../测井.las", "metadata": "well=1"}, content=content
    ).json()
    assert client.get(f"{folder}/getpagedata?metadata=well=1").json()["resultData"]["rows"][0]["name"] == "../测井.las"
    assert client.get(f"{folder}/download/{stored['resultData']['sha256']}").content == content

    series = {"data": [{"meter": "F", "funcid": "903", "receivetime": 1709510400000, "data": "3.5"}]}
    assert client.post("/api/sys/timeseries/manage/LH/write", json=series).json()["resultState"] == 1
    assert wait_for(lambda: server.site.column("SELECT local_time FROM original WHERE building = 'LH'")) == [
        dt.datetime(2024, 3, 4, 8)
    ]


def test_two_servers_share_postgres_and_give_concurrent_clients_one_id_for_each_key(site):
    site.now = None
    with live.postgres() as url:
        site.section("serve", database=url)
        with live.serving(site) as one, live.serving(site) as two:
            token = site.cli("token", "many", "--scope", "master:WELL", "--region", "DQ")[1].split()[-1]

            def register(index):
                rows = [{"name": f"W{number}"} for number in range(index * 5, index * 5 + 10)]
                reply = (
                    (one, two)[index % 2].using(token).post(f"{MASTER}/WELL/DQ/register", json={"data": rows}).json()
                )
                return [(row["name"], verdict["id"]) for row, verdict in zip(rows, reply["resultData"], strict=True)]

            with ThreadPoolExecutor(12) as pool:
                pairs = {pair for found in pool.map(register, range(12)) for pair in found}
    assert len(pairs) == len(dict(pairs)) == len({row_id for _, row_id in pairs}) == 65
    assert not (site.folder / "service.sqlite").exists()


def test_a_full_spool_and_too_many_requests_push_back_and_a_killed_server_loses_nothing(site):
    site.now = None
    site.section("serve", spool_megabytes=1, requests_per_second=20, build_every="1h")
    with live.serving(site) as server:
        client, acknowledged = server.client("pump", "write", buildings=["B"]), 0
        with ThreadPoolExecutor(4) as pool:
            assert 429 in [reply.status_code for reply in pool.map(client.get, ["/present"] * 100)]
        while True:
            points = [("M1", "PAP", 1709481600 + 60 * at, at) for at in range(acknowledged, acknowledged + 1000)]
            reply = client.post("/readings", json=readings("B", *points))
            if reply.status_code == 503:
                break
            acknowledged += 1000 * reply.is_success
            time.sleep(0.05)
    (segment,) = (site.folder / "spool").iterdir()
    segment.write_bytes(segment.read_bytes() + b'{"receiverId": "torn')
    assert site.run().exit_code == 0
    assert (acknowledged > 5000, site.one("SELECT count(*) FROM original")) == (True, acknowledged)
    assert list((site.folder / "spool").iterdir()) == []
