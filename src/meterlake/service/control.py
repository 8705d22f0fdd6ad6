"""Sends a command to a point over MQTT, and records it and its outcome."""

import logging
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson
import paho.mqtt.client as mqtt
import sqlalchemy as sa

from meterlake.config.settings import Control
from meterlake.core import clock
from meterlake.service.brokers import mqtt_client
from meterlake.service.database import COMMANDS, Grant, ServiceDatabase
from meterlake.storage.schema import Row

SENT, SUCCESS, FAIL, TIMEOUT = "start:sent", "finish:success", "finish:fail", "finish:timeout"
NO_SUCH_POINT, OFFLINE = "finish:notexist", "finish:offline"
CALLED_OFF = "finish:cancelled"
SCHEDULE = "(schedule)"
"""The client_id of a timed command, which no client can have. Its requested_at is the time that it is for."""
Command = Row

log = logging.getLogger("meterlake")


class Controller:
    def __init__(self, settings: Control, folder: Path, database: ServiceDatabase) -> None:
        self.settings, self.database = settings, database
        self._client = mqtt_client(settings, folder, "", (f"{settings.topic}-replies",), lasting=False)
        self._client.on_message = self._answered
        self._client.loop_start()

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _answered(self, _client: object, _data: object, message: mqtt.MQTTMessage) -> None:
        """The first answer counts. One that comes too late is recorded beside the timeout."""
        try:
            reply, now = orjson.loads(message.payload), clock.current()
            status = SUCCESS if reply["status"] in ("success", SUCCESS) else FAIL
            unanswered = COMMANDS.update().where(COMMANDS.c.id == str(reply["id"]), COMMANDS.c.answered_at.is_(None))
            outcome = sa.case((COMMANDS.c.expires_at < now, TIMEOUT), else_=status)
            detail = f"{reply['status']} {reply.get('detail', '')}".strip()[:1000]
            self.database.run(unanswered.values(status=outcome, detail=detail, answered_at=now))
        except (ValueError, KeyError, TypeError, sa.exc.DBAPIError) as error:
            log.warning("An answer to a command was not recorded: %r", error)

    def send(self, grant: Grant, point: dict[str, str], data: str, refusal: str | None) -> str:
        """Returns the command's id. It is recorded before it is sent, and also when it is not sent at all."""
        now, command_id, detail = clock.current(), uuid.uuid4().hex, None
        if not refusal and not self._client.is_connected():
            refusal, detail = FAIL, "The broker cannot be reached, so the command was not sent."
        record = {"id": command_id, **point, "data": data}
        times: Row = {"requested_at": now, "expires_at": now + self.settings.timeout, "answered_at": refusal and now}
        who = {"client_id": grant.client_id, "token_id": grant.token_id}
        self.database.run(COMMANDS.insert().values(**record, **times, **who, status=refusal or SENT, detail=detail))
        if not refusal:
            self._publish(self.settings.topic, record | {"expires": times["expires_at"] // 1000})
        return command_id

    def _publish(self, root: str, message: Row) -> None:
        topic = "/".join([root, *(quote(message[part], safe="") for part in ("building", "meter", "funcid"))])
        self._client.publish(topic, orjson.dumps(message), qos=2)

    def send_timed(self, command_id: str, point: dict[str, str], data: str, at: int, refusal: str | None) -> None:
        """It has a topic of its own, since a device that knows no timed commands would carry it out at once."""
        record, status = {"id": command_id, **point, "data": data}, refusal or SENT
        times = {"requested_at": at, "expires_at": at + self.settings.timeout}
        try:
            self.database.run(COMMANDS.insert().values(**record, **times, client_id=SCHEDULE, status=status))
        except sa.exc.IntegrityError:  # An earlier round has recorded it, or another server has.
            unanswered = COMMANDS.update().where(COMMANDS.c.id == command_id, COMMANDS.c.answered_at.is_(None))
            if not self.database.run(unanswered.values(status=status).returning(COMMANDS.c.id)):
                return
        if not refusal:
            self._publish(
                f"{self.settings.topic}-timed", record | {"at": at // 1000, "expires": times["expires_at"] // 1000}
            )

    def call_off(self, command: Command) -> None:
        message = {name: command[name] for name in ("id", "building", "meter", "funcid")}
        self._publish(f"{self.settings.topic}-timed", message | {"cancel": True})
        self.database.run(COMMANDS.update().where(COMMANDS.c.id == command["id"]).values(status=CALLED_OFF))


def timed_and_open(database: ServiceDatabase, now: int) -> list[Command]:
    """The timed commands that have been sent, and whose time is still to come."""
    conditions = COMMANDS.c.client_id == SCHEDULE, COMMANDS.c.status == SENT, COMMANDS.c.requested_at > now
    return database.run(COMMANDS.select().where(*conditions))


def commands(database: ServiceDatabase, *conditions: Any, limit: int = 1, offset: int = 0) -> list[Command]:
    """The newest first."""
    found = database.run(
        COMMANDS.select().where(*conditions).order_by(COMMANDS.c.number.desc()).limit(limit).offset(offset)
    )
    now = clock.current()
    return [one | {"status": TIMEOUT} if one["status"] == SENT and one["expires_at"] < now else one for one in found]
