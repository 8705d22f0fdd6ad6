"""Raw messages as `serve` spools them: JSON Lines, each a uniform message with its receiver fields and its payload."""

import base64
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from meterlake.config.mapping import DEFAULT_BUILDING, Mapping
from meterlake.core.clock import DAY
from meterlake.core.json import Json
from meterlake.formats import decoders, limits
from meterlake.formats.reasons import EXPLANATIONS, Reason
from meterlake.formats.sheet import BLOCK_ROWS, Block, Broken, Loader, Sheet, cell_text, held

COLUMNS = list(decoders.FIELDS)
Message = dict[str, Json]
REPEATED_HOUR = "repeatedHour"
"""A receiver field that holds what the sender was answered about local times that occur twice.

It pairs a reading's number with its instant in microseconds, or with null if the message did not tell which.
"""
ENCODING = "payloadEncoding"
"""A receiver field that names the character encoding of payloadBase64's bytes. Decoders get them as UTF-8."""
RETAINED = "retained"
"""A receiver field that marks a message which an MQTT broker kept from earlier, and so is no sign of life."""
FAULT = "receiverFault"
"""A receiver field that says why a message is not to be decoded, such as that it was cut short."""
CONNECTION = "receiverConnection"
"""A receiver field that tells one TCP connection from another."""
_LATEST_MILLISECONDS = 253_402_214_400_000
"""The end of the year 9999."""
_TIME = COLUMNS.index("receivetime")
_PLAIN_FROM, _PLAIN_BELOW = 1e-4, 1e10
"""Between these sizes Arrow writes a number as `_text` does, without an exponent."""


class TooManyReadingsError(Exception):
    """A message has more readings than its receiver takes."""


class Receipt(NamedTuple):
    """A message's receiver fields, named as in the table `original_messages`."""

    line: int
    last_line: int
    receiver_id: str | None
    receiver_file: str | None
    receive_time: int | None
    receive_spend_time_ms: int | None
    receive_node: str | None
    channel_type: int | None
    topic: str | None
    arrived_at: int | None
    is_retained: bool
    connection: str | None

    def arrived_by(self, received_at: int) -> "Receipt":
        """A file of messages from elsewhere may have no times of arrival, or those of a clock that runs ahead."""
        if self.arrived_at and self.arrived_at <= received_at + DAY:
            return self
        return self._replace(arrived_at=received_at)


@dataclass
class MessageBlock(Block):
    receipts: list[Receipt] = field(default_factory=list)


def wrap(payload: bytes, fields: Message) -> Message:
    if ENCODING not in fields:
        with suppress(UnicodeError):
            return fields | {"payload": payload.decode()}
    return fields | {"payloadBase64": base64.b64encode(payload).decode()}


def _whole_number(value: Json, below: int = 2**63) -> int | None:
    return value if type(value) is int and 0 <= value < below else None


def _instant(milliseconds: Json) -> int | None:
    number = _whole_number(milliseconds, _LATEST_MILLISECONDS)
    return number and number * 1000


def _label(value: Json) -> str | None:
    """A receiver field as it is stored. It only describes the message, so a long one is cut and not refused."""
    return cell_text(value)[: limits.TEXT_CHARACTERS] or None


def _receipt(outer: Message, inner: Message, line: int, count: int) -> Receipt:
    """`inner` has the fields of a uniform message that was the payload, in place of ours."""
    is_retained = outer.get(RETAINED) is True
    return Receipt(
        line=line,
        last_line=line + count - 1,
        receiver_id=_label(inner.get("receiverId")),
        receiver_file=_label(inner.get("receiverFile")),
        receive_time=_instant(inner.get("receiveTime")),
        receive_spend_time_ms=_whole_number(inner.get("receiveSpendTimeMS")),
        receive_node=_label(inner.get("receiveNode")),
        channel_type=_whole_number(inner.get("channelType")),
        topic=_label(inner.get("topic")),
        arrived_at=None if is_retained else _instant(outer.get("receiveTime")),
        is_retained=is_retained,
        connection=outer.get(CONNECTION),
    )


def _text(value: object) -> str:
    """
    >>> [_text(value) for value in (1709510400000.0, 1.5, 7, True, None)]
    ['1709510400000', '1.5', '7', 'true', '']
    """
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 2**64 else repr(float(value))
    return cell_text(value)


def _column(values: list[Any]) -> pa.Array:
    """Cells of many senders. Each must read the same whatever the others are, so none takes another's type."""
    kinds = set(map(type, values))
    with suppress(pa.ArrowException, OverflowError):
        if kinds in ({str}, {int}):
            return pa.array(values)
        if kinds <= {int, float}:
            numbers = np.array(values, np.float64)
            sizes = np.abs(numbers[numbers != 0])
            if np.all((sizes >= _PLAIN_FROM) & (sizes < _PLAIN_BELOW)):
                return pa.array(numbers)
    return pa.array(map(_text, values), pa.string(), size=len(values))


