"""Takes messages over TCP, one a line, and over UDP, one a datagram.

One thread serves all senders, and spools what they have sent together. While it does, it reads nothing, so a TCP sender
is held back by its own connection.
"""

import ipaddress
import logging
import selectors
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import orjson

from meterlake.config.settings import Stream
from meterlake.core.errors import SettingsError
from meterlake.formats import decoders
from meterlake.formats.messages import CONNECTION, ENCODING, FAULT
from meterlake.frames.keys import SEPARATOR
from meterlake.service import metrics
from meterlake.service.streams import BATCH, Channel, Deliver, Listener, Payloads, Spooled

READ_BYTES = 256 * 1024
DATAGRAM_BYTES = 65_535
UDP_BUFFER_BYTES = 32 * 1024**2
"""Datagrams wait here while others are spooled. The system may grant less."""
GATHER_SECONDS = 0.02
"""How long a message waits for others, since a thousand cost little more to spool than one."""
KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
"""A sender that has vanished without closing its connection is given up after two minutes."""
LAST_SECONDS = 5
"""How long a server that is stopping goes on taking what has already reached it."""
_OURS = {"decoder": "json", ENCODING: "utf-8"}
"""The receiver fields of a message that the collector makes itself."""

log = logging.getLogger("meterlake")


@dataclass
class _Connection:
    socket: socket.socket
    peer: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    rest: bytes = b""
    """The line that has begun."""
    is_skipping: bool = False
    """Whether that line is too long, and has been quarantined."""
    lines: int = 0
    answered: int = 0


