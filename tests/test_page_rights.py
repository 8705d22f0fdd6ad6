"""What each token may see and do on the page of `serve`, tried through the page's own requests."""

import datetime as dt
import json
import socket

import live
import pytest
from report_sites import MARCH, dial, office
from support import Site, csv_text, series

from meterlake.report.access import Access, LeakError

pytestmark = pytest.mark.slow

MARCH_DAYS = {"first": "2024-03-01", "last": "2024-03-31"}


class Page:
    def __init__(self, server, name, *scopes, buildings=()):
        self.http = server.client(name, *scopes, buildings=buildings)

    def view(self, name, key="", **asked):
        parts = dict(zip(("layer", "building", "sign", "part"), key.split("/"), strict=False))
        return self.http.get(f"/report/{name}", params=MARCH_DAYS | parts | asked).raise_for_status().json()["answer"]

    def job(self, path, body=None):
        """The job's id and result, or the reply that refused it."""
        reply = self.http.post(f"/report/{path}", json=body)
        if reply.is_success:
            job = reply.json()["job"]
            while (reply := self.http.get(f"/report/jobs/{job}")).is_success and "result" not in reply.json():
                assert "seconds" in reply.json()["progress"]
        return reply.json()["result"] | {"id": job} if reply.is_success else reply

    def load(self, name, text, **more):
        upload = self.http.post("/report/uploads", params={"name": name}, content=text).json()["upload"]
        return self.job("actions", {"action": "load", "upload": upload, **more})

    def everything(self, keys):
        """The text of every view of these subjects, and of the views of none."""
        views = [self.view(name, key) for key in keys for name in ("subject", "months", "curve", "files")]
        return json.dumps([views, self.view("bills"), self.view("log"), self.view("search")], ensure_ascii=False)


