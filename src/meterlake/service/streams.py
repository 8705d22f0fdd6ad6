"""What all streams share: a thread that follows one, and waits while the spool is full."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from meterlake.config.settings import Stream
from meterlake.core.json import Json
from meterlake.formats.avro import Envelope
from meterlake.formats.messages import ENCODING
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Broken
from meterlake.ingest.arrivals.segments import SpoolFullError
from meterlake.ingest.conversion.reports import ConvertedMessages

BATCH = 5000
"""The most messages that are spooled together."""
QUIET_SECONDS = 10
"""A stream logs a warning of one kind at most once in this time."""

log = logging.getLogger("meterlake")


class Channel(IntEnum):
    """The values of `channel_type` in `original_messages`."""

    HTTP = 1
    MQTT = 2
    KAFKA = 3
    TCP = 4
    UDP = 5


class Spooled(NamedTuple):
    """What is known of messages once they are on disk."""

    blocks: list[ConvertedMessages]

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @property
    def bad(self) -> list[Broken]:
        return [row for block in self.blocks for row in block.bad]

    @property
    def faults(self) -> list[Broken]:
        """The bad rows, but for the empty reports."""
        return [row for row in self.bad if row.reason != Reason.NO_VALUE]


Payloads = list[tuple[bytes, dict[str, Json]]]
"""Each with its receiver fields."""
Deliver = Callable[[Payloads], Spooled]


class Listener(threading.Thread, ABC):
    """Follows one stream until `stopping` is set."""

    def __init__(self, name: str, stream: Stream, folder: Path, deliver: Deliver) -> None:
        super().__init__(name=name, daemon=True)
        self.stream, self.folder, self.deliver = stream, folder, deliver
        self.stopping = threading.Event()
        self.refused_topics: list[str] = []
        self._envelope = Envelope(name, stream, folder) if stream.avro_schema else None
        self._quiet_until: dict[str, float] = {}
        stream.password(stream.url)

    @abstractmethod
    def _follow(self) -> None:
        """Returns when `stopping` is set."""

    def _warn(self, kind: str, words: str) -> None:
        if time.monotonic() >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = time.monotonic() + QUIET_SECONDS
            log.warning("The stream %s %s.", self.name, words)

    def _spooled(self, channel: Channel, messages: Payloads) -> Spooled | None:
        """Waits while the spool is full, so that the sender holds the rest back. None if the server stops first."""
        shared = {"receiverId": self.name, "channelType": channel.value, "decoder": self.stream.decoder}
        shared["building"] = self.stream.building
        if self.stream.encoding:
            shared[ENCODING] = self.stream.encoding
        if self._envelope:
            messages = [self._envelope.opened(*message) for message in messages]
        while True:
            try:
                spooled = self.deliver([(data, shared | fields) for data, fields in messages])
            except SpoolFullError as error:
                log.warning("%s. The stream %s waits.", error, self.name)
                if self.stopping.wait(2):
                    return None
            else:
                if faults := spooled.faults:
                    self._warn("quarantine", f"quarantines {len(faults):,} rows, such as one with {faults[0].detail!r}")
                return spooled

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._follow()
            except Exception as error:
                log.warning("The stream %s failed, and starts again: %s", self.name, error)
                self.stopping.wait(5)
