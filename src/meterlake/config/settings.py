"""The settings in meterlake.toml, read into dataclasses and checked."""

import ipaddress
import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from meterlake.config import options
from meterlake.config.mapping import Mapping, encoding_name, pairs, unescape
from meterlake.config.options import count, duration, flag, integer, one_of, option, share, text, texts, zone
from meterlake.core.clock import AUTO_GRID, AUTO_GRIDS, BASE_GRIDS, HOUR, MINUTE, SECOND, to_instant
from meterlake.core.errors import SettingsError, SourceError, UsageError
from meterlake.core.json import Json

FILE = "meterlake.toml"
INBOX = "inbox"
SPOOL = "spool"
LOCK_TIMEOUT = HOUR
"""How long a writer waits for another, unless set: enough for a large rebuild, while a hung one is still noticed."""
REGIONS = ("DQ", "LH", "CQ", "XN", "TL", "XJ", "JL", "DG", "QH", "HB", "TH", "JD", "YM", "ZJ", "MC", "NF")
MOST_DUE_DAYS = 366
INVOICE_LANGUAGES = ("en", "zh")
COLLECTORS = ("tcp://", "udp://")
DATABASES = ("postgresql://", "postgres://", "mysql://", "mariadb://")
EXPORT_FORMATS = ("csv", "text", "excel", "json", "jsonl", "parquet", "efile")


def _without_password(value: Any, remedy: str) -> str:
    if re.match(r"[\w+]+://([^/:]*:.*@|.*password=)", text(value)):
        raise ValueError(f"a password does not belong in a URL; {remedy}")
    return text(value)


def _broker(value: Any, others: str = "") -> str:
    if not re.fullmatch(r"(mqtt|kafka)s?://[^/@\s]+/?", text(value)):
        raise ValueError(f"it is not mqtt://, mqtts://, kafka:// or kafkas://{others} followed by HOST:PORT alone")
    return text(value).rstrip("/")


def _stream_url(value: Any) -> str:
    if not text(value).startswith(COLLECTORS):
        return _broker(value, ", or tcp:// or udp://,")
    if not re.fullmatch(r"\w+://[^/@\s]+/?", value) or not urlsplit(value).hostname or not urlsplit(value).port:
        raise ValueError("it needs the HOST:PORT to listen on, and nothing after them")
    return text(value).rstrip("/")


def _networks(value: Any) -> tuple[str, ...]:
    return tuple(str(ipaddress.ip_network(one)) for one in texts(value))


def _database(value: Any) -> str:
    if not text(value).startswith("postgresql://"):
        raise ValueError("it is not a URL such as postgresql://USER@HOST/DATABASE")
    return _without_password(value, "put it in the environment variable PGPASSWORD")


def _regions(value: Any) -> tuple[str, ...]:
    if not all(re.fullmatch("[A-Z]{2}", region) for region in texts(value)):
        raise ValueError("each region is two capital letters")
    return texts(value)


def place(value: Any) -> str:
    """A folder or URL."""
    if "://" in text(value) and urlsplit(value).scheme not in ("ftp", "ftps", "sftp", "s3", "http", "https"):
        raise ValueError("a URL starts with ftp://, ftps://, sftp:// or s3://")
    return _without_password(value, "name its environment variable in password_env")


def _destination(value: Any) -> str:
    if not text(value).startswith(DATABASES):
        return place(value)
    if not urlsplit(value).path.strip("/") or urlsplit(value).port == 0:
        raise ValueError("it names no database, as postgresql://USER@HOST/DATABASE does")
    return _without_password(value, "name its environment variable in password_env")


def lake_place(value: Any) -> str:
    if "://" in place(value) and not value.startswith("s3://"):
        raise ValueError("a lake is a folder, or an s3:// URL")
    return text(value).rstrip("/")


def _regex(value: Any) -> str:
    try:
        return re.compile(text(value)).pattern
    except re.error as problem:
        raise ValueError(f"it is not a regular expression: {problem}") from problem


def _moment(value: Any) -> str:
    to_instant(str(value), "UTC")
    return str(value)


def _billing_day(value: Any) -> int:
    if not 1 <= integer(value) <= 28:
        raise ValueError(f"{value} is not a day that every month has, 1 to 28")
    return integer(value)


def _number_prefix(value: Any) -> str:
    if not re.fullmatch(r"(\w[\w-]{0,15})?", text(value)):
        raise ValueError("it goes into file names, so it is up to 16 letters, digits, _ and -, and not - first")
    return text(value)


def _due_days(value: Any) -> int:
    if count(value) > MOST_DUE_DAYS:
        raise ValueError(f"{value} days is more than a year")
    return count(value)


