"""Text that is piped into a command."""

import errno
import os
import select
import sys
import time
from pathlib import Path

from club.base.files import decode
from club.cli import output
from club.errors import BadInput

_MAX_BYTES = 4 * 1024 * 1024
_QUIET_S = 2
_WAITING = "Waiting for standard input to end, to send it too. If nothing is piped in, add `< /dev/null`."


def read_piped(*, from_terminal_too: bool) -> str:
    """Nothing tells a slow command from a pipe that a script left open, so it waits for both, and says so."""
    if sys.stdin is None or (os.isatty(0) and not from_terminal_too):
        return ""
    raw = bytearray()
    explain_at = None if os.isatty(0) else time.monotonic() + _QUIET_S
    while len(raw) <= _MAX_BYTES:
        if not select.select([0], [], [], explain_at and max(0, explain_at - time.monotonic()))[0]:
            output.stderr(_WAITING)
            explain_at = None
        elif piece := _read_piece():
            raw += piece
        else:
            return decode(bytes(raw), Path("/dev/stdin")).text.replace("\r\n", "\n") if raw else ""
    raise BadInput("file_too_large", f"The piped text is over the limit of {_MAX_BYTES:,} bytes.", "Send a part of it.")


def _read_piece() -> bytes:
    try:
        return os.read(0, 1 << 16)
    except OSError as error:
        if error.errno == errno.EBADF:  # nohup opens it for writing only
            return b""
        raise
