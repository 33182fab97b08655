"""Puts a streamed reply together, telling thinking from answer as it goes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from club.engines.base import Engine, Json
from club.engines.replies import Reply, reasoning_in
from club.engines.think_format import USUAL, ThinkFormat

Channel = Literal["reasoning", "content"]
Piece = tuple[Channel, str]


class InlineTags:
    """Splits text whose thinking sits between tags, even where a tag is cut in two.

    With `inside`, text before the closing tag is thinking even though no opening tag came. With `is_closed`, the text
    begins after the closing tag.
    """

    def __init__(self, marks: ThinkFormat = USUAL, *, inside: bool = False, is_closed: bool = False) -> None:
        self._marks = marks
        self._place: Literal["start", "reasoning", "between", "answer", "plain"] = "between" if is_closed else "start"
        self._starts_inside = inside
        self._is_split = False
        self._held = ""

    def read(self, message: Json, last: bool = False) -> Iterator[Piece]:
        """Takes a message or a delta. An engine that splits a rare format may still leave some of its tags in."""
        reasoning = reasoning_in(message)
        content = message.get("content") or ""
        if reasoning and self._marks == USUAL:
            self.skip()
        if reasoning and self._place in ("start", "reasoning"):
            self._is_split = self._starts_inside = True
            yield from self.feed(reasoning)
        elif reasoning:
            yield "reasoning", reasoning
        if self._is_split and self._place in ("start", "reasoning") and (content or last):
            content = self._marks.closing + content
        yield from self.feed(content, last)

    def skip(self) -> None:
        """The server splits the thinking itself."""
        self._place = "plain"

    def feed(self, text: str, last: bool = False) -> Iterator[Piece]:
        marks = self._marks
        text = self._held + text
        self._held = ""
        if self._place == "start":
            opening = marks.opening.strip()
            if self._holds_start(text, opening, last):
                return
            opened = text.lstrip().startswith(opening)
            text = text.lstrip().removeprefix(opening) if opened else text
            self._place = "reasoning" if opened or self._starts_inside else "plain"
        if self._place == "reasoning":
            thinking, tag, text = text.partition(marks.closing)
            yield "reasoning", thinking if tag or last else self._holding_end(thinking, marks.closing)
            if not tag:
                return
            self._place = "between"
        yield "content", self._answer_in(text, last)

    def _answer_in(self, text: str, last: bool) -> str:
        marks = self._marks
        if self._place == "between" and marks.answer_opening:
            if self._holds_start(text, marks.answer_opening, last):
                return ""
            if text.lstrip().startswith(marks.answer_opening):
                text = text.lstrip().removeprefix(marks.answer_opening)
            self._place = "answer"
        if self._place != "plain" and marks.answer_closing:
            text = text.replace(marks.answer_closing, "")
            text = text if last else self._holding_end(text, marks.answer_closing)
        return text

    def _holds_start(self, text: str, tag: str, last: bool) -> bool:
        """Whether the text is kept back, because it may yet become the tag."""
        if last or text.lstrip() == tag or not tag.startswith(text.lstrip()):
            return False
        self._held = text
        return True

    def _holding_end(self, text: str, tag: str) -> str:
        """Without an end that may become the tag."""
        self._held = next((tag[:size] for size in range(len(tag) - 1, 0, -1) if text.endswith(tag[:size])), "")
        return text.removesuffix(self._held)


def separated(reply: Reply, marks: ThinkFormat, *, inside: bool) -> Reply:
    """Moves thinking that the engine has left in the answer. With `inside`, the prompt has opened the think block."""
    tags = InlineTags(marks, inside=inside and marks.closing in reply.content)
    reasoning, content = joined(tags.read({"reasoning": reply.reasoning, "content": reply.content}, last=True))
    was_inline = reply.was_inline or bool(reasoning and not reply.reasoning)
    return replace(reply, reasoning=reasoning.lstrip("\n"), content=content.lstrip("\n"), was_inline=was_inline)


def joined(pieces: Iterable[Piece]) -> tuple[str, str]:
    """The thinking and the answer."""
    texts = {"reasoning": "", "content": ""}
    for channel, text in pieces:
        texts[channel] += text
    return texts["reasoning"], texts["content"]


class StreamReader:
    def __init__(self, engine: Engine, tags: InlineTags | None = None) -> None:
        self._engine = engine
        self._tags = tags or InlineTags()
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
            pieces += self._tags.read(delta, last=self.finish_reason is not None)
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
