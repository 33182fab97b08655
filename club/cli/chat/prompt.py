"""Reads the user's messages at a terminal, with line editing, completion and a history."""

import termios
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from club.base import stored
from club.base.secrets import Secrets, find_secrets
from club.errors import Refused

_KEPT_MESSAGES = 500
_MAX_KEPT_CHARS = 10_000  # a longer message is a pasted file


class _Saved(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    messages: list[str] = []  # the latest last


class _SavedHistory(History):
    """A chat goes on without it, on a full disk or if a newer club wrote it."""

    def __init__(self, path: Path, known_secrets: Secrets) -> None:
        super().__init__()
        self._path = path
        self._known_secrets = known_secrets

    def load_history_strings(self) -> Iterable[str]:
        return reversed((stored.load_if_possible(self._path, _Saved) or _Saved()).messages)

    def store_string(self, string: str) -> None:
        if len(string) > _MAX_KEPT_CHARS:
            return
        message = self._known_secrets.hide(Secrets(find_secrets(string)).hide_all(string))
        with suppress(OSError, Refused):
            saved = stored.decode(stored.read(self._path), _Saved, self._path) or _Saved()
            stored.save(self._path, _Saved(messages=[*saved.messages, message][-_KEPT_MESSAGES:]))


def typed_messages(history_path: Path | None, known_secrets: Secrets, completions: list[str]) -> Iterator[str]:
    """Until Ctrl-D. Ctrl-C drops what has been typed."""
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def start_new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    session: PromptSession[str] = PromptSession(
        ">>> ",
        prompt_continuation="... ",
        history=_SavedHistory(history_path, known_secrets) if history_path else InMemoryHistory(),
        completer=WordCompleter(completions, sentence=True),
        complete_style=CompleteStyle.READLINE_LIKE,
        complete_while_typing=False,
        key_bindings=keys,
        output=create_output(always_prefer_tty=True),
    )
    with suppress(EOFError):
        while True:
            with suppress(KeyboardInterrupt):
                yield session.prompt()


@contextmanager
def echo_off() -> Iterator[None]:
    """A key pressed during a reply would move the cursor, and spoil the redrawing. It shows at the next prompt."""
    usual = termios.tcgetattr(0)
    quiet = list(usual)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal was closed
            termios.tcsetattr(0, termios.TCSANOW, usual)
