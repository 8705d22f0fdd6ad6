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
    path: str = option("", place, "a folder, or an ftp, ftps, sftp or s3 URL (default: inbox/NAME)")
    priority: int = option(0, integer, "where two sources disagree, the higher priority wins")
    every: int | None = option(None, duration, "how often the source sends; source_overdue fails after 1.5 times that")
    days: int = option(0, count, "how many dates back {date} stands for in path and files (default: any date)")
    files: tuple[str, ...] = option((), texts, "patterns for the names to take, such as *.txt (default: all)")
    regex: str = option("", _regex, "a regular expression for the names to take")
    recursive: bool = option(True, flag, "whether to look in subfolders")
    modified_within: int | None = option(None, duration, "take only files that changed within this time")
    modified_after: str = option("", _moment, "take only files that changed after this time")
    modified_before: str = option("", _moment, "take only files that changed before this time")
    newest: int = option(0, count, "take only this many of the newest files (default: all)")
    flag_suffix: str = option("", text, "wait for a flag file with this suffix, such as .ok")
    count_file: str = option("", text, "the file that gives a file's row count, such as {stem}.chk")
    count_separator: str = option(";", unescape, "the separator in the lines of a count file")
    count_position: int = option(2, count, "which field of such a line is the count, from 1")
    given_up: tuple[str, ...] = option((), texts, "the listed files that are no longer waited for, by name or line")
    quiet: int | None = option(None, duration, "how long a file must stay unchanged (default: 1s; 2s on a server)")
    parallel: int = option(4, count, "how many files are fetched at once")
    after: str = option(
        "keep",
        one_of("keep", "delete", "rename"),
        "keep, delete or rename a file once it is in the lake (default: keep; delete under inbox/)",
    )
    rename_to: str = option("{name}.done", text, "the file's new name, if after is rename")
    load: bool = option(True, flag, "false for a source whose files an export only sends on")


@dataclass(frozen=True)
class Export(Access):
    """An option with a description is also a flag of `meterlake export`, so the others have a docstring instead."""

    query: str = option("", text)
    """A table's name, or a query."""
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
    """When Dagster runs the export, as five cron fields."""


@dataclass(frozen=True)
class Broker(Access):
    url: str = option("", _broker, "the broker: mqtt://, mqtts://, kafka:// or kafkas://, then HOST:PORT")


@dataclass(frozen=True)
class Stream(Broker):
    url: str = option("", _stream_url, "mqtt://, mqtts://, kafka://, kafkas://, tcp:// or udp://, then HOST:PORT")
    topics: tuple[str, ...] = option((), texts, "the MQTT or Kafka topics to follow")
    decoder: str = option("json", text, "json, iot, or the name of a decoder of your own")
    encoding: str = option("", encoding_name, "the text encoding of the messages (default: utf-8)")
    building: str = option("", text, "the building of readings that name none")
    client_id: str = option("", text, "the id by which the broker knows this server")
    sasl_mechanism: str = option(
        "PLAIN", one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), "for Kafka: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
    )
    avro_schema: str = option("", text, "the .avsc file, if the messages are in Avro")
    avro_framing: str = option(
        "none", one_of("none", "confluent"), "none, or confluent if a schema registry's five bytes come first"
    )
    payload_field: str = option("", text, "the Avro field with the readings (default: the one field of bytes)")
    type_field: str = option("", text, "the Avro field that gives a message's type")
    decoders: dict[str, str] = field(
        default_factory=dict, metadata={"read": _texts_by_name, "about": "the decoder for each type of Avro message"}
    )
    allow: tuple[str, ...] = option((), _networks, "the addresses and networks that may send over TCP or UDP")
    line_bytes: int = option(65_536, count, "the longest message over TCP or UDP")
    connections: int = option(1000, count, "how many TCP connections may be open at once")
    messages_per_second: int = option(200_000, count, "the fastest that a TCP or UDP stream is read")
    acknowledge: bool = option(False, flag, "over TCP, whether to answer with the number of lines on disk")


