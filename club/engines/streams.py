"""Puts a streamed reply together, telling thinking from answer as it goes."""

from collections.abc import Iterator
from typing import Literal

from club.engines.base import Engine, Json
from club.engines.replies import Reply, reasoning_in
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

Channel = Literal["reasoning", "content"]
Piece = tuple[Channel, str]


class InlineTags:
    """Splits text whose thinking sits between tags, even where a tag is cut in two."""

    def __init__(self, inside: bool = False) -> None:
        self._place: Literal["start", "reasoning", "content"] = "start"
        self._starts_inside = inside
        self._held = ""

    def skip(self) -> None:
        """The server splits the thinking itself."""
        self._place = "content"

    def feed(self, text: str, last: bool = False) -> Iterator[Piece]:
        text = self._held + text
        self._held = ""
        if self._place == "start":
            if OPEN_TAG.startswith(text.lstrip()) and text.lstrip() != OPEN_TAG and not last:
                self._held = text
                return
            opened = text.lstrip().startswith(OPEN_TAG)
            text = text.lstrip().removeprefix(OPEN_TAG) if opened else text
            self._place = "reasoning" if opened or self._starts_inside else "content"
        if self._place == "reasoning":
            thinking, tag, text = text.partition(CLOSE_TAG)
            if tag:
                self._place = "content"
            elif not last and "<" in thinking and CLOSE_TAG.startswith(thinking[thinking.rindex("<") :]):
                thinking, self._held = thinking[: thinking.rindex("<")], thinking[thinking.rindex("<") :]
            yield "reasoning", thinking
        yield "content", text


class StreamReader:
    """With `thinks_first`, text before a `</think>` is thinking even though no `<think>` came."""

    def __init__(self, engine: Engine, thinks_first: bool = False) -> None:
        self._engine = engine
        self._tags = InlineTags(thinks_first)
        self._texts: dict[Channel, list[str]] = {"reasoning": [], "content": []}
        self._calls: dict[int, dict[str, str]] = {}
        self._totals: Json = {}
        self.finish_reason: str | None = None

    def feed(self, chunk: Json) -> list[Piece]:
        self._totals |= {key: value for key, value in chunk.items() if value and key != "choices"}
        pieces: list[Piece] = []
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if reasoning := reasoning_in(delta):
                self._tags.skip()
                pieces.append(("reasoning", reasoning))
            pieces += self._tags.feed(delta.get("content") or "", last=self.finish_reason is not None)
            for call in delta.get("tool_calls") or ():
                function = self._calls.setdefault(call.get("index", 0), {"name": "", "arguments": ""})
                for key in function:
                    function[key] += (call.get("function") or {}).get(key) or ""
        return [kept for piece in pieces if (kept := self._keep(*piece))]

    def _keep(self, channel: Channel, text: str) -> Piece | None:
        text = text if self._texts[channel] else text.lstrip("\n")
        if text:
            self._texts[channel].append(text)
        return (channel, text) if text else None

    def reply(self) -> Reply:
        usage = self._totals.get("usage", {})
        return Reply(
            reasoning="".join(self._texts["reasoning"]),
            content="".join(self._texts["content"]),
            finish_reason=self.finish_reason,
            completion_tokens=int(usage.get("completion_tokens", 0)),
            drafts=self._engine.read_drafts(self._totals),
            tool_calls=[{"function": function} for function in self._calls.values()],
            usage=usage,
            timings=self._totals.get("timings", {}),
        )
