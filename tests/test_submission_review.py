"""Applications for tokens, rows that wait for an administrator, and the list of source systems."""

import json
import shutil

import live
import pytest
from support import Site

pytestmark = pytest.mark.slow

MASTER = "/api/sys/masterdata/manage"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("review") / "site")
    site.now = None
    with live.serving(site) as running:
        running.admin = running.client("boss", "admin")
        yield running


def verdicts(answer):
    return [f"{one['verdict']} {one['id'] or ''}".strip() for one in answer.json()["resultData"]]


def test_a_token_that_was_applied_for_works_only_once_it_is_approved(server):
    client, other = server.client("erp", "apply"), server.client("other", "apply")
    wanted = {"scopes": ["master:CD_SITE"], "regions": ["LH"], "reason": "sites"}
    first, second = (client.post("/api/sys/applications/token", json=wanted).json()["resultData"] for _ in range(2))
    folder = client.post("/api/sys/applications/directory", json={}).json()["resultData"]

    def status(application, route=f"{MASTER}/CD_SITE/LH/getpagedata"):
        return server.using(application["token"]).get(route).status_code

    def decide(who, application, word):
        return who.post(f"/api/sys/admin/applications/{application['token_id']}/{word}").status_code

    assert (status(first), decide(client, first, "approve"), status(first)) == (401, 403, 401)
    assert first["token_id"] in server.site.cli("token")[1].partition("Waiting")[2]
    assert (decide(server.admin, first, "approve"), status(first)) == (200, 200)
    assert status(first, f"{MASTER}/CD_SITE/DQ/getpagedata") == 403
    assert (decide(server.admin, second, "reject"), decide(server.admin, second, "approve")) == (200, 400)
    assert status(second) == 401
    assert server.site.cli("token", "--approve", folder["token_id"])[0] == 0
    assert status(folder, f"/api/sys/unstructured/manage/{folder['dirId']}/getpagedata") == 200
    listed = client.get("/api/sys/applications").json()["resultData"]
    assert [one["status"] for one in listed] == ["approved", "rejected", "approved"]
    assert other.get("/api/sys/applications").json()["resultData"] == []
    assert client.post("/api/sys/applications/token", json={"scopes": ["admin"]}).status_code == 400


