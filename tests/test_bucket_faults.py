"""The commit and the lock when an S3 server misbehaves, through a proxy on loopback; and the end of waiting."""

import http.client
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest
import servers

from meterlake.config.settings import Access
from meterlake.core.clock import SECOND
from meterlake.core.errors import LakeError
from meterlake.storage.stores import bucket as buckets
from meterlake.storage.stores.object_store import FolderStore

pytestmark = pytest.mark.slow
CODES = {409: "ConditionalRequestConflict", 412: "PreconditionFailed", 500: "InternalError"}
LOST = "the server does it, and its answer is lost"


class Proxy(BaseHTTPRequestHandler):
    """Gives the next PUTs the server's `faults`, and a 412 for each If-Match that it `refuses`."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        self.server.methods.append(self.command)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.command == "PUT" and self.server.faults else None
        if "If-Match" in self.headers and self.server.refuses(self.headers["If-Match"]):
            fault = 412
        if fault in CODES:
            text = f"<Error><Code>{CODES[fault]}</Code><Message>{CODES[fault]}</Message></Error>".encode()
            return self.answer(fault, [("Content-Length", len(text))], text)
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        text = response.read()
        upstream.close()
        if fault == LOST:
            self.close_connection = True
            return None
        return self.answer(response.status, response.getheaders(), text)

    do_GET = do_HEAD = do_PUT = forward

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def shared_bucket():
    with servers.s3(None) as running:
        yield running


@pytest.fixture
def proxy(shared_bucket):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    server.upstream = shared_bucket.options["endpoint_url"].removeprefix("http://")
    server.faults = []
    server.methods = []
    server.refuses = lambda tag: False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def store(shared_bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "CONFLICT_PAUSE_SECONDS", 0.001)
    access = Access(**shared_bucket.options | {"endpoint_url": f"http://127.0.0.1:{proxy.server_port}"})
    return buckets.BucketStore(tmp_path / "local", f"{shared_bucket.url}/{tmp_path.name}", access, 5 * SECOND)


def on_another_machine(store, **changes):
    return replace(store, local=store.local.with_name("other"), **changes)


def never_waits():
    raise AssertionError("The lock should have been free")


def accepts_quoted_etags(store):
    try:
        store._put("probe", b"second", IfMatch=store._put("probe", b"first"))
    except FileExistsError:
        return False
    return True


@pytest.mark.parametrize("quoted", (True, False), ids=("ceph", "only_quoted"))
def test_the_lock_changes_hands_whichever_form_of_etag_the_server_refuses(store, proxy, quoted):
    if not quoted and not accepts_quoted_etags(store):
        pytest.skip("the server behind the proxy refuses quoted ETags, so no form would be left")
    proxy.refuses = lambda tag: tag.startswith('"') == quoted
    for holder in (store, on_another_machine(store), store):
        with holder.lock(never_waits):
            assert not store.read("_lock").startswith(b" ")
        assert store.read("_lock").startswith(b" ")


def test_a_server_that_refuses_every_etag_is_named_and_not_waited_for(store, proxy):
    proxy.refuses = lambda tag: True
    store.write("_lock", b" released")
    with pytest.raises(LakeError, match="refuses If-Match"), store.lock(never_waits):
        pass


@pytest.mark.parametrize("faults", ([409, 409], [500, 500], [LOST]), ids=("409", "500", "lost"))
def test_a_commit_outlasts_passing_faults_and_still_cannot_overwrite(store, proxy, faults):
    proxy.faults = list(faults)
    store.commit("record", b"first")
    assert proxy.faults == []
    proxy.faults = faults[:1]
    with pytest.raises(FileExistsError):
        store.commit("record", b"second")
    assert store.read("record") == b"first"


def test_conflicts_without_end_are_not_taken_for_another_writers_commit(store, proxy):
    proxy.faults = [409] * (buckets.RETRIES + 1)
    with pytest.raises(LakeError, match="ConditionalRequestConflict"):
        store.commit("record", b"first")
    assert not store.exists("record")


def test_the_lock_is_renewed_and_released_after_a_lost_answer(store, proxy, monkeypatch):
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 0.6)
    with store.lock(never_waits):
        proxy.faults = [LOST]
        seen, deadline = set(), time.monotonic() + 20
        while len(seen) < 4 and time.monotonic() < deadline:
            seen.add(store.read("_lock"))
            time.sleep(0.05)
        assert (len(seen), proxy.faults) == (4, [])
        proxy.faults = [LOST]
    assert store.read("_lock").startswith(b" ")


def test_duckdb_asks_once_about_a_file_however_many_views_read_it(store, proxy, tmp_path):
    duckdb.sql("SELECT 7 AS value").write_parquet(str(tmp_path / "file"))
    store.write("t/a.parquet", (tmp_path / "file").read_bytes())
    with duckdb.connect() as connection:
        store.prepare(connection)
        for _ in range(3):
            assert connection.read_parquet(store.url("t/a.parquet")).fetchall() == [(7,)]
    assert proxy.methods.count("HEAD") == 1


def test_a_lock_that_was_taken_over_is_left_to_its_new_holder(store):
    with store.lock(never_waits):
        store.write("_lock", b"another writer")
    assert store.read("_lock") == b"another writer"


@pytest.mark.parametrize("kind", ("folder", "s3"))
def test_waiting_for_a_live_writer_ends_and_leaves_the_lock_usable(store, tmp_path, kind):
    holder = store if kind == "s3" else FolderStore(tmp_path)
    waiter = on_another_machine(store) if kind == "s3" else holder
    told = []
    with (
        holder.lock(never_waits),
        pytest.raises(LakeError, match=r"still holds the lake's lock.*lock_timeout"),
        replace(waiter, lock_timeout=SECOND // 2).lock(lambda: told.append("waiting")),
    ):
        pass
    with replace(waiter, lock_timeout=5 * SECOND).lock(lambda: None):
        assert told == ["waiting"]


def test_a_command_gives_up_after_the_projects_lock_timeout(site):
    site.configure('lock_timeout = "1s"')
    with site.workspace.locked():
        code, text = site.cli("run")
    assert (code, "still holds the lake's lock after 1 s" in text) == (2, True)
