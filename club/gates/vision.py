"""The model reads an image that is made for this run."""

import base64
import re
import secrets
import struct
import zlib

from club.engines.client import ServerError
from club.errors import shorten
from club.gates.context import GateContext
from club.gates.verdicts import Fail, Skip

COLOURS = {
    "red": (230, 0, 0),
    "green": (0, 170, 0),
    "blue": (0, 0, 230),
    "yellow": (255, 235, 0),
    "black": (0, 0, 0),
    "white": (255, 255, 255),
}
_SIDE = 336
_QUESTION = f"Which colour is the top half, and which the bottom half? Answer with two of: {', '.join(COLOURS)}."


def vision(context: GateContext) -> str:
    if context.spec.vision is False:
        raise Skip("image input is off (vision=off)")
    shown = secrets.SystemRandom().sample(list(COLOURS), 2)
    picture = {"url": "data:image/png;base64," + base64.b64encode(_png(*shown)).decode()}
    parts = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": _QUESTION}]
    fix = context.client.engine.no_vision_fix
    try:
        reply = context.generate(
            48, {"messages": [{"role": "user", "content": parts}], **context.client.thinking_fields(False)}
        )
    except ServerError as error:
        if error.status not in (400, 500):
            raise
        raise Fail(f"The image was refused. {error}", fix) from None
    if list(dict.fromkeys(re.findall(rf"\b({'|'.join(COLOURS)})\b", reply.content.lower()))) != shown:
        raise Fail(f"Shown {shown[0]} above {shown[1]}, the model said {shorten(reply.content)}.", fix)
    return f"an image of {shown[0]} above {shown[1]} was read"


def _png(top: str, bottom: str) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join((b"\0" + bytes(COLOURS[colour]) * _SIDE) * (_SIDE // 2) for colour in (top, bottom))
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)  # 8-bit RGB
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
