"""The rig's end."""

import os
import signal
import threading
from contextlib import suppress
from queue import SimpleQueue

from club.cli.remote import wire


def accept(word: str) -> tuple[str, list[str]]:
    """Returns the program and its arguments. From then on, stdin and Ctrl-C behave as if they were local."""
    program, arguments, has_terminal = wire.decode_call(word)
    if not has_terminal:
        link = os.dup(0)
        reading, writing = os.pipe()
        os.dup2(reading, 0)
        pieces: SimpleQueue[bytes] = SimpleQueue()  # input that nobody reads must not hold up a Ctrl-C
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=_listen, args=(link, pieces), daemon=True).start()
        threading.Thread(target=_feed, args=(pieces, writing), daemon=True).start()
        os.write(2, wire.STARTED)
    return program, arguments


def _listen(link: int, pieces: SimpleQueue[bytes]) -> None:
    main_thread = threading.main_thread().ident or 0
    with suppress(OSError, ValueError), os.fdopen(link, "rb") as lines:
        for kind, data in map(wire.read_message, lines):
            if kind == wire.INTERRUPT:
                signal.pthread_kill(main_thread, signal.SIGINT)
            else:
                pieces.put(data)
    os.kill(os.getpid(), signal.SIGHUP)  # as from a closed terminal: it ends `logs -f`, and a switch ignores it


def _feed(pieces: SimpleQueue[bytes], pipe: int) -> None:
    with suppress(OSError), os.fdopen(pipe, "wb", buffering=0) as stdin:
        while piece := pieces.get():
            stdin.write(piece)
