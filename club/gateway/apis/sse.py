"""Server-sent events."""

import re
from contextlib import suppress

import msgspec

from club.engines.base import Json

CONTENT_TYPE = "text/event-stream"
_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


def event(data: Json) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode(data)


def named_event(data: Json) -> bytes:
    return b"event: %s\n%s" % (data["type"].encode(), event(data))


def comment(text: str) -> bytes:
    return f": {text}\n\n".encode()


def split(received: bytes) -> list[bytes]:
    """The whole events, and last what there is of the next."""
    return _END.split(received)


def data_of(whole_event: bytes) -> Json:
    """Empty unless the event holds a JSON object."""
    data = b"\n".join(line[5:] for line in whole_event.splitlines() if line.startswith(b"data:"))
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(data, type=dict)
    return {}
