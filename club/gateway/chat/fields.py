"""Reads a request's JSON, and names what is wrong with it."""

import codecs
import json
from typing import Any, NoReturn, TypeVar

import msgspec

from club.engines.base import Json
from club.gateway.refusal import Refusal

T = TypeVar("T")
MAX_BRACKETS = 300_000  # more than any context holds; parsing millions would stall every other client
MAX_ITEMS = 20_000
_TYPE_NAMES = {str: "a string", dict: "an object", list: "a list", int: "a whole number", bool: "true or false"}


def looks_like_object(raw: bytes) -> bool:
    """Other bodies, such as uploads, are passed on unread."""
    return raw[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def read_object(raw: bytes) -> Json:
    if len(raw) > MAX_BRACKETS and raw.count(b"{") + raw.count(b"[") > MAX_BRACKETS:
        raise Refusal(413, "body_too_large", f"The body is over the limit of {MAX_BRACKETS:,} objects and lists.")
    try:
        body = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise Refusal(400, "bad_request", f"The body is not valid JSON: {_fault_in(raw)}.") from None
    if not isinstance(body, dict):
        raise Refusal(400, "bad_request", "The body is not a JSON object.")
    return body


def _fault_in(raw: bytes) -> str:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"JSON has no {constant}")

    try:
        json.dumps(json.loads(raw.decode("utf-8-sig"), parse_constant=refuse), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return "a string holds a lone surrogate, which is half of a character such as an emoji"
    except UnicodeDecodeError:
        return "it is not UTF-8"
    except RecursionError:
        return "it is nested too deeply"
    except ValueError as error:
        return str(error)
    return "a number is out of range"


def optional(holder: Json, key: str, kind: type[T]) -> T | None:
    value = holder.get(key)
    if value is not None and type(value) is not kind:
        raise Refusal(400, "bad_request", f"`{key}` must be {_TYPE_NAMES[kind]}.", key)
    return value


def required(holder: Json, key: str, kind: type[T]) -> T:
    value = optional(holder, key, kind)
    if value is None:
        raise Refusal(400, "bad_request", f"`{key}` is missing.", key)
    return value


def objects(holder: Json, key: str) -> list[Json]:
    """Empty if the key is missing."""
    found: list[Any] = optional(holder, key, list) or []
    if len(found) > MAX_ITEMS or not all(isinstance(item, dict) for item in found):
        raise Refusal(400, "bad_request", f"`{key}` must be a list of at most {MAX_ITEMS:,} objects.", key)
    return found


def take_object(holder: Json, key: str) -> Json:
    """Removes the object at `key`, and returns a copy of it."""
    found = dict(optional(holder, key, dict) or {})
    holder.pop(key, None)
    return found
