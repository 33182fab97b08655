"""What the two ends agree on. Without a terminal, ssh carries no Ctrl-C, so stdin carries one message a line."""

import base64
import json
from collections.abc import Sequence

FLAG = "--over-ssh"
STARTED = b"club has started on the rig\n"  # on stderr, and not shown
DATA = b"D"
END = b"E"
INTERRUPT = b"I"


def encode_call(program: str, arguments: Sequence[str], has_terminal: bool) -> str:
    """One word that no shell changes."""
    return base64.b64encode(json.dumps([program, arguments, has_terminal]).encode()).decode()


def decode_call(word: str) -> tuple[str, list[str], bool]:
    program, arguments, has_terminal = json.loads(base64.b64decode(word))
    return program, arguments, has_terminal


def message(kind: bytes, data: bytes = b"") -> bytes:
    return kind + base64.b64encode(data) + b"\n"


def read_message(line: bytes) -> tuple[bytes, bytes]:
    return line[:1], base64.b64decode(line[1:])