def repair(*point, **fields):
    usage = {"kind": "usage", "time": "2024-03-20", "value": 500, "override": True}
    return {"action": "repair", "repairs": [{"point": point, **usage, **fields}], "reason": "a test"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """In EAST, Early leaves the meter FLAT to Late, and Late shares LIFT with Other. WEST has faults."""
    site = Site.create(tmp_path_factory.mktemp("rights") / "site", grid="1h")
    site.now = "2024-04-02"
    site.points("*,*,PAP,Acc,kWh", "unit")
    site.write("registry/tariffs.csv", "tariff,charge,kind,price\nt,power,energy,0.5")
    site.write("registry/energy_model.csv", "building,node_sign,formula,tariff\nEAST,top,LIFT,t\nWEST,roof,SECRET,t")
    site.write(
        "registry/tenants.csv",
        """
        building,tenant_sign,item,formula,ratio,tariff,time_begin,time_end
        EAST,Early,power,FLAT,,t,2024-03-01,2024-03-16
        EAST,Late,power,FLAT,,t,2024-03-16,
        EAST,Late,lift,LIFT,50%,t,2024-03-16,
        EAST,Other,lift,LIFT,50%,t,2024-03-16,
        WEST,Hidden,power,SECRET,,t,2024-03-01,
        """,
    )
    values = dial(office(31, first=MARCH))
    holed = [None if 100 < hour < 130 else value for hour, value in enumerate(values)]
    east = csv_text(series(values, "FLAT", start=MARCH) + series(values, "LIFT", start=MARCH), "EAST")
    site.run(
        site.write("east.csv", east), site.write("west.csv", csv_text(series(holed, "SECRET", start=MARCH), "WEST"))
    )
    site.run(site.write("WEST-20240304-20240305000100-PIAS-9-01.txt", "@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC\n"))
    site.project.close("2024-03")
    with live.serving(site, flags=["--now", site.now]) as server:
        yield server


KEYS = """
    portfolio building/EAST building/WEST servicedata/EAST/FLAT/PAP servicedata/EAST/LIFT/PAP
    servicedata/WEST/SECRET/PAP energydata/EAST/energy/top energydata/WEST/energy/roof tenant/EAST/Late
    tenant/EAST/Early tenant/WEST/Hidden tenantdata/EAST/Late/lift
""".split()  # noqa: SIM905


def test_a_token_for_one_building_sees_only_that_building(server):
    whole, east = Page(server, "owner", "report", buildings=["*"]), Page(server, "east", "report", buildings=["EAST"])
    assert all(word in whole.everything(KEYS) for word in ("WEST", "SECRET", "Hidden", "west.csv", "PIAS"))
    seen = east.everything(KEYS)
    assert "Early" in seen and not any(word in seen for word in ("WEST", "SECRET", "Hidden", "west.csv", "PIAS"))
    assert east.view("subject", KEYS[3])["row"] == whole.view("subject", KEYS[3])["row"]
    assert [name.split("-")[-1] for name in east.job("invoices/2024-03")["files"]] == [
        "Early.pdf",
        "Late.pdf",
        "Other.pdf",
    ]


def test_a_tenant_sees_its_own_meter_on_its_own_days_and_its_own_invoice(server):
    late = Page(server, "late", "tenant:EAST/Late")
    seen = late.everything(KEYS)
    assert "FLAT" in seen and not any(word in seen for word in ("WEST", "Early", "Other", "LIFT", "top"))
    assert min(sent["day"] for sent in late.view("files", KEYS[3])["items"]) == "2024-03-16"
    flat = late.view("subject", KEYS[3])
    assert [value is not None for value in flat["days"]["value"]] == [False] * 15 + [True] * 16
    assert late.view("months", KEYS[3])["items"] == []
    assert late.view("readings", KEYS[3], first="2024-03-10", last="2024-03-10")["data_value"] is None
    invoices = late.job("invoices/2024-03")
    (name,) = invoices["files"]
    assert name.endswith("Late.pdf") and late.http.get(
        f"/report/jobs/{invoices['id']}/files/{name}"
    ).content.startswith(b"%PDF")
    assert (
        Page(server, "early", "tenant:EAST/Early").http.get(f"/report/jobs/{invoices['id']}/files/{name}").status_code
        == 400
    )
    assert late.job("actions", repair("EAST", "FLAT", "PAP")).status_code == 403
    assert late.http.get("/history", params={"building": "EAST", "meter": "FLAT", "funcid": "PAP"}).status_code == 403


def test_the_guard_stops_an_answer_that_the_filters_let_through():
    for access in (Access(frozenset({"EAST"})), Access(tenants=frozenset({("EAST", "Late")}))):
        access.check({"items": [{"layer": "tenant", "building": "EAST", "sign": "Late"}]})
        with pytest.raises(LeakError):
            access.check({"items": [{"layer": "servicedata", "building": "WEST", "sign": "M"}]})
    with pytest.raises(LeakError):
        access.check([{"layer": "tenantdata", "building": "EAST", "sign": "Early"}])


def test_acting_needs_its_scope_its_building_and_the_page_itself(server):
    version, change = server.site.workspace.snapshot().version, repair("EAST", "FLAT", "PAP")
    assert server.using("").post("/report/actions", json=change).status_code == 401
    assert server.client("gateway", "read", "write", buildings=["*"]).get("/report/bills").status_code == 403
    assert Page(server, "looker", "report", buildings=["*"]).job("actions", change).status_code == 403
    east = Page(server, "clerk", "act", buildings=["EAST"])
    assert east.http.post("/report/actions", json=change, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    later = series([9000], "SECRET", start=dt.datetime(2024, 4, 1, 12))
    refused = server.site.one("SELECT delivery_id FROM deliveries WHERE status = 'rejected'")
    for reply in (
        east.job("actions", repair("WEST", "SECRET", "PAP")),
        east.job(
            "actions",
            {"action": "rename", "old": ["EAST", "LIFT", "PAP"], "new": ["WEST", "SECRET", "PAP"], "reason": "r"},
        ),
        east.job("actions", {"action": "withdraw", "delivery": refused}),
        east.job("actions", {"action": "registry", "uploads": ["any"]}),
        east.load("theirs.csv", csv_text(later, "WEST")),
        east.http.get("/report/registry/files/tenants.csv"),
    ):
        assert reply.status_code == 403, reply.request.content
    submission = json.dumps({"submission": "configs", "data": [{"configId": "erp"}]})
    assert "holds no readings" in east.load("x.submission.json", submission).json()["error"]
    review = east.job("actions", {"action": "close", "period": "2024-04"})
    assert "WEST" not in json.dumps(review) and east.job(f"jobs/{review['id']}/apply").status_code == 400
    assert east.http.post("/report/uploads", params={"name": "../up.csv"}, content="x").status_code == 400
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"Host: x\r\nAuthorization: {east.http.headers['Authorization']}\r\nContent-Length: {1024**3 + 1}"
        connection.sendall(f"POST /report/uploads?name=a.csv HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)
    assert server.site.workspace.snapshot().version == version


def test_a_preview_is_applied_once_by_its_own_token_and_only_while_its_effect_holds(server):
    east, west = (Page(server, name, "act", buildings=[name.upper()]) for name in ("east", "west"))
    first, second = (east.job("actions", repair("EAST", "FLAT", "PAP", value=value)) for value in (500, 600))
    (bill,) = first["bills"]["items"]
    assert (bill["sign"], bill["period"], bill["adjustments"]) == ("Late", "2024-04", bill["change"])
    assert west.job(f"jobs/{first['id']}/apply").status_code == 400
    done = east.job(f"jobs/{first['id']}/apply")
    assert server.site.one("SELECT sum(amount)::DOUBLE FROM statements WHERE adjustment") == bill["change"]
    assert east.job(f"jobs/{first['id']}/apply").status_code == 400
    assert "changed since the preview" in east.job(f"jobs/{second['id']}/apply").json()["error"]
    assert [action["client_id"] for action in east.http.get("/report/actions/done").json()] == ["east"]
    assert west.http.get("/report/actions/done").json() == []
    assert west.job(f"actions/{done['number']}/undo").status_code == 403
    undoing = east.job(f"actions/{done['number']}/undo")
    east.job(f"jobs/{undoing['id']}/apply")
    assert server.site.rows("FROM statements WHERE adjustment") == []
    assert east.job(f"actions/{done['number']}/undo").status_code == 403
