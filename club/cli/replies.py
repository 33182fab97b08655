"""Shows a model's reply as it comes, and the figures about it."""

import sys
from typing import TYPE_CHECKING

from club import events
from club.cli import output
from club.cli.live import Live

if TYPE_CHECKING:
    from club.results import Usage


class Streaming(Live):
    """The answer goes to stdout and the thinking to stderr, so that a pipe gets the answer alone."""

    is_mid_line = False
    _channel: str | None = None

    def print(self, event: events.Event) -> None:
        if not isinstance(event, events.Generated):
            self.end_line()
            super().print(event)
            return
        if self._channel not in (None, event.channel):
            self.end_line()
            output.write(sys.stderr, "\n")
        self._channel = event.channel
        self._write(event.text)

    def write_answer(self, text: str) -> None:
        output.verbatim(text, end="")

    def end_line(self) -> None:
        if self.is_mid_line:
            self._write("\n")

    def end_reply(self) -> None:
        self.end_line()
        self._channel = None

    def _write(self, text: str) -> None:
        self.is_mid_line = not text.endswith("\n")
        if self._channel == "reasoning":
            output.write(sys.stderr, output.styled(sys.stderr, text, dim=True))
        else:
            self.write_answer(text)


class Unstreamed(Streaming):
    """For --json, whose one object holds the replies."""

    def print(self, event: events.Event) -> None:
        if not isinstance(event, events.Generated):
            super().print(event)


def figures(usage: "Usage") -> list[str]:
    found = [] if usage.think_tokens is None else [f"{usage.think_tokens} think tokens"]
    found += [f"{usage.completion_tokens} in all", f"{usage.seconds:.1f} s"]
    if usage.tokens_per_second:
        found.append(f"{usage.tokens_per_second:.1f} tokens/s")
    if usage.draft_acceptance is not None:
        found.append(f"{usage.draft_acceptance:.0%} of drafts accepted")
    return found
