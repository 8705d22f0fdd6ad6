"""Sources and exports on vsftpd and OpenSSH, and on servers with the habits of others."""

import base64
import contextlib
import datetime as dt
import os
from pathlib import Path

import daemons
import pytest
import servers
from support import csv_text, series

from meterlake.config import templates
from meterlake.config.settings import Access
from meterlake.core.errors import SettingsError, SourceError
from meterlake.operations.exports import delivering
from meterlake.storage.transfer import ftp_listings
from meterlake.storage.transfer.known_hosts import KnownHost, UntrustedHostError
from meterlake.storage.transfer.locations import open_filesystem

pytestmark = pytest.mark.slow

SERVERS = {
    "vsftpd": lambda folder: daemons.vsftpd(),
    "vsftpd_tls": lambda folder: daemons.vsftpd(secure=True),
    "vsftpd_without_mdtm": lambda folder: daemons.vsftpd(cmds_denied="MDTM"),
    "vsftpd_without_rename": lambda folder: daemons.vsftpd(cmds_denied="RNTO"),
    "openssh": lambda folder: daemons.openssh(),
    "openssh_without_posix_rename": lambda folder: daemons.openssh("posix-rename"),
    "openssh_without_rename": lambda folder: daemons.openssh("posix-rename,rename"),
    "like_windows": lambda folder: servers.ftp(folder, mlsd=False, habits=LikeWindows),
    "folder": servers.folder,
}


class LikeWindows:
    """Lists as IIS does, and will not rename onto a file."""

    def listed(self, path):
        return "".join(
            f"03-20-24  09:05PM  {'     <DIR>         ' if one.is_dir() else f'{one.stat().st_size:19}'} {one.name}\r\n"
            for one in Path(path).iterdir()
        )

    def ftp_LIST(self, path):
        self.push_dtp_data(self.listed(path).encode(), cmd="LIST")

    def refuses(self, path):
        return os.path.exists(path)

    def ftp_RNTO(self, path):
        return self.respond("550 Cannot create that file.") if self.refuses(path) else super().ftp_RNTO(path)


@pytest.fixture
def server(request, tmp_path):
    with SERVERS[request.param](tmp_path) as running:
        yield running


def on(*names):
    return pytest.mark.parametrize("server", names, indirect=True)


def opened(server):
    return contextlib.closing(open_filesystem(server.url, Access(**server.options), Path()))


def listed(server):
    with opened(server) as place:
        return {entry.path: entry.size for entry in place.walk("", lambda folder: True)}


def deliver(server, folder, name, text, flag=""):
    (folder / "outgoing").write_text(text)
    with opened(server) as place:
        delivering.deliver(place, folder / "outgoing", name, flag)


def day(meter):
    return csv_text(series([1, 2, 3], meter))


def named_in(encoding, name):
    return os.fsdecode(name.encode(encoding))


@on("vsftpd", "openssh", "folder")
def test_names_in_any_encoding_and_links_load_or_are_named(site, server):
    site.section("sources.remote", path=server.url, quiet=0, after="rename", **server.options)
    names = [
        "a b.csv",
        named_in("gbk", "东区/电表.csv"),
        named_in("gbk", "东区/水表.csv"),
        named_in("cp1252", "Zähler.csv"),
    ]
    for number, name in enumerate(names):
        server.put(name, day(f"M{number}"))
    server.put("tmp/target.csv", day("M4"))
    for link, target in {"link.csv": "tmp/target.csv", "broken.csv": "nothing", "circle": "."}.items():
        (server.root / link).symlink_to(target)
    result = site.run()
    assert result.exit_code == 0
    assert site.column("SELECT DISTINCT meter FROM original ORDER BY 1") == ["M0", "M1", "M2", "M3", "M4"]
    assert {"电表.csv", "水表.csv"} < {Path(name).name for name in site.column("SELECT name FROM deliveries")}
    broken, circle = sorted(note for note in result.notes if note.startswith("Not read"))
    assert ("broken.csv is a link to nothing" in broken, "circle is a link to a folder" in circle) == (True, True)
    assert set(server.files()) == {"tmp/target.csv", *(f"{name}.done" for name in (*names, "link.csv"))}
    assert "circle is a link" in site.cli("sources")[1]


@on("vsftpd")
def test_gbk_names_are_chosen_by_pattern_and_remembered_apart(site, server):
    site.section("sources.remote", path=server.url, quiet=0, files=["?表_${azkaban.flow.1.days.ago}.csv"])
    for name, meter in {"电表_2024-05-31.csv": "A", "水表_2024-05-31.csv": "B", "水表_2024-05-30.csv": "C"}.items():
        server.put(named_in("gbk", name), day(meter), age=1000 * ord(meter))
    site.run()
    assert site.column("SELECT DISTINCT meter FROM original ORDER BY 1") == ["A", "B"]
    assert site.project.sources()[-1]["ready"] == []


