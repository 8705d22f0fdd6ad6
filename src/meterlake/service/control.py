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
Command = Row

log = logging.getLogger("meterlake")


class Controller:
    def __init__(self, settings: Control, folder: Path, database: ServiceDatabase) -> None:
        self.settings, self.database = settings, database
        self._client = mqtt_client(settings, folder, "", (f"{settings.topic}-replies",), lasting=False)
        self._client.on_message = self._answered
        self._client.loop_start()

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
        times = {"requested_at": now, "expires_at": now + self.settings.timeout, "answered_at": refusal and now}
        who = {"client_id": grant.client_id, "token_id": grant.token_id}
        self.database.run(COMMANDS.insert().values(**record, **times, **who, status=refusal or SENT, detail=detail))
        if not refusal:
            topic = "/".join([self.settings.topic, *(quote(part, safe="") for part in point.values())])
            self._client.publish(
                topic, orjson.dumps(record | {"expires": (now + self.settings.timeout) // 1000}), qos=2
            )
        return command_id


def commands(database: ServiceDatabase, *conditions: Any, limit: int = 1, offset: int = 0) -> list[Command]:
    """The newest first."""
    found = database.run(
        COMMANDS.select().where(*conditions).order_by(COMMANDS.c.number.desc()).limit(limit).offset(offset)
    )
    now = clock.current()
    return [one | {"status": TIMEOUT} if one["status"] == SENT and one["expires_at"] < now else one for one in found]
