"""Gives the thinking both of its names: vLLM's `reasoning`, and llama.cpp's `reasoning_content`."""

from contextlib import suppress

import msgspec

from club.engines.replies import reasoning_in


def mirrored(raw: bytes) -> bytes:
    """A reply, or one chunk of a stream. Anything unexpected stays as it is."""
    if b'"reasoning' in raw:
        with suppress(msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError):
            body = msgspec.json.decode(raw)
            for choice in body["choices"]:
                message = choice.get("delta") or choice.get("message") or {}
                if thinking := reasoning_in(message):
                    message["reasoning"] = message["reasoning_content"] = thinking
            return msgspec.json.encode(body)
    return raw


class MirroredEvents:
    """For a stream that arrives in pieces of any size. Only half a line is ever held back."""

    def __init__(self) -> None:
        self.rest = b""

    def feed(self, piece: bytes) -> bytes:
        *lines, self.rest = (self.rest + piece).split(b"\n")
        return b"".join(
            (b"data: " + mirrored(line[6:]) if line.startswith(b"data: ") else line) + b"\n" for line in lines
        )
