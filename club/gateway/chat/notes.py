"""Lines of text that stand in a conversation for what the model cannot read, such as a PDF or a hosted tool's call.

A line depends only on its item, so it is the same in every later turn, and the engine's cache stays valid.
"""

import base64
import binascii
import re
from typing import Any

import msgspec

from club.engines.base import Json

MAX_DETAIL_CHARS = 4000
_MAX_KIND_CHARS = 60
_MAX_DEPTH = 8
# Bookkeeping, which clients change from turn to turn; credentials of a hosted tool; and encoded data.
_UNREADABLE_KEY = re.compile(
    r"(.*_)?id|type|status|caller|cache_control|prompt_cache_breakpoint|authorization.*|headers"
    r"|signature|fingerprint|encrypted_.*|file_data"
)
_ENCODED = re.compile(r"data:[\w/+.-]+[;,]|[A-Za-z0-9+/=_-]{200}")
_TEXT_FILE = re.compile(r"data:(?:text/[\w+.-]+|application/(?:json|xml|yaml))(?:;[\w=-]+)*;base64,")


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def note_for(item: Json, ignored: list[str]) -> Json:
    """Keeps whatever is readable in it, since a search's query or a command's output still means something."""
    kind = report(item.get("type"), ignored)
    readable = _readable(item, 0)
    if not readable:
        return text_part(f"[{kind}: left out, because this model cannot read it]")
    details = msgspec.json.encode(readable).decode()
    cut = "..." if len(details) > MAX_DETAIL_CHARS else ""
    return text_part(f"[{kind}, without what this model cannot read: {details[:MAX_DETAIL_CHARS]}{cut}]")


def note_for_image(ignored: list[str]) -> Json:
    report("image", ignored)
    return text_part("[An image was left out, because this model cannot see it.]")


def file_as_text(kind: str, file: Json, ignored: list[str]) -> Json:
    """A file as both of OpenAI's APIs attach it. One that holds text is read whole."""
    data = file.get("file_data")
    if isinstance(data, str) and (start := _TEXT_FILE.match(data)):
        try:
            text = base64.b64decode(data[start.end() :]).decode("utf-8-sig")
        except (binascii.Error, ValueError):
            return note_for(file | {"type": kind}, ignored)
        return text_part(f"{file['filename']}:\n{text}" if file.get("filename") else text)
    return note_for(file | {"type": kind}, ignored)


def report(kind: object, ignored: list[str]) -> str:
    """Adds it to the names for the response header, and returns it as one word."""
    word = re.sub(r"[^\w.-]", "_", kind[:_MAX_KIND_CHARS], flags=re.ASCII) if isinstance(kind, str) and kind else "item"
    ignored.append(f"history.{word}")
    return word


def _readable(value: Any, depth: int) -> Any:
    """None if nothing is left."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        is_encoded = value.get("type") == "base64" or "format" in value
        kept = {
            key: _readable(inner, depth + 1)
            for key, inner in value.items()
            if not _UNREADABLE_KEY.fullmatch(key) and not (key == "data" and is_encoded)
        }
        return {key: inner for key, inner in sorted(kept.items()) if inner is not None} or None
    if isinstance(value, list):
        return [kept for inner in value if (kept := _readable(inner, depth + 1)) is not None] or None
    if isinstance(value, str) and (not value or _ENCODED.match(value)):
        return None
    return value
