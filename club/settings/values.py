"""Readers that turn what a user typed into a setting's value. Each raises ValueError with what it expects."""

import ipaddress
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from club.errors import suggest

Raw = str | list[Any] | dict[str, Any]
Reader = Callable[[Raw], Any]

MAX_VALUE_CHARS = 8192
AUTO_CONTEXT = 0
LEAST_CONTEXT = 128  # some embedders take no more
MAX_CONTEXT = 16_777_216
BUDGET_MESSAGE = "\n\nMy time to think is up, so I will answer now.\n"
_KEY_VARIABLE = re.compile(r"(_KEY|_TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_GPU_UUID = re.compile(r"GPU-[0-9a-f]{8}[0-9a-f-]{0,28}", re.IGNORECASE)


@dataclass(frozen=True)
class Secret:
    value: str = field(repr=False)

    def __str__(self) -> str:
        return "(set, hidden)"


def text(raw: Raw) -> str:
    if not isinstance(raw, str):
        raise ValueError("Give a single value, in quotes if it starts with [ or {.")
    if len(raw) > MAX_VALUE_CHARS:
        raise ValueError(f"Keep it within {MAX_VALUE_CHARS:,} characters.")
    if re.search("[\0\ud800-\udfff]", raw):
        raise ValueError("Give valid UTF-8 text.")
    return raw


def word(raw: Raw) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text(raw).strip(), re.ASCII):
        raise ValueError("Give one word of letters, digits, dots, hyphens or underscores.")
    return text(raw).strip().lower()


def file_name(raw: Raw) -> str:
    if not text(raw).strip():
        raise ValueError("Give a path.")
    if re.match(r"[A-Za-z]:[\\/\x07-\r]", text(raw).strip()):
        raise ValueError(r"Give a Linux path: under WSL2, D:\models is /mnt/d/models.")
    return text(raw).strip()


def path(raw: Raw) -> Path:
    return Path(file_name(raw))


def image(raw: Raw) -> str:
    if not re.fullmatch(r"[a-z0-9][\w./-]*(:[\w./-]+){0,2}(@sha256:[0-9a-f]{64})?", text(raw).strip(), re.ASCII):
        raise ValueError("Give an image name such as vllm/vllm-openai:v0.35.0.")
    return text(raw).strip()


def whole(low: int, high: int) -> Reader:
    def read(raw: Raw) -> int:
        digits = text(raw).strip().replace("_", "")
        if not (re.fullmatch(r"-?[0-9]{1,12}", digits) and low <= int(digits) <= high):
            raise ValueError(f"Give a whole number from {low} to {high}, in digits only.")
        return int(digits)

    return read


