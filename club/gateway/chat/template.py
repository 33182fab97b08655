"""Finds out which conversations a server's chat template takes, by having it render short samples."""

import hashlib
import re
from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from club.engines.base import Json
from club.engines.client import Client, ServerError


class Turn(Enum):
    """A message, as far as templates tell messages apart."""

    START = auto()  # stands before the first message
    SYSTEM = auto()
    USER = auto()
    REPLY = auto()
    CALL = auto()  # an assistant message with tool calls
    RESULT = auto()
    STRAY_RESULT = auto()  # one that does not follow its call
    END = auto()  # stands after the last message


def _call(call_id: str = "a1b2c3d4e", name: str = "look") -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}


def _calling(*calls: Json) -> Json:
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


_TEXT = "Zsample"  # each use gets a number, and must show in the prompt
_MESSAGES: dict[Turn, Json] = {
    Turn.SYSTEM: {"role": "system", "content": _TEXT},
    Turn.USER: {"role": "user", "content": _TEXT},
    Turn.REPLY: {"role": "assistant", "content": _TEXT},
    Turn.CALL: _calling(_call()),
    Turn.RESULT: {"role": "tool", "tool_call_id": _call()["id"], "content": _TEXT},
    Turn.STRAY_RESULT: {"role": "tool", "tool_call_id": "f5g6h7i8j", "content": _TEXT},
}
# The turns that an ordinary conversation has before and after each kind.
_BEFORE = {
    Turn.REPLY: [Turn.USER],
    Turn.CALL: [Turn.USER],
    Turn.RESULT: [Turn.USER, Turn.CALL],
}
_AFTER = {
    Turn.SYSTEM: [Turn.USER],
    Turn.REPLY: [Turn.USER],
    Turn.CALL: [Turn.RESULT, Turn.REPLY, Turn.USER],
    Turn.RESULT: [Turn.REPLY, Turn.USER],
    Turn.STRAY_RESULT: [Turn.REPLY, Turn.USER],
}
_ALWAYS_TAKEN = {
    (Turn.START, Turn.USER),
    (Turn.USER, Turn.REPLY),
    (Turn.REPLY, Turn.USER),
    (Turn.USER, Turn.END),
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "", "parameters": {"type": "object", "properties": {}}},
    }
    for name in ("look", "listen")
]
_BLACK_SQUARE = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
_IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_BLACK_SQUARE}"}}
_SAYS_NOTHING = (None, 401, 403, 429, 502, 503, 504)  # statuses of a server that has not tried the template
_GENERATION_LIMIT_S = 60
_MAX_ANSWERS = 4096


class ChatTemplate:
    """One server's. Each question blocks the first time. Where the server cannot tell, the answer is yes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[bytes, bool] = {}

    def takes(self, sample: list[Json], *, with_tools: bool) -> bool:
        """Whether the sample is rendered, with none of its messages left out."""
        fields = {"tools": _TOOLS} if with_tools else {}
        try:
            return not self._renders(_messages(Turn.USER), fields) or self._renders(sample, fields)
        except ServerError:
            return True

    def _renders(self, sample: list[Json], fields: Json) -> bool:
        first, *pieces = msgspec.json.encode({"messages": sample, **fields}).decode().split(_TEXT)
        numbered = first + "".join(f"{_TEXT}{number}{piece}" for number, piece in enumerate(pieces))
        key = hashlib.sha256(numbered.encode()).digest()
        if (answer := self._answers.get(key)) is None:
            answer = self._ask(msgspec.json.decode(numbered), text_count=len(pieces))
            if len(self._answers) >= _MAX_ANSWERS:
                self._answers = {}
            self._answers[key] = answer
        return answer

    def _ask(self, chat: Json, text_count: int) -> bool:
        try:
            if self._client.engine.prompt_path is None:
                self._client.generate(chat | {"max_tokens": 2}, _GENERATION_LIMIT_S)
                return True
            return len(set(re.findall(rf"{_TEXT}\d", self._client.prompt(chat)))) == text_count
        except ServerError as error:
            if error.status in _SAYS_NOTHING:
                raise
            return False


class TemplateRules:
    """What a template allows in one request. Some templates have other rules when there are tools."""

    def __init__(self, template: ChatTemplate, *, with_tools: bool) -> None:
        self._template = template
        self._with_tools = with_tools
        self._answers: dict[object, bool] = {}

    def allows_order(self, earlier: Turn, later: Turn) -> bool:
        if (earlier, later) in _ALWAYS_TAKEN:
            return True
        turns = (*_BEFORE.get(earlier, ()), earlier, later, *_AFTER.get(later, ()))
        return self._takes((earlier, later), _messages(*turns))

    def allows_empty(self, earlier: Turn, turn: Turn) -> bool:
        """What comes before it matters, since some templates join the messages of one role before they look."""
        return self._takes(("empty", earlier, turn), _around(turn, "", (*_BEFORE.get(earlier, ()), earlier)))

    def allows_media(self, turn: Turn, part: Json) -> bool:
        """One image stands for all. Audio and video have too many formats for that, so each is tried itself."""
        if part["type"] != "image_url":
            return self._takes(id(part), _around(turn, [part, {"type": "text", "text": _TEXT}]))
        return self._takes(("image", turn), _around(turn, [_IMAGE, {"type": "text", "text": _TEXT}]))

    def allows_parallel_calls(self) -> bool:
        other = _call("k9l8m7n6o", "listen")
        results = [_MESSAGES[Turn.RESULT], _MESSAGES[Turn.RESULT] | {"tool_call_id": other["id"]}]
        return self._takes("parallel", [*_messages(Turn.USER), _calling(_call(), other), *results])

    def allows_any_call_id(self) -> bool:
        """Mistral's templates want nine letters or digits."""
        call = _call("call_0-1")
        result = _MESSAGES[Turn.RESULT] | {"tool_call_id": call["id"]}
        return self._takes("id", [*_messages(Turn.USER), _calling(call), result])

    def _takes(self, question: object, sample: list[Json]) -> bool:
        if question not in self._answers:
            self._answers[question] = self._template.takes(sample, with_tools=self._with_tools)
        return self._answers[question]


def _messages(*turns: Turn) -> list[Json]:
    return [_MESSAGES[turn] for turn in turns if turn in _MESSAGES]


def _around(turn: Turn, content: str | list[Json], before: Sequence[Turn] | None = None) -> list[Json]:
    message = _MESSAGES[turn] | {"content": content}
    return [*_messages(*(before or _BEFORE.get(turn, ()))), message, *_messages(*_AFTER.get(turn, ()))]