@on("vsftpd", "openssh_without_posix_rename")
def test_a_saved_export_is_sent_and_sent_again(site, server):
    name = "new/用量${azkaban.flow.1.days.ago}.csv"
    site.section("exports.out", query="SELECT $day AS day", to=server.url, name=name, ok=True, **server.options)
    assert [site.cli("export", "out", *more)[0] for more in ([], [], ["--day", "2024-03-01"])] == [0, 0, 0]
    assert sorted(server.files()) == [
        f"new/用量{date}.csv{suffix}" for date in ("2024-03-01", "2024-05-31") for suffix in ("", ".ok")
    ]


@on("vsftpd_tls", "vsftpd_without_mdtm", "openssh", "like_windows")
def test_a_file_is_replaced_listed_and_fetched(server, tmp_path):
    for text in ("old", "newer"):
        deliver(server, tmp_path, "in [1]/a b.csv", text)
    assert (server.files(), listed(server)) == ({"in [1]/a b.csv": b"newer"}, {"in [1]/a b.csv": 5})
    with opened(server) as place:
        place.get("in [1]/a b.csv", tmp_path / "fetched", 5)
        assert [place.stat("in [1]/a b.csv")] == place.walk("", lambda folder: True)
    assert (tmp_path / "fetched").read_text() == "newer"


@on("vsftpd_without_rename", "openssh_without_rename")
def test_a_server_that_renames_nothing_keeps_what_it_has(server, tmp_path):
    server.put("a.csv", "old")
    server.put("a.csv.ok", "1;3")
    with pytest.raises(SourceError, match="will not rename"):
        deliver(server, tmp_path, "a.csv", "newer", "a.csv.ok")
    assert server.files() == {"a.csv": b"old", "a.csv.ok": b"1;3"}


@pytest.mark.parametrize("can_undo", [True, False])
def test_a_replacement_that_fails_halfway_loses_no_file(tmp_path, can_undo):
    class Failing(LikeWindows):
        def refuses(self, path):
            return path.endswith("a.csv") and not (can_undo and Path(self.fs.realpath(self._rnfr)).read_text() == "old")

    with servers.ftp(tmp_path, habits=Failing) as server:
        server.put("a.csv", "old")
        server.put("a.csv.ok", "1;3")
        with pytest.raises(SourceError) as failure:
            deliver(server, tmp_path, "a.csv", "newer", "a.csv.ok")
    names = {content: name for name, content in server.files().items()}
    if can_undo:
        assert names == {b"old": "a.csv", b"1;3": "a.csv.ok"}
    else:
        assert f"left as {names[b'old']}" in str(failure.value)


def test_a_listing_that_cannot_be_read_is_an_error(tmp_path):
    class LikeVms(LikeWindows):
        def listed(self, path):
            return "A.CSV;1  2/16  20-MAR-2024 21:05:00  [METERS]  (RWED,RWED,,)\r\n"

    with servers.ftp(tmp_path, mlsd=False, habits=LikeVms) as server, pytest.raises(SourceError, match=r"A\.CSV;1"):
        listed(server)


def test_a_folder_that_vsftpd_may_not_list_is_not_empty_and_takes_exports(tmp_path):
    with daemons.vsftpd(anon_world_readable_only="YES") as server:
        server.put("a.csv", "1")
        server.root.chmod(0o711)
        with pytest.raises(SourceError, match="may not list"):
            listed(server)
        deliver(server, tmp_path, "b.csv", "2")
        assert server.files() == {"a.csv": b"1", "b.csv": b"2"}


@pytest.mark.parametrize(
    ("line", "name", "kind", "size"),
    [
        ("03-20-24  09:05PM                 1234 a b.csv", "a b.csv", "file", 1234),
        ("03-20-2024  21:05            1,234,567 12 a.csv", "12 a.csv", "file", 1234567),
        ("2024-03-20  21:05       <DIR>          old files", "old files", "folder", 0),
        ("03-20-24  09:05AM    <JUNCTION>     now [D:\\out]", "now", "link", 0),
        ("-rw-r--r--    1 0        0   12 Mar 20 21:05 5 Mar 20 2024 a", "5 Mar 20 2024 a", "file", 12),
        ("-rw-r--r--+ 1 owner 12 Mar  2  2023  a.csv", " a.csv", "file", 12),
        ("-rwxrwxrwx 1 me Domain Users 12 2024-03-20 21:05 a.csv", "a.csv", "file", 12),
        ("-rw-r--r-- 1 me us 12  3月 20 21:05 a.csv", "a.csv", "file", 12),
        ("lrwxrwxrwx 1 0 0 5 20 Mar 21:05 a.csv -> ../b", "a.csv", "link", 5),
    ],
)
def test_lines_of_a_listing(line, name, kind, size):
    items = ftp_listings.parse(f"total 8\r\n{line}\r\n", ftp_listings.list_line)
    assert {found: item[:2] for found, item in items.items()} == {name: (kind, size)}