class Collector(Listener):
    def __init__(self, name: str, stream: Stream, folder: Path, deliver: Deliver, clock: Callable[[], int]) -> None:
        super().__init__(name, stream, folder, deliver)
        url, self._clock = urlsplit(stream.url), clock
        self._channel = Channel.TCP if url.scheme == "tcp" else Channel.UDP
        self._allowed = [ipaddress.ip_network(one) for one in stream.allow]
        self._socket = self._bound(url.hostname or "", url.port or 0)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._open: dict[str, _Connection] = {}
        self._heard_on: dict[str, str] = {}
        """For each point, the connection that last had a message about it."""
        self._waiting: Payloads = []
        self._waiting_bytes = 0
        self._closed: set[str] = set()
        self._spent = 0.0
        """The time by which the messages so far would be within the rate."""

    def _bound(self, host: str, port: int) -> socket.socket:
        place = f"[streams.{self.name}]"
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            if not self._allowed and not ipaddress.ip_address(address[0]).is_loopback:
                cause = f"{self.stream.url} can be reached from other machines, and its messages carry no token"
                raise SettingsError(cause, place, 'List the senders, as in allow = ["10.1.2.0/24"].')
            if self._channel == Channel.TCP:
                bound = socket.create_server(address[:2], family=family, backlog=1024)
            else:
                bound = socket.socket(family, socket.SOCK_DGRAM)
                with suppress(OSError):
                    bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
                bound.bind(address)
        except OSError as error:
            cause = f"It cannot listen on {self.stream.url}: {error.strerror}"
            raise SettingsError(cause, place, "Choose another address or port.") from error
        bound.setblocking(False)
        return bound

    def _refuse(self, kind: str, words: str) -> str:
        metrics.REFUSALS.labels(self.name, kind).inc()
        self._warn(kind, f"refuses {words}")
        return f"refused: {words}\n"

    def _objection(self, host: str) -> str:
        if self._allowed and not any(ipaddress.ip_address(host) in network for network in self._allowed):
            return self._refuse("address", f"{host}, which is not in its setting allow")
        return ""

    def _accept(self) -> None:
        accepted, (host, port, *_) = self._socket.accept()
        accepted.setblocking(False)
        objection = self._objection(host)
        if not objection and len(self._open) >= self.stream.connections:
            objection = self._refuse("connections", f"{host}, since it has its {len(self._open)} connections already")
        if objection:
            with accepted, suppress(OSError):
                accepted.send(objection.encode())
            return
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in KEEP_ALIVE.keys() & vars(socket):
            accepted.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE[name])
        connection = _Connection(accepted, f"{host}:{port}")
        self._open[connection.id] = connection
        self._selector.register(accepted, selectors.EVENT_READ, connection)

    def _hold(self, messages: list[bytes], fields: dict[str, str]) -> None:
        self._waiting += ((message, fields) for message in messages)
        self._waiting_bytes += sum(map(len, messages))

    def _hold_too_long(self, message: bytes, fields: dict[str, str]) -> None:
        most = self.stream.line_bytes
        self._refuse("length", f"a message of over {most:,} bytes from {fields['receiverFile']}")
        self._hold([message[:most]], fields | {FAULT: f"it is longer than line_bytes, {most:,}; this is its start"})

    def _read_datagrams(self) -> None:
        for _ in range(BATCH):
            message, (host, port, *_) = self._socket.recvfrom(DATAGRAM_BYTES)
            fields = {"receiverFile": f"{host}:{port}"}
            if self._objection(host) or not message.strip():
                continue
            if len(message) > self.stream.line_bytes:
                self._hold_too_long(message, fields)
            else:
                self._hold([message], fields)

    def _read_lines(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(READ_BYTES)
        except (ConnectionError, TimeoutError):
            data = b""
        if not data:
            self._end(connection)
            return
        fields, most = {"receiverFile": connection.peer, CONNECTION: connection.id}, self.stream.line_bytes
        *lines, connection.rest = (connection.rest + data).split(b"\n")
        connection.lines += len(lines)
        if connection.is_skipping and lines:
            lines, connection.is_skipping = lines[1:], False
        for line in (line for line in lines if len(line) > most):
            self._hold_too_long(line, fields)
        self._hold([line.removesuffix(b"\r") for line in lines if len(line) <= most and line.strip()], fields)
        if len(connection.rest) > most and not connection.is_skipping:
            self._hold_too_long(connection.rest, fields)
            connection.is_skipping = True
        if connection.is_skipping:
            connection.rest = b""

    def _end(self, connection: _Connection) -> None:
        """A line without its end may have lost the last digits of its value."""
        self._selector.unregister(connection.socket)
        if connection.rest.strip():
            fault = "the connection closed before the line's end; end each message with a line break"
            self._hold([connection.rest], {"receiverFile": connection.peer, FAULT: fault})
        self._closed.add(connection.id)

    def _gather(self, patience: float) -> bool:
        """Read until a batch is full or old enough. Returns whether anything came."""
        until, has_come = time.monotonic() + patience, False
        while len(self._waiting) < BATCH and self._waiting_bytes < 32 * READ_BYTES and time.monotonic() < until:
            for key, _ in self._selector.select(until - time.monotonic()):
                with suppress(BlockingIOError, ConnectionAbortedError):
                    if key.data:
                        self._read_lines(key.data)
                    else:
                        self._accept() if self._channel == Channel.TCP else self._read_datagrams()
                until, has_come = min(until, time.monotonic() + GATHER_SECONDS), True
        return has_come

    def _note_senders(self, spooled: Spooled) -> None:
        for block in spooled.blocks if self._channel == Channel.TCP else ():
            messages = np.searchsorted([one.line for one in block.receipts], block.reports["line"], "right") - 1
            senders = (block.receipts[message].connection or "" for message in messages.tolist())
            self._heard_on.update(zip(block.reports.joined_keys().to_pylist(), senders, strict=True))

    def _put_offline(self, closed: set[str]) -> None:
        """With an empty report for each point, which outlasts a restart. One that has moved to another stays online."""
        gone = [key for key, sender in self._heard_on.items() if sender in closed]
        now = self._clock() // 1000
        reports = [dict(zip(decoders.FIELDS, [*key.split(SEPARATOR), now, None], strict=True)) for key in gone]
        if reports and self._spooled(self._channel, [(orjson.dumps(reports), _OURS)]):
            for key in gone:
                del self._heard_on[key]

    def _answer(self) -> None:
        for connection in self._open.values() if self.stream.acknowledge else ():
            if connection.answered < connection.lines:
                with suppress(OSError):  # A sender that reads no answers gets the count with the next that fits.
                    connection.socket.send(b"%d\n" % connection.lines)
                    connection.answered = connection.lines

    def _spool(self) -> None:
        if self._waiting:
            if not (spooled := self._spooled(self._channel, self._waiting)):
                log.error("The stream %s stops with %s messages not spooled.", self.name, len(self._waiting))
                self._waiting = []
                return
            rate = max(self.stream.messages_per_second, 1)
            self._spent = max(self._spent, time.monotonic() - 1) + len(self._waiting) / rate
            self._waiting, self._waiting_bytes = [], 0
            self._note_senders(spooled)
        self._answer()
        if self._closed:
            self._put_offline(self._closed)
            while self._closed:
                self._open.pop(self._closed.pop()).socket.close()

    def _follow(self) -> None:
        while not self.stopping.is_set():
            self._gather(0.2)
            self._spool()
            if (early := self._spent - time.monotonic()) > 0:
                self._refuse("rate", f"to read faster than its {self.stream.messages_per_second:,} messages a second")
                self.stopping.wait(early)
        until = time.monotonic() + LAST_SECONDS
        while self._gather(GATHER_SECONDS) and time.monotonic() < until:
            self._spool()
        for name in self._open.keys() - self._closed:
            self._end(self._open[name])
        self._spool()
        self._selector.close()
        self._socket.close()