def _project(reading: decoders.Reading) -> object:
    return next(filter(None, map(reading.get, decoders.PROJECT_FIELDS)), None)


def _unwrap(message: Message) -> tuple[Message, bytes]:
    """A message's fields and payload. A payload that is itself a uniform message is unwrapped."""
    if "payload" in message:
        payload = message["payload"]
    else:
        payload = base64.b64decode(message["payloadBase64"])
        payload = payload.decode(message[ENCODING]).removeprefix("\ufeff") if ENCODING in message else payload
    payload = payload.encode() if isinstance(payload, str) else payload
    payload = payload if isinstance(payload, bytes) else orjson.dumps(payload)
    if payload.lstrip()[:1] == b"{" and b'"receiverId"' in payload:
        inner = orjson.loads(payload)
        if inner.keys() & {"payload", "payloadBase64"}:
            return _unwrap({name: value for name, value in message.items() if name != "payload"} | inner)
    return message, payload


def _decode(message: Message, payload: bytes, most: int | None) -> list[list[Any]]:
    """A message's readings, by column."""
    decoded = decoders.find(message.get("decoder", "json"))(payload, message)
    readings = list(islice(decoded, most and most + 1))
    if most and len(readings) > most:
        raise TooManyReadingsError
    if readings and "receivetime" not in readings[0]:
        readings = [{name.lower(): value for name, value in reading.items()} for reading in readings]
    building = message.get("building") or DEFAULT_BUILDING
    decoders.check_shared([building], len(readings))
    buildings = [reading.get("building") or _project(reading) or building for reading in readings]
    return [buildings, *([reading.get(name) for reading in readings] for name in COLUMNS[1:])]


def _as_answered(columns: list[list[Any]], answers: Json, first_line: int) -> tuple[list[list[Any]], list[Broken]]:
    """Apply a message's REPEATED_HOUR: its readings with the instants answered, and those that were refused."""
    refused = {}
    for number, instant in answers:
        if instant is None:
            raw = ",".join(_text(column[number - 1]) for column in columns)
            reason = Reason.AMBIGUOUS_TIME
            refused[number] = Broken(first_line + number - 1, reason, EXPLANATIONS[reason], raw)
        else:
            columns[_TIME][number - 1] = instant
    kept = [[cell for number, cell in enumerate(column, 1) if number not in refused] for column in columns]
    return kept, list(refused.values())


def blocks(messages: Iterable[Message | bytes], most: int | None = None) -> Iterator[Block]:
    """Readings are numbered through the file. A message that cannot be decoded counts as one broken row.

    Raises TooManyReadingsError as soon as one message has more than `most`.
    """
    messages, line = iter(messages), 1
    while True:
        columns: list[list[Any]] = [[] for _ in COLUMNS]
        broken, first = [], line
        receipts = []
        for message in messages:
            refused: list[Broken] = []
            fields: Message = {}
            inner: Message = {}
            try:
                fields = {**(orjson.loads(message) if isinstance(message, bytes) else message)}
                if FAULT in fields:
                    raise ValueError(fields[FAULT])
                inner, payload = _unwrap(fields)
                found = _decode(inner, payload, most)
                if REPEATED_HOUR in fields:
                    found, refused = _as_answered(found, fields[REPEATED_HOUR], line)
            except TooManyReadingsError:
                raise
            except Exception as error:  # a decoder is anyone's code, and a message anyone's bytes
                detail = f"{type(error).__name__}: {error}"[:300].encode("utf-8", "replace").decode()
                raw = message if isinstance(message, bytes) else orjson.dumps(message)
                broken.append(Broken(line, Reason.UNDECODABLE, detail, raw.decode("utf-8", "replace").strip()))
                receipts.append(_receipt(fields, inner or fields, line, 1))
                line += 1
                continue
            for column, values in zip(columns, found, strict=True):
                column += values
            broken += refused
            count = len(found[0]) + len(refused)
            if count:
                receipts.append(_receipt(fields, inner, line, count))
            line += count
            if line - first >= BLOCK_ROWS:
                break
        if line == first:
            return
        lines = np.delete(np.arange(first, line), [row.line - first for row in broken])
        yield MessageBlock(list(map(_column, columns)), lines, broken, receipts=receipts)


def sheet(messages: Callable[[], Iterable[bytes]]) -> Sheet:
    def loaders(*_: object) -> Iterator[Loader]:
        return (partial(held, block) for block in blocks(messages()))

    defaults = {"decimal": ".", "date_order": "ymd"}
    return Sheet("messages", [(0, COLUMNS)], loaders, named=True, head_is_all=True, defaults=defaults)


def open_messages(path: Path, _mapping: Mapping, _: object) -> list[Sheet]:
    def lines() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from filter(bytes.strip, file)

    return [sheet(lines)]
