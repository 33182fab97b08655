"""Cuts a chat reply into blocks of thinking, text and tool calls, as Messages and Responses present it."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from club.engines.base import Json
from club.engines.replies import reasoning_in
from club.engines.streams import InlineTags

Kind = Literal["reasoning", "content", "call"]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


@dataclass
class Block:
    index: int
    kind: Kind
    name: str = ""  # of the tool
    pieces: list[str] = field(default_factory=list)
    token: str = field(default_factory=lambda: secrets.token_hex(12))  # for its ids

    @property
    def text(self) -> str:
        """For a call, its arguments."""
        return "".join(self.pieces)


class Change(NamedTuple):
    what: Literal["start", "delta", "stop"]
    block: Block
    text: str = ""


class Blocks:
    def __init__(self, continues_text: bool = False) -> None:
        """With `continues_text`, the reply goes on from a text of the client's, so its first white space counts."""
        self._continues_text = continues_text
        self.blocks: list[Block] = []
        self.usage: Json = {}
        self.finish_reason: str | None = None
        self.stop_sequence: str | None = None
        self._calls: dict[int, Block] = {}
        self._tags = InlineTags()
        self._blank = ""  # white space that starts a block only if more text follows

    def feed(self, chunk: Json) -> Iterator[Change]:
        """Takes a piece of a stream, or a whole reply."""
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            message = choice.get("delta") or choice.get("message") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if isinstance(choice.get("stop_reason"), str):
                self.stop_sequence = choice["stop_reason"]
            if reasoning := reasoning_in(message):
                self._tags.skip()
                yield from self._add_text("reasoning", reasoning)
            for kind, text in self._tags.feed(message.get("content") or "", last=self.finish_reason is not None):
                yield from self._add_text(kind, text)
            for position, call in enumerate(message.get("tool_calls") or ()):
                yield from self._add_call(call.get("index", position), call.get("function") or {})

    def finish(self) -> Iterator[Change]:
        if self.blocks:
            yield Change("stop", self.blocks[-1])

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def _start(self, kind: Kind, name: str = "") -> Iterator[Change]:
        yield from self.finish()
        self.blocks.append(Block(len(self.blocks), kind, name))
        self._blank = ""
        yield Change("start", self.blocks[-1])

    def _add_text(self, kind: Kind, text: str) -> Iterator[Change]:
        if not (self.blocks and self.blocks[-1].kind == kind):
            text = self._blank + text
            if self.blocks or not (self._continues_text and kind == "content"):
                text = text.lstrip("\n")
            if not text.strip():
                self._blank = text
                return
            yield from self._start(kind)
        yield from self._extend(self.blocks[-1], text)

    def _add_call(self, number: int, function: Json) -> Iterator[Change]:
        if number not in self._calls:
            yield from self._start("call", function.get("name") or "")
            self._calls[number] = self.blocks[-1]
        yield from self._extend(self._calls[number], function.get("arguments") or "")

    @staticmethod
    def _extend(block: Block, text: str) -> Iterator[Change]:
        if text:
            block.pieces.append(text)
            yield Change("delta", block, text)