def is_trusted(server, known_hosts):
    Path(server.options["known_hosts"]).write_text(known_hosts + "\n")
    try:
        return listed(server) == {}
    except SourceError as error:
        assert "host key with its owner" in error.remedy
        return False


def test_lines_of_known_hosts(tmp_path):
    other = daemons.new_key(tmp_path / "other")
    with daemons.openssh(kinds=("ed25519", "ecdsa", "rsa")) as server:
        host, key = f"[127.0.0.1]:{server.port}", server.keys["ed25519"]
        (tmp_path / "hashed").write_text(f"{host} {key}\n")
        daemons.keygen("-H", "-f", tmp_path / "hashed")
        hashed = (tmp_path / "hashed").read_text()
        expected = {
            hashed: True,
            f"{hashed.split()[0]} {other}": False,
            f"# note\nnonsense\n@cert-authority *.example.org {other}\n@revoked * {other}\n{host} {key} note": True,
            f"a.example.org,[127.0.?.*]:* {server.keys['ecdsa']}": True,
            f"{host} {other}\n{host} {key}": True,
            f"127.0.0.* {server.keys['rsa']}": True,
            f"127.0.0.1 {key}\n{host} {other}": False,
            f"*,!{host} {key}": False,
            f"*.example.org,[127.0.0.1]:1 {key}": False,
            f"{host} {key}\n@revoked * {key}": False,
            f"@cert-authority * {key}": False,
            f"@unknown * {key}": False,
        }
        assert {lines: is_trusted(server, lines) for lines in expected} == expected


@pytest.mark.parametrize(("host_kind", "authority_kind"), [("ed25519", "rsa"), ("rsa", "ecdsa"), ("ecdsa", "ed25519")])
def test_a_host_certificate_counts_only_from_a_trusted_authority(tmp_path, host_kind, authority_kind):
    authority, other = daemons.new_key(tmp_path / "ca", authority_kind), daemons.new_key(tmp_path / "other")
    with daemons.openssh(signing=["-s", tmp_path / "ca", "-h", "-n", "127.0.0.1"], kinds=[host_kind]) as server:
        key, trust = server.keys[host_kind], f"@cert-authority [127.0.0.*]:* {authority}"
        expected = {
            trust: True,
            f"@cert-authority * {other}\n* {key}": True,
            f"@cert-authority * {other}": False,
            f"@cert-authority *.example.org {authority}": False,
            f"* {authority}": False,
            f"{trust}\n@revoked * {authority}": False,
            f"{trust}\n@revoked * {key}": False,
        }
        assert {lines: is_trusted(server, lines) for lines in expected} == expected


@pytest.mark.parametrize(
    "signing",
    ["-h -n files.example.org", "-h -n 127.0.0.1 -V -2d:-1d", "-h -n 127.0.0.1 -t ssh-rsa", "-h"],
)
def test_a_host_certificate_with_a_fault_is_refused(tmp_path, signing):
    authority = daemons.new_key(tmp_path / "ca", "rsa" if "rsa" in signing else "ed25519")
    with daemons.openssh(signing=["-s", tmp_path / "ca", *signing.split()]) as server:
        assert not is_trusted(server, f"@cert-authority * {authority}")


@pytest.mark.parametrize(("kind", "fault"), [([], "is not a host's"), (["-h"], "has no valid signature")])
def test_a_users_certificate_or_an_altered_one_is_refused(tmp_path, kind, fault):
    (tmp_path / "known_hosts").write_text(f"@cert-authority * {daemons.new_key(tmp_path / 'ca')}")
    key = base64.b64decode(daemons.new_key(tmp_path / "host").split()[1])
    daemons.keygen("-s", tmp_path / "ca", *kind, "-I", "test", "-n", "one" if kind else "two", tmp_path / "host.pub")
    certificate = base64.b64decode((tmp_path / "host-cert.pub").read_text().split()[1])
    with pytest.raises(UntrustedHostError, match=fault):
        KnownHost(tmp_path / "known_hosts", "two", 22).verify(key, certificate.replace(b"\3one", b"\3two"))


def test_the_schedulers_parameters_in_a_sources_path():
    root, below = templates.split("sftp://host/out/${azkaban.flow.start.year}/dt=${azkaban.flow.2.days.ago}")
    assert (root, templates.patterns(below, dt.date(2024, 3, 1), 2)) == (
        "sftp://host/out",
        ["2024/dt=2024-02-28", "2024/dt=2024-02-27"],
    )
    with pytest.raises(SettingsError, match=r"flow\.N\.days\.ago"):
        templates.fill("${azkaban.flow.1.day.ago}")
