"""Opens a uniform message that comes in Avro, and chooses its decoder by its type."""

import base64
import datetime as dt
import io
import json
from pathlib import Path

from meterlake.config.settings import Stream
from meterlake.core.errors import SettingsError
from meterlake.core.json import Json
from meterlake.formats.messages import FAULT

CONFLUENT_HEADER = 5
"""A zero byte and the schema's number in a registry."""
_OURS = {"payload", "payloadBase64", "decoder"}


def _plain(value: object) -> Json:
    """For the types that JSON lacks. An instant becomes milliseconds, as in a uniform message."""
    if isinstance(value, dt.datetime) and value.tzinfo:
        return round(value.timestamp() * 1000)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _holds_bytes(kind: Json) -> bool:
    return "bytes" in (kind if isinstance(kind, list) else [kind])


class Envelope:
    def __init__(self, name: str, stream: Stream, folder: Path) -> None:
        import fastavro
        from fastavro.schema import SchemaParseException, UnknownType

        self._name, self._stream, self._read = name, stream, fastavro.schemaless_reader
        place = f"[streams.{name}], {stream.avro_schema}"
        try:
            written = json.loads((folder / stream.avro_schema).read_bytes())
            self._schema = fastavro.parse_schema(written)
            fields = {field["name"]: field["type"] for field in written["fields"]}
        except (OSError, ValueError, KeyError, TypeError, SchemaParseException, UnknownType) as error:
            remedy = "Give the record's schema as JSON, in an .avsc file."
            raise SettingsError(f"The Avro schema cannot be read: {error}", place, remedy) from error
        of_bytes = [field for field, kind in fields.items() if _holds_bytes(kind)]
        self._payload = stream.payload_field or (of_bytes[0] if len(of_bytes) == 1 else "")
        remedy = f"The record has {', '.join(fields)}."
        if self._payload not in fields:
            raise SettingsError("payload_field must name the field that holds the readings", place, remedy)
        if (stream.decoders or stream.type_field) and stream.type_field not in fields:
            raise SettingsError("type_field must name the field that holds the message's type", place, remedy)

    def opened(self, data: bytes, fields: dict[str, Json]) -> tuple[bytes, dict[str, Json]]:
        """The same message in JSON, which can be read again without the schema. Any other stays as it is."""
        try:
            return json.dumps(self._uniform(data), default=_plain).encode(), fields
        except Exception as error:  # A message is anyone's bytes, and fastavro has no one error for those.
            return data, fields | {FAULT: f"it is not a record of {self._stream.avro_schema}: {error!r}"}

    def _uniform(self, data: bytes) -> dict[str, Json]:
        stream, source = self._stream, io.BytesIO(data)
        source.seek(CONFLUENT_HEADER * (stream.avro_framing == "confluent"))
        record = self._read(source, self._schema, None)
        assert isinstance(record, dict)
        if rest := source.read():
            raise ValueError(f"{len(rest)} bytes follow the record")
        payload = record.pop(self._payload) or b""
        kind = str(record[stream.type_field]) if stream.type_field else stream.decoder
        others = {name: value for name, value in record.items() if name not in _OURS}
        body = {"payload": payload} if isinstance(payload, str) else {"payloadBase64": payload}
        return {"receiverId": self._name} | others | body | {"decoder": stream.decoders.get(kind, kind)}