@dataclass(frozen=True)
class Control(Broker):
    topic: str = option("meterlake/control", text, "the topic under which commands are sent")
    every: int = option(15 * MINUTE, duration, "how often timed commands are sent")
    lead: int = option(15 * MINUTE, duration, "how long after each sending its first timed commands are due")
    ahead: int = option(2 * HOUR, duration, "how long a span of timed commands is sent each time")


@dataclass(frozen=True)
class Serve:
    database: str = option("", _database, "a postgresql:// URL, so that several servers share state (default: SQLite)")
    spool: str = option("spool", text, "the folder in which messages wait for the lake")
    spool_megabytes: int = option(4096, count, "the spool's limit; past it, senders get 503 and streams wait")
    build_every: int = option(15 * SECOND, duration, "how often the spool is taken into the lake")
    requests_per_second: int = option(1000, count, "the limit for each client; past it, the answer is 429")


@dataclass(frozen=True)
class Invoices:
    issuer: str = option("", text, "the name of whoever issues the invoices")
    address: str = option("", text, "the issuer's address")
    tax_id: str = option("", text, "the issuer's tax id")
    tax_note: str = option("", text, "what the law wants said, such as the ground of an exemption")
    payment: str = option("", text, "a text that says how to pay")
    due_days: int = option(30, _due_days, "the days from an invoice's date until it is due")
    prefix: str = option("", _number_prefix, "the text before each invoice's number")
    language: str = option("en", one_of(*INVOICE_LANGUAGES), "en or zh")
    template: str = option("", text, "a Typst file, in place of the built-in one")


@dataclass(frozen=True)
class Journal:
    receivable: str = option("receivable", text, "the account of a tenant that has none in registry/addresses")
    revenue: str = option("revenue", text, "the account for revenue")
    tax: str = option("tax", text, "the account for tax")
    carried_credit: str = option("carried credit", text, "the account for credit that is carried forward")
    prepayments: str = option("prepayments", text, "the account in which you book top-ups")
    revenue_accounts: dict[str, str] = field(
        default_factory=dict, metadata={"read": _texts_by_name, "about": "the account for the revenue of each item"}
    )
    tax_accounts: dict[str, str] = field(
        default_factory=dict, metadata={"read": _texts_by_rate, "about": "the account for each rate or name of tax"}
    )
    tax_codes: dict[str, str] = field(
        default_factory=dict, metadata={"read": _texts_by_rate, "about": "the code for each rate of tax"}
    )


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
    regions: tuple[str, ...] = option(REGIONS, _regions, "the region codes that submissions may use")
    timezone: str = option("", zone, "the zone of days and months, such as Asia/Shanghai; it is required")
    grid: str = option(
        "15min",
        one_of(AUTO_GRID, *BASE_GRIDS),
        "auto, 1min, 5min, 15min, 1h or 1d: how finely figures are stored; init writes auto",
    )
    """Once loaded, the base grid."""
    auto_grid: bool = False
    """Whether `grid` was written as auto, so that a point may be stored on a coarser grid than the base."""
    lake: str = option("lake", lake_place, "the lake's folder, or an s3:// URL")
    lock_timeout: int = option(LOCK_TIMEOUT, duration, "how long a command waits for another writer")
    settle_after: int = option(
        26 * HOUR, duration, "how long after its end a day closes; later changes are restatements"
    )
    completeness: float = option(0.95, share, "the share of its readings that a point's day needs")
    completeness_blocks: bool = option(False, flag, "whether a day below that share is withheld")
    fresh_within: int | None = option(None, duration, "the age at which the newest reading fails the check freshness")
    keep_versions: int | None = option(
        None, duration, "how long replaced versions are kept (default: a week; past the newest 100, an hour)"
    )
    maintain_at: str = option("30 3 * * *", _cron, "when Dagster runs maintain, as five cron fields")
    webhook_env: str = option("", text, "the environment variable with a URL that is told of failures")
    cluster: str = option("", text, "the address of a Dask scheduler that does the work")
    billing_day: int = option(1, _billing_day, "the day on which a billing period starts, from 1 to 28")
    currency: str = option("", text, "the currency of all prices, such as EUR")
    registry_encoding: str = option("", encoding_name, "the encoding of registry files that are not UTF-8, such as gbk")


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