def context(raw: Raw) -> int:
    typed = text(raw).strip().lower()
    if typed == "auto":
        return AUTO_CONTEXT
    unit = 1024 if typed.endswith("k") else 1
    try:
        return unit * int(whole(max(1, LEAST_CONTEXT // unit), MAX_CONTEXT // unit)(typed.removesuffix("k")))
    except ValueError:
        raise ValueError(
            f"Give auto, or a whole number from {LEAST_CONTEXT} to {MAX_CONTEXT}, as in 32768 or 32k."
        ) from None


def offload(raw: Raw) -> int | str | None:
    typed = text(raw).strip().lower()
    try:
        return typed if typed == "auto" else optional(whole(1, 4096), "0")(typed)
    except ValueError:
        raise ValueError("Give none, auto, or how many layers stay in RAM.") from None


def number(low: float, high: float) -> Reader:
    def read(raw: Raw) -> float:
        digits = text(raw).strip()
        if not (re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", digits) and low <= float(digits) <= high):
            raise ValueError(f"Give a number from {low:g} to {high:g}, with a point for decimals.")
        return float(digits)

    return read


def on_off(raw: Raw) -> bool:
    answer = text(raw).strip().lower()
    if answer not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise ValueError("Give on or off.")
    return answer in ("on", "true", "yes", "1")


def one_of(*choices: str) -> Reader:
    def read(raw: Raw) -> str:
        if text(raw).strip().lower() not in choices:
            raise ValueError(suggest(text(raw), choices))
        return text(raw).strip().lower()

    return read


def optional(reader: Reader, *unset: str) -> Reader:
    """An empty value, `none` or one of `unset` clears the setting."""
    return lambda raw: None if isinstance(raw, str) and raw.strip().lower() in ("", "none", *unset) else reader(raw)


def address(raw: Raw) -> str:
    given = text(raw).strip()
    try:
        return "127.0.0.1" if given.lower() == "localhost" else str(ipaddress.ip_address(given.strip("[]")))
    except ValueError:
        raise ValueError("Give an IP address: 127.0.0.1 for this machine only, 0.0.0.0 for the network.") from None


def names(raw: Raw) -> tuple[str, ...]:
    found = [text(name).strip() for name in raw] if isinstance(raw, list) else text(raw).replace(",", " ").split()
    if not found or any(not name or name.startswith("-") or "," in name for name in found):
        raise ValueError("Give one or more names, separated by commas.")
    return tuple(dict.fromkeys(found))


def cards(raw: Raw) -> tuple[str, ...]:
    """("auto",), ("none",), or indices and UUIDs."""
    hint = "Give auto, none, or card indices or UUIDs as `nvidia-smi -L` lists them, separated by commas."
    try:
        found = names(raw)
    except ValueError:
        raise ValueError(hint) from None
    if len(found) == 1 and found[0].lower() in ("auto", "all", "none"):
        return ("none",) if found[0].lower() == "none" else ("auto",)
    if any(name.upper().startswith("MIG-") for name in found):
        raise ValueError("MIG partitions are not supported: give a whole card's index or UUID.")
    if not all(re.fullmatch("[0-9]{1,3}", name) or _GPU_UUID.fullmatch(name) for name in found):
        raise ValueError(hint)
    return tuple(dict.fromkeys(str(int(name)) if name.isdigit() else "GPU-" + name[4:].lower() for name in found))


def arguments(raw: Raw) -> tuple[str, ...]:
    if isinstance(raw, list):
        return tuple(text(argument) for argument in raw)
    line = text(raw)
    try:
        return tuple(shlex.split(line))
    except ValueError:
        raise ValueError("Close every quote: the value is split as a shell would split it.") from None


def think_tags(raw: Raw) -> tuple[str, ...]:
    found = arguments(raw)
    if not 2 <= len(found) <= 4 or not all(tag.strip() and len(tag) <= 200 for tag in found):
        raise ValueError(
            'Give the opening and the closing tag, as in "<think> </think>", and then any that surround the answer.'
        )
    return found


def mounts(raw: Raw) -> tuple[str, ...]:
    found = tuple(pair.removesuffix(":ro") for pair in arguments(raw))
    if not all(re.fullmatch(r"[/~][^:]*:/[^:]+", pair) for pair in found):
        raise ValueError("Give HOST:CONTAINER pairs of absolute paths, separated by spaces.")
    return found


def shares(raw: Raw) -> tuple[str, ...]:
    found = [text(share) for share in raw] if isinstance(raw, list) else text(raw).replace(",", " ").split()
    if not found or not all(re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", share) for share in found):
        raise ValueError("Give a number for each card, separated by commas.")
    return tuple(found)


def variables(raw: Raw) -> tuple[tuple[str, str], ...]:
    pairs = [f"{name}={text(value)}" for name, value in raw.items()] if isinstance(raw, dict) else arguments(raw)
    found = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)):
            raise ValueError("Give NAME=value pairs, separated by spaces.")
        if _KEY_VARIABLE.search(name):
            raise ValueError(f"{name} looks like a key or a token. Use api_key, or export HF_TOKEN for `club pull`.")
        found[name] = value
    return tuple(found.items())


def budget_message(raw: Raw) -> str:
    """Without a message a cut costs accuracy, and without a final newline thinking escapes into the answer."""
    message = text(raw).replace("\\n", "\n")  # a shell passes \n on as two characters
    if "think>" in message:
        raise ValueError("Leave the think tags out: the engine closes the block itself.")
    return message.removesuffix("\n") + "\n" if message.strip() else BUDGET_MESSAGE


def secret(raw: Raw) -> Secret:
    # llama-server reads its key as a line of CSV, and a key must fit in an HTTP header.
    if not re.fullmatch(r"[!#-+\--~]+", text(raw).strip()):
        raise ValueError("Use ASCII letters, digits and punctuation, without spaces, commas or double quotes.")
    return Secret(text(raw).strip())
