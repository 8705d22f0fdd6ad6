"""Raw messages as `serve` spools them: JSON Lines, each a uniform message with its receiver fields and its payload."""

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from meterlake.config.mapping import DEFAULT_BUILDING, Mapping
from meterlake.core.json import Json
from meterlake.formats import decoders
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import BLOCK_ROWS, Block, Broken, Loader, Sheet, held, typed_column

COLUMNS = ["building", "meter", "funcid", "receivetime", "data"]
Message = dict[str, Json]


def wrap(payload: bytes, fields: Message) -> Message:
    try:
        return fields | {"payload": payload.decode()}
    except UnicodeError:
        return fields | {"payloadBase64": base64.b64encode(payload).decode()}


def _decode(message: Message) -> list[list[Any]]:
    """A message's readings, by column. A payload that is itself a uniform message is unwrapped."""
    payload = message["payload"] if "payload" in message else base64.b64decode(message["payloadBase64"])
    payload = payload.encode() if isinstance(payload, str) else payload
    payload = payload if isinstance(payload, bytes) else orjson.dumps(payload)
    if payload.lstrip()[:1] == b"{" and b'"receiverId"' in payload:
        inner = orjson.loads(payload)
        if inner.keys() & {"payload", "payloadBase64"}:
            return _decode({name: value for name, value in message.items() if name != "payload"} | inner)
    readings = list(decoders.find(message.get("decoder", "json"))(payload, message))
    if readings and "receivetime" not in readings[0]:
        readings = [{name.lower(): value for name, value in reading.items()} for reading in readings]
    building = message.get("building") or DEFAULT_BUILDING
    buildings = [reading.get("building") or building for reading in readings]
    return [buildings, *([reading.get(name) for reading in readings] for name in COLUMNS[1:])]


def blocks(messages: Iterable[Message | bytes]) -> Iterator[Block]:
    """Readings are numbered through the file. A message that cannot be decoded counts as one broken row."""
    messages, line = iter(messages), 1
    while True:
        columns: list[list[Any]] = [[] for _ in COLUMNS]
        broken, first = [], line
        for message in messages:
            try:
                found = _decode(orjson.loads(message) if isinstance(message, bytes) else message)
            except Exception as error:  # a decoder is anyone's code, and a message anyone's bytes
                detail = f"{type(error).__name__}: {error}"[:300].encode("utf-8", "replace").decode()
                raw = message if isinstance(message, bytes) else orjson.dumps(message)
                broken.append(Broken(line, Reason.UNDECODABLE, detail, raw.decode("utf-8", "replace").strip()))
                line += 1
                continue
            for column, values in zip(columns, found, strict=True):
                column += values
            line += len(found[0])
            if line - first >= BLOCK_ROWS:
                break
        if line == first:
            return
        lines = np.delete(np.arange(first, line), [row.line - first for row in broken])
        yield Block(list(map(typed_column, columns)), lines, broken)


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
