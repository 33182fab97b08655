"""Runs club in a real pseudo-terminal, and reads the screen as a terminal would draw it."""

import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pexpect
import pyte

_FAINT = "\x1b[2m"
_ITALIC = "\x1b[3m"


class Terminal:
    def __init__(self, process, rows, columns):
        self.process = process
        self.received = ""
        self._screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._screen.write_process_input = process.send  # it answers where the cursor is
        self._stream = pyte.Stream(self._screen)

    @property
    def _rows(self):
        screen = self._screen
        return [*screen.history.top, *(screen.buffer[number] for number in range(screen.lines))]

    @property
    def text(self):
        """With what has scrolled off the top."""
        lines = ("".join(row[column].data for column in range(self._screen.columns)) for row in self._rows)
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def style_of(self, words):
        """Of their first character. pyte knows no faint text, so that shows as `italics`."""
        row, line = next(pair for pair in zip(self._rows, self.text.split("\n"), strict=False) if words in pair[1])
        return row[line.index(words)]

    def wait_for(self, is_there, limit_s=60):
        """Takes text, or a function of the screen's text."""
        deadline = time.monotonic() + limit_s
        while not (is_there(self.text) if callable(is_there) else is_there in self.text):
            assert time.monotonic() < deadline, self.text
            try:
                with suppress(pexpect.TIMEOUT):
                    piece = self.process.read_nonblocking(65536, 0.05)
                    self.received += piece
                    self._stream.feed(piece.replace(_FAINT, _ITALIC))
            except pexpect.EOF:
                raise AssertionError(f"It has exited:\n{self.text}") from None

    def wait_for_prompt(self):
        self.wait_for(lambda text: text.endswith("\n>>>"))

    def enter(self, keys):
        """Types them and Enter, and waits for the next prompt."""
        self.wait_for_prompt()
        before = self.text
        self.process.send(keys + "\r")
        self.wait_for(lambda text: text != before and text.endswith("\n>>>"))

    def exit_code(self):
        self.process.expect(pexpect.EOF, timeout=60)
        return self.process.wait()


@contextmanager
def in_terminal(club, *arguments, rows=24, columns=80):
    program = str(Path(sys.executable).with_name("club"))
    variables = club.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    options = {"env": variables, "cwd": club.folder, "dimensions": (rows, columns), "encoding": "utf-8"}
    with pexpect.spawn(program, list(arguments), **options) as process:
        process.delaybeforesend = None
        yield Terminal(process, rows, columns)