def _texts_by_name(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('it is not a table, such as { water = "4010" }')
    return {name: text(one) for name, one in value.items()}


def _texts_by_rate(value: Any) -> dict[str, str]:
    """
    >>> _texts_by_rate({"19": "A", "5.50 %": "B", "GST": "C"})
    {'19%': 'A', '5.5%': 'B', 'GST': 'C'}
    """
    return {
        f"{float(rate[1]):g}%" if (rate := re.fullmatch(r"(\d+(?:\.\d+)?) *%?", name)) else name: one
        for name, one in _texts_by_name(value).items()
    }


def _cron(value: Any) -> str:
    if not re.fullmatch(r"([\w*/,-]+ +){4}[\w*/,-]+", text(value).strip()):
        raise ValueError(f'"{value}" is not five cron fields, such as "0 6 * * *"')
    return text(value).strip()


@dataclass(frozen=True)
class Access:
    """How to get into a server. Secrets stay in the environment; the settings only name their variables."""

    user: str = option("", text, "the user name, or S3 access key id")
    password_env: str = option("", text, "the environment variable with the password, key passphrase or S3 secret")
    key_file: str = option("", text, "the SFTP private key")
    known_hosts: str = option("~/.ssh/known_hosts", text, "the file with the SFTP server's host key")
    ca_file: str = option("", text, "the certificate that signs the FTPS server's, if the system does not know it")
    endpoint_url: str = option("", place, "the S3 server, if it is not Amazon's")
    timeout: int = option(15 * SECOND, duration, "how long to wait for the server (default: 15s)")

    def password(self, url: str) -> str | None:
        if self.password_env and self.password_env not in os.environ:
            raise SourceError(
                f"The environment variable {self.password_env} is not set", url, "Set it to the password."
            )
        return os.environ.get(self.password_env)


@dataclass(frozen=True)
class Source(Access):
    name: str = ""
    mapping: Mapping = field(default_factory=Mapping)
    path: str = option("", place)
    priority: int = option(0, integer)
    every: int | None = option(None, duration)
    days: int = option(0, count)
    files: tuple[str, ...] = option((), texts)
    regex: str = option("", _regex)
    recursive: bool = option(True, flag)
    modified_within: int | None = option(None, duration)
    modified_after: str = option("", _moment)
    modified_before: str = option("", _moment)
    newest: int = option(0, count)
    flag_suffix: str = option("", text)
    count_file: str = option("", text)
    count_separator: str = option(";", unescape)
    count_position: int = option(2, count)
    given_up: tuple[str, ...] = option((), texts)
    quiet: int | None = option(None, duration)
    parallel: int = option(4, count)
    after: str = option("keep", one_of("keep", "delete", "rename"))
    rename_to: str = option("{name}.done", text)
    load: bool = option(True, flag)
    """False for a source whose files an export only sends on."""


@dataclass(frozen=True)
class Export(Access):
    query: str = option("", text)
    source: str = option("", text)
    """In place of a query, the source whose files are sent on unread."""
    to: str = option("", _destination, "a file, a folder, or an ftp, ftps, sftp, s3, postgresql or mysql URL")
    format: str = option("", one_of(*EXPORT_FORMATS), ", ".join(EXPORT_FORMATS) + " (default: from the name, else csv)")
    name: str = option("", text, "the table's name, or the file's with {table}, {date:%Y%m%d}, {now:%H%M%S}, {random}")
    daily: bool = option(False, flag, "only the rows of one day: --day, or yesterday")
    if_exists: str = option("", one_of("overwrite", "skip"), "overwrite or skip (default: overwrite only our own file)")
    encoding: str = option("", encoding_name, "for CSV and text (default: utf-8) or an E-file (gb2312)")
    separator: str = option("", unescape, "for CSV and text")
    no_header: bool = option(False, flag, "leave the header out of CSV and text")
    province: str = option("", text, "the E-file's province code, where the building is not one")
    system_code: str = option("LAKE", text, "the E-file's system code (default: LAKE)")
    source_table: str = option("", text, "the table named in the E-file's name")
    ok: bool = option(False, flag, "follow each file with NAME.ok, which gives its rows and bytes")
    ok_suffix: str = option(".ok", text, "in place of .ok")
    ok_items: tuple[str, ...] = option((), texts, "what the .ok file gives: rows, bytes, name, sha256, date; repeats")
    ok_separator: str = option(";", unescape, "between those items (default: ;)")
    delete_before: tuple[str, ...] = option((), texts, "a file to delete there first; repeats")
    rename_before: tuple[str, ...] = option((), pairs, "OLD=NEW: a file to rename there first; repeats")
    delete_after: tuple[str, ...] = option((), texts, "a file to delete there afterwards; repeats")
    rename_after: tuple[str, ...] = option((), pairs, "OLD=NEW: a file to rename there afterwards; repeats")
    schedule: str = option("0 6 * * *", _cron)


@dataclass(frozen=True)
class Broker(Access):
    url: str = option("", _broker)


@dataclass(frozen=True)
class Stream(Broker):
    url: str = option("", _stream_url)
    topics: tuple[str, ...] = option((), texts)
    decoder: str = option("json", text)
    encoding: str = option("", encoding_name)
    building: str = option("", text)
    client_id: str = option("", text)
    sasl_mechanism: str = option("PLAIN", one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"))
    avro_schema: str = option("", text)
    avro_framing: str = option("none", one_of("none", "confluent"))
    payload_field: str = option("", text)
    type_field: str = option("", text)
    decoders: dict[str, str] = field(default_factory=dict, metadata={"read": _texts_by_name})
    allow: tuple[str, ...] = option((), _networks)
    line_bytes: int = option(65_536, count)
    connections: int = option(1000, count)
    messages_per_second: int = option(200_000, count)
    acknowledge: bool = option(False, flag)


@dataclass(frozen=True)
class Control(Broker):
    topic: str = option("meterlake/control", text)
    every: int = option(15 * MINUTE, duration)
    lead: int = option(15 * MINUTE, duration)
    ahead: int = option(2 * HOUR, duration)


@dataclass(frozen=True)
class Serve:
    database: str = option("", _database)
    spool: str = option("spool", text)
    spool_megabytes: int = option(4096, count)
    build_every: int = option(15 * SECOND, duration)
    requests_per_second: int = option(1000, count)


@dataclass(frozen=True)
class Invoices:
    issuer: str = option("", text)
    address: str = option("", text)
    tax_id: str = option("", text)
    tax_note: str = option("", text)
    payment: str = option("", text)
    due_days: int = option(30, _due_days)
    prefix: str = option("", _number_prefix)
    language: str = option("en", one_of(*INVOICE_LANGUAGES))
    template: str = option("", text)


@dataclass(frozen=True)
class Journal:
    receivable: str = option("receivable", text)
    revenue: str = option("revenue", text)
    tax: str = option("tax", text)
    carried_credit: str = option("carried credit", text)
    prepayments: str = option("prepayments", text)
    revenue_accounts: dict[str, str] = field(default_factory=dict, metadata={"read": _texts_by_name})
    tax_accounts: dict[str, str] = field(default_factory=dict, metadata={"read": _texts_by_rate})
    tax_codes: dict[str, str] = field(default_factory=dict, metadata={"read": _texts_by_rate})


@dataclass(frozen=True)
class Settings:
    folder: Path
    sources: dict[str, Source]
    exports: dict[str, Export]
    streams: dict[str, Stream]
    control: Control
    serve: Serve
    storage: Access
    invoices: Invoices
    journal: Journal
    regions: tuple[str, ...] = option(REGIONS, _regions)
    timezone: str = option("", zone)
    grid: str = option("15min", one_of(AUTO_GRID, *BASE_GRIDS))
    """Once loaded, the base grid."""
    auto_grid: bool = False
    """Whether `grid` was written as auto, so that a point may be stored on a coarser grid than the base."""
    lake: str = option("lake", lake_place)
    lock_timeout: int = option(LOCK_TIMEOUT, duration)
    settle_after: int = option(26 * HOUR, duration)
    completeness: float = option(0.95, share)
    completeness_blocks: bool = option(False, flag)
    fresh_within: int | None = option(None, duration)
    keep_versions: int | None = option(None, duration)
    maintain_at: str = option("30 3 * * *", _cron)
    webhook_env: str = option("", text)
    cluster: str = option("", text)
    billing_day: int = option(1, _billing_day)
    currency: str = option("", text)
    registry_encoding: str = option("", encoding_name)


def check_name(name: str, where: str = "") -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise SettingsError(f'"{name}" cannot be a name', where, "Use up to 64 letters, digits, _ and -.")
    return name


def sections(document: dict[str, Json], kind: str) -> dict[str, dict[str, Json]]:
    """The [kind.NAME] tables."""
    found = document.get(kind, {})
    if not isinstance(found, dict) or not all(isinstance(table, dict) for table in found.values()):
        raise SettingsError(f"{kind} is not a set of named tables", FILE, f"Start each with a line [{kind}.NAME].")
    return {check_name(name, f"{FILE}, [{kind}]"): table for name, table in found.items()}


def _source(name: str, given: dict[str, Json]) -> Source:
    where = f"{FILE}, [sources.{name}]"
    try:
        mapping = options.read(Mapping, given, where, also=options.names(Source)).checked()
    except UsageError as error:
        raise SettingsError(error.cause, where, error.remedy) from error
    defaults = {"path": INBOX if name == INBOX else f"{INBOX}/{name}"}
    if Path(str(given.get("path", INBOX))).parts[:1] == (INBOX,):
        defaults["after"] = "delete"
    return options.read(Source, defaults | given, where, also=options.names(Mapping), name=name, mapping=mapping)


def _export(name: str, given: dict[str, Json], sources: dict[str, Source]) -> Export:
    export = options.read(Export, given, where := f"{FILE}, [exports.{name}]")
    if bool(export.query) == bool(export.source) or not export.to:
        raise SettingsError(
            "An export needs query and to", where, "query may be a table's name, or give a source in its place."
        )
    if export.source and export.source not in sources:
        raise SettingsError(f'There is no source "{export.source}"', where, f"Add [sources.{export.source}].")
    if export.source and sources[export.source].load and sources[export.source].after != "keep":
        cause = f"The files of the source {export.source} are removed once they are loaded, and so might never be sent"
        raise SettingsError(cause, where, 'Give that source load = false, or after = "keep".')
    return export


def _stream(name: str, given: dict[str, Json]) -> Stream:
    stream = options.read(Stream, given, where := f"{FILE}, [streams.{name}]")
    if not stream.url or not (stream.topics or stream.url.startswith(COLLECTORS)):
        raise SettingsError("A stream needs url and topics", where, "Add them. One over TCP or UDP needs no topics.")
    if stream.avro_schema and stream.url.startswith("tcp://"):
        raise SettingsError("Avro cannot be cut into lines", where, "Send it over Kafka, MQTT or UDP.")
    if (stream.decoders or stream.type_field or stream.payload_field) and not stream.avro_schema:
        raise SettingsError("decoders, type_field and payload_field are for Avro", where, "Give avro_schema too.")
    return stream


def _single(kind: type, document: dict[str, Json], name: str) -> Any:
    if not isinstance(given := document.get(name, {}), dict):
        raise SettingsError(f"{name} is not a table", FILE, f"Start it with a line [{name}].")
    return options.read(kind, given, f"{FILE}, [{name}]")


def load(folder: Path) -> Settings:
    try:
        document = tomllib.loads((folder / FILE).read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError) as error:
        remedy = "Run `meterlake init DIR` to make one, or name yours with --project DIR."
        raise SettingsError(f"There is no {FILE}, so this is not a project", str(folder), remedy) from error
    except ValueError as error:
        raise SettingsError(f"The settings are not UTF-8 TOML: {error}", FILE, "Correct that line.") from error
    named = sections(document, "sources")
    sources = {name: _source(name, named.get(name, {})) for name in dict.fromkeys([INBOX, *named])}
    exports = {name: _export(name, given, sources) for name, given in sections(document, "exports").items()}
    streams = {name: _stream(name, given) for name, given in sections(document, "streams").items()}
    parts: dict[str, Any] = {"sources": sources, "exports": exports, "streams": streams}
    parts |= {"storage": _single(Access, document, "storage"), "invoices": _single(Invoices, document, "invoices")}
    parts |= {"journal": _single(Journal, document, "journal")}
    parts |= {"control": _single(Control, document, "control"), "serve": (serve := _single(Serve, document, "serve"))}
    if not SECOND <= parts["control"].every <= parts["control"].ahead <= 31 * 24 * HOUR:
        cause = "every must be a second or more, and ahead at least as long and at most 31 days"
        raise SettingsError(cause, f"{FILE}, [control]", "Otherwise some timed commands would never be sent.")
    if SPOOL in sources:
        raise SettingsError(f'The source "{SPOOL}" is that of `meterlake serve`', FILE, "Choose another name.")
    if (folder / serve.spool).is_dir():
        sources[SPOOL] = Source(name=SPOOL, path=serve.spool, files=("*.messages",), after="delete", quiet=0)
    settings = options.read(Settings, document, FILE, also=list(parts), folder=folder, **parts)
    if not settings.timezone:
        raise SettingsError("The project has no time zone", FILE, 'Add a line such as timezone = "Asia/Shanghai".')
    return replace(settings, grid=AUTO_GRIDS[0], auto_grid=True) if settings.grid == AUTO_GRID else settings
