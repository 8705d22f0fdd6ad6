"""Connections to MQTT and Kafka. A message is acknowledged, or its offset committed, only once it is in the spool."""

import logging
import queue
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import paho.mqtt.client as mqtt

from meterlake.config.settings import Broker, Stream
from meterlake.core.clock import SECOND
from meterlake.core.json import Json
from meterlake.formats.messages import RETAINED
from meterlake.service.streams import BATCH, Channel, Deliver, Listener

_SHARED_PREFIX = re.compile(r"^\$(share/[^/]+|queue|exclusive)/")
"""What marks a subscription as shared, or not, among clients. The messages' topics come without it."""

log = logging.getLogger("meterlake")


@lru_cache(maxsize=1 << 16)
def is_subscribed(topic: str, filters: tuple[str, ...]) -> bool:
    """
    >>> is_subscribed("meters/1", ("$share/lake/meters/#",)), is_subscribed("old/1", ("meters/#",))
    (True, False)
    """
    return any(mqtt.topic_matches_sub(_SHARED_PREFIX.sub("", one), topic) for one in filters)


def mqtt_client(
    broker: Broker,
    folder: Path,
    client_id: str,
    topics: tuple[str, ...],
    lasting: bool,
    on_subscribed: Callable[[list[str]], None] = lambda _: None,
) -> mqtt.Client:
    """It connects, and reconnects, once its loop is started. The broker keeps a `lasting` one's messages meanwhile.

    `on_subscribed` is given the topics that the broker refused, each time that it answers.
    """
    url = urlsplit(broker.url)
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=not lasting, manual_ack=lasting)
    if broker.user:
        client.username_pw_set(broker.user, broker.password(broker.url))
    if url.scheme == "mqtts":
        client.tls_set(str(folder / broker.ca_file) if broker.ca_file else None)

    def connected(_client: object, _data: object, _flags: object, reason: Any, _properties: object) -> None:
        if reason.is_failure:
            log.warning("%s refuses the connection: %s. Check user and password_env.", broker.url, reason)
        else:
            client.subscribe([(topic, 1) for topic in topics])

    def subscribed(_client: object, _data: object, _id: int, reasons: list[Any], _properties: object) -> None:
        answers = dict(zip(topics, reasons, strict=False))
        for topic, reason in answers.items():
            if reason.is_failure:
                log.warning(
                    "%s refuses the subscription to %s, so nothing arrives from it. Grant it, then restart serve.",
                    broker.url,
                    topic,
                )
            elif reason.value == 0:
                log.warning("%s grants %s only at QoS 0, so messages can be lost. Allow QoS 1.", broker.url, topic)
        on_subscribed([topic for topic, reason in answers.items() if reason.is_failure])

    client.on_connect = connected
    client.on_subscribe = subscribed
    client.on_connect_fail = lambda *_: log.warning("%s cannot be reached; trying again.", broker.url)
    client.reconnect_delay_set(1, 15)
    client.connect_async(url.hostname or "", url.port or (8883 if url.scheme == "mqtts" else 1883))
    return client


def _mqtt_fields(message: mqtt.MQTTMessage) -> dict[str, Json]:
    return {"topic": message.topic, "receiverFile": ""} | ({RETAINED: True} if message.retain else {})


class Subscriber(Listener):
    def __init__(self, name: str, stream: Stream, folder: Path, deliver: Deliver, port: int) -> None:
        super().__init__(name, stream, folder, deliver)
        self.port = port
        self._told_of_removed_topic = False

    def _note_refused(self, topics: list[str]) -> None:
        self.refused_topics = topics

    def _is_wanted(self, topic: str) -> bool:
        """The broker's session keeps a subscription after its topic has been removed from the settings."""
        wanted = is_subscribed(topic, self.stream.topics)
        if not wanted and not self._told_of_removed_topic:
            self._told_of_removed_topic = True
            log.warning("The stream %s drops messages on %s and any other topic not in its topics.", self.name, topic)
        return wanted

    def _follow(self) -> None:
        self._mqtt() if self.stream.url.startswith("mqtt") else self._kafka()

    def _mqtt(self) -> None:
        client_id = self.stream.client_id or f"meterlake-{self.name}-{socket.gethostname()}-{self.port}"
        client = mqtt_client(
            self.stream, self.folder, client_id, self.stream.topics, lasting=True, on_subscribed=self._note_refused
        )
        arrived: queue.Queue[mqtt.MQTTMessage] = queue.Queue(4 * BATCH)

        def hold(_client: object, _data: object, message: mqtt.MQTTMessage) -> None:
            while not self.stopping.is_set() and not ended:
                with suppress(queue.Full):
                    return arrived.put(message, timeout=0.5)

        client.on_message, ended = hold, False
        client.loop_start()
        try:
            while not self.stopping.is_set():
                batch = []
                with suppress(queue.Empty):
                    batch.append(arrived.get(timeout=0.2))
                    while len(batch) < BATCH:
                        batch.append(arrived.get_nowait())
                wanted = [(bytes(one.payload), _mqtt_fields(one)) for one in batch if self._is_wanted(one.topic)]
                if not wanted or self._spooled(Channel.MQTT, wanted):
                    for message in batch:
                        client.ack(message.mid, message.qos)
        finally:
            ended = True
            client.disconnect()
            client.loop_stop()

    def _kafka(self) -> None:
        from confluent_kafka import Consumer

        stream, (scheme, _, servers) = self.stream, self.stream.url.partition("://")
        secure = "SSL" if scheme == "kafkas" else "PLAINTEXT"
        options = {
            "bootstrap.servers": servers,
            "group.id": stream.client_id or f"meterlake-{self.name}",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "session.timeout.ms": stream.timeout // (SECOND // 1000),
            "security.protocol": f"SASL_{secure}" if stream.user else secure,
        }
        if stream.user:
            options |= {"sasl.mechanism": stream.sasl_mechanism, "sasl.username": stream.user}
            options["sasl.password"] = stream.password(stream.url)
        if stream.ca_file:
            options["ssl.ca.location"] = str(self.folder / stream.ca_file)
        consumer = Consumer(options)
        try:
            consumer.subscribe(list(stream.topics))
            while not self.stopping.is_set():
                batch = []
                for one in consumer.consume(BATCH, 0.2):
                    if one.error():
                        log.warning("The stream %s: %s", self.name, one.error())
                    else:
                        fields = {"topic": str(one.topic()), "receiverFile": f"{one.partition()}:{one.offset()}"}
                        batch.append((one.value() or b"", fields))
                if batch and self._spooled(Channel.KAFKA, batch):
                    consumer.commit(asynchronous=False)
        finally:
            consumer.close()