def test_namesakes_and_reviewed_types_wait_and_a_restore_gives_the_same_rows(server, tmp_path):
    site, admin = server.site, server.admin
    client = server.client("gis", "master:CD_WELL", "master:CD_EQUIP", regions=["DQ"])

    def submit(kind, *rows, operation="register", system="gis"):
        return client.post(f"{MASTER}/{kind}/DQ/{operation}", json={"configId": system, "data": list(rows)})

    def decide(*decisions, who=admin):
        data = [{"reviewId": f"R{number:09}", "approve": approve, "reason": "seen"} for number, approve in decisions]
        return who.post("/api/sys/admin/reviews", json={"data": data})

    answer = submit("CD_WELL", *({"name": name, "sourceId": str(at)} for at, name in enumerate("井井井他")))
    assert verdicts(answer) == ["inserted WELLDQ000000001", "waiting", "waiting", "inserted WELLDQ000000002"]
    assert (answer.json()["resultState"], answer.json()["resultMessage"][:27]) == (0, "2 of 4 rows wait for review")
    assert verdicts(submit("CD_WELL", {"name": "井", "sourceId": "3"})) == ["waiting"]  # a rename onto that name
    assert "as R000000001" in submit("CD_WELL", {"sourceId": "1", "name": "井"}).text
    assert site.column("SELECT name FROM cd_well ORDER BY id") == ["井", "他"]
    assert site.one("SELECT failing_rows FROM checks WHERE check_name = 'reviewed'") == 3
    assert decide((1, True), who=client).status_code == 403
    found = verdicts(decide((1, True), (2, False), (3, False), (1, False)))
    assert found == ["inserted WELLDQ000000003", "rejected", "rejected", "refused"]
    listed = client.get("/api/sys/reviews").json()["resultData"]["rows"]
    assert [(one["status"], one["decided_by"]) for one in listed[:2]] == [
        ("inserted", "client:boss"),
        ("rejected", "client:boss"),
    ]
    assert listed[0]["content"] == {"name": "井", "sourceId": "1"}
    assert server.client("nosy", "master:CD_WELL").get("/api/sys/reviews").json()["resultData"]["rows"] == []
    assert server.client("reader", "read").get("/api/sys/reviews").status_code == 403
    assert verdicts(submit("CD_WELL", {"name": "井", "sourceId": "1", "depth": 5})) == ["updated WELLDQ000000003"]

    assert admin.post("/api/sys/structured/manage/CD_EQUIP/declare", json={"review": True}).is_success
    assert verdicts(submit("CD_EQUIP", {"name": "泵", "sourceId": "P"}, {"code": "no name"})) == ["waiting", "refused"]
    assert client.get(f"{MASTER}/CD_EQUIP/DQ/getpagedata").json()["resultData"]["total"] == 0
    assert verdicts(decide((4, True))) == ["inserted EQUIDQ000000001"]
    assert verdicts(submit("CD_EQUIP", {"name": "泵", "sourceId": "P"})) == ["unchanged EQUIDQ000000001"]
    assert verdicts(submit("CD_EQUIP", {"name": "泵", "sourceId": "Q"}, operation="mapping")) == ["waiting"]

    assert verdicts(admin.post("/api/sys/admin/configs", json={"data": [{"configId": "gis"}, {}]})) == [
        "inserted",
        "refused",
    ]
    assert client.get("/api/sys/masterdata/configs").json()["resultData"]["rows"] == [{"configId": "gis", "name": None}]
    for system, words in (("gsi", "'gsi' is not a listed source system"), ("", "There is no configId")):
        answer = submit("CD_WELL", {"name": "新"}, system=system)
        assert answer.status_code == 400 and words in answer.json()["resultMessage"]
    assert not site.one("SELECT count(*) FROM checks WHERE blocking AND NOT passed")
    assert verdicts(submit("CD_WELL", {"name": "新"})) == ["inserted WELLDQ000000004"]

    restored = Site(
        shutil.copytree(site.folder, tmp_path / "new", ignore=shutil.ignore_patterns("lake", "spool")), None
    )
    assert restored.cli("restore", site.folder / "lake")[0] == 0
    for table in ("cd_well", "cd_equip", "submission_reviews", "submission_configs", "master_mappings"):
        assert restored.rows(f"FROM {table} ORDER BY ALL") == site.rows(f"FROM {table} ORDER BY ALL") != []


def test_files_from_the_inbox_are_held_to_the_same_rules(site):
    wells = {"submission": "register", "mdType": "CD_WELL", "dataRegion": "DQ", "configId": "erp"}
    documents = [
        {"submission": "configs", "data": [{"configId": "erp"}]},
        wells | {"data": [{"name": "井", "sourceId": "1"}, {"name": "井", "sourceId": "2"}]},
        wells | {"configId": "epr", "data": [{"name": "他"}]},
    ]
    for number, document in enumerate(documents):
        site.drop(f"{number}.submission.json", json.dumps(document))
    (rejected,) = site.run().rejected
    assert "'epr' is not a listed source system" in rejected.reason
    assert site.rows("SELECT count(*), (SELECT status FROM submission_reviews) FROM cd_well") == [(1, "waiting")]


def test_a_waiting_row_cannot_undo_a_later_one_for_the_same_thing(site):
    def submit(kind, *data):
        site.files += 1
        head = {"mdType": "CD_WELL", "dataRegion": "DQ", "configId": "erp"} if kind == "register" else {}
        site.drop(f"{site.files}.submission.json", json.dumps(head | {"submission": kind, "data": data}))
        assert not site.run().rejected

    submit("register", *({"name": "South", "sourceId": number} for number in "123"))
    submit("register", {"name": "South", "sourceId": "1", "depth": 5}, {"name": "South 2", "sourceId": "2"})
    assert site.column("SELECT status FROM submission_reviews ORDER BY review_id") == ["outdated", "waiting"]
    submit("register", {"name": "South", "sourceId": "3", "depth": 7})
    submit("review", *({"reviewId": f"R00000000{number}", "approve": True} for number in (3, 2, 1)))
    assert site.column("SELECT status FROM submission_reviews ORDER BY review_id") == [
        "outdated",
        "inserted",
        "updated",
    ]
    assert site.column("SELECT name FROM cd_well ORDER BY id") == ["South", "South 2", "South"]
