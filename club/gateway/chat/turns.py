"""Puts a conversation's turns into an order that the chat template takes. What it takes already is left alone.

Each repair is made where the fault is, and depends only on what came before. A longer conversation therefore gets the
same repairs, and starts with the same prompt.
"""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from club.engines.base import Json
from club.gateway.chat.history import joined, merged
from club.gateway.chat.template import TemplateRules, Turn

GO_ON = {"role": "user", "content": "Continue."}
_ACKNOWLEDGED = {"role": "assistant", "content": "OK."}
_NOTHING = "(empty)"
_NO_RESULT = "(no result)"
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_ROLES = ("system", "user", "assistant", "tool")


def repaired(messages: list[Json], rules: TemplateRules, *, continues_last: bool) -> list[Json]:
    """Takes normalised messages. With `continues_last`, the last is the start of the answer, and stays last."""
    if any(message.get("role") not in _ROLES for message in messages):
        return messages  # written for one template's own roles
    # Otherwise llama-server would try to continue the call.
    messages = [*messages, *(_no_result(call.get("id")) for call in messages[-1].get("tool_calls", ()))]
    end = len(messages)
    while continues_last and end and messages[end - 1]["role"] == "assistant" and "tool_calls" not in messages[end - 1]:
        end -= 1  # they are one answer: llama-server refuses to continue the second of two
    conversation = _Conversation(rules)
    for message in messages[:end]:
        conversation.add(message)
    conversation.finish(is_continued=end < len(messages))
    result = _with_acceptable_calls([merged(turn) for turn in conversation.turns], rules)
    return [*result, merged(messages[end:])] if end < len(messages) else result


class _Conversation:
    def __init__(self, rules: TemplateRules) -> None:
        self.turns: list[list[Json]] = []  # the messages that make up each
        self._rules = rules
        self._last = Turn.START
        self._open_calls: Counter[str] = Counter()  # the ids of the last turn's calls that have no result yet
        self._has_user = False

    def add(self, message: Json) -> None:
        turn = self._turn_of(message)
        if self._lacks_role_for(turn):
            self.add(_as_plain_text(message))
            return
        if self._open_calls and turn is not Turn.RESULT and not self._rules.allows_order(Turn.CALL, turn):
            self._close_calls()
        if self._rules.allows_order(self._last, turn):
            self._append(message, turn)
        elif turn is Turn.STRAY_RESULT:
            self.add(_as_plain_text(message))
        elif turn is self._last and turn in (Turn.USER, Turn.REPLY):
            self.turns[-1].append(message)
        else:
            if turn is Turn.USER and self._last is Turn.RESULT:
                self._append(_ACKNOWLEDGED, Turn.REPLY)
            elif message["role"] == "assistant" and self._last is not Turn.USER:
                self._append(GO_ON, Turn.USER)
            self._append(message, turn)

    def finish(self, *, is_continued: bool) -> None:
        if self._open_calls and not self._rules.allows_order(Turn.CALL, Turn.REPLY):
            self._close_calls()
        if self._last is Turn.START:
            needs_user = True
        elif is_continued:
            needs_user = not self._rules.allows_order(self._last, Turn.REPLY)
        else:
            needs_user = self._last is Turn.REPLY and not self._rules.allows_order(Turn.REPLY, Turn.END)
        # At the end, not the start: it goes away once the user has spoken, and that must not move what came before.
        if needs_user or not (self._has_user or self._rules.allows_order(Turn.SYSTEM, Turn.END)):
            self.add(GO_ON)

    def _turn_of(self, message: Json) -> Turn:
        if message["role"] == "assistant":
            return Turn.CALL if "tool_calls" in message else Turn.REPLY
        if message["role"] == "tool":
            return Turn.RESULT if str(message.get("tool_call_id")) in self._open_calls else Turn.STRAY_RESULT
        return Turn.SYSTEM if message["role"] == "system" else Turn.USER

    def _lacks_role_for(self, turn: Turn) -> bool:
        if turn is Turn.SYSTEM:
            return not self._rules.allows_order(Turn.START, Turn.SYSTEM)
        uses_tools = turn in (Turn.CALL, Turn.RESULT, Turn.STRAY_RESULT)
        return uses_tools and not self._rules.allows_order(Turn.CALL, Turn.RESULT)

    def _allows_empty(self, turn: Turn) -> bool:
        return self._rules.allows_empty(Turn.CALL if turn is Turn.RESULT else self._last, turn)

    def _close_calls(self) -> None:
        for call_id in list(self._open_calls.elements()):
            self._append(_no_result(call_id), Turn.RESULT)

    def _append(self, message: Json, turn: Turn) -> None:
        if turn is not Turn.CALL and not message["content"] and not self._allows_empty(turn):
            message = message | {"content": _NOTHING}
        self.turns.append([message])
        self._last = Turn.RESULT if turn is Turn.STRAY_RESULT else turn
        self._has_user |= turn is Turn.USER
        if turn is Turn.RESULT:
            call_id = str(message.get("tool_call_id"))
            self._open_calls[call_id] -= 1
            if not self._open_calls[call_id]:
                del self._open_calls[call_id]
        elif turn is not Turn.STRAY_RESULT:
            self._open_calls = Counter(str(call.get("id")) for call in message.get("tool_calls", ()))


def _no_result(call_id: object) -> Json:
    return {"role": "tool", "tool_call_id": str(call_id), "content": _NO_RESULT}


def _as_plain_text(message: Json) -> Json:
    if message["role"] == "system":
        return {"role": "user", "content": message["content"]}
    if message["role"] == "tool":
        return {"role": "user", "content": joined("[The result of a tool]", message["content"], between="\n")}
    functions = [call["function"] for call in message["tool_calls"]]
    lines = [f"[Called the tool {function['name']} with {function['arguments']}]" for function in functions]
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": joined(message["content"], *lines, between="\n")}


def _with_acceptable_calls(messages: list[Json], rules: TemplateRules) -> list[Json]:
    most_calls = max(len(message.get("tool_calls", ())) for message in messages)
    if most_calls > 1 and not rules.allows_parallel_calls():
        messages = list(_one_call_a_turn(messages))
    if most_calls and not rules.allows_any_call_id():
        messages = [_with_short_ids(message) for message in messages]
    return messages


def _one_call_a_turn(messages: list[Json]) -> Iterator[Json]:
    """Each call is followed by its own result."""
    waiting = deque(messages)
    while waiting:
        message = waiting.popleft()
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            yield message
            continue
        results: defaultdict[str, deque[Json]] = defaultdict(deque)
        while waiting and waiting[0]["role"] == "tool":
            results[str(waiting[0].get("tool_call_id"))].append(waiting.popleft())
        for call in calls:
            yield message | {"tool_calls": [call]}
            message = {"role": "assistant", "content": ""}
            own = results[str(call.get("id"))]
            yield own.popleft() if own else _no_result(call.get("id"))
        for strays in results.values():
            yield from strays


def _with_short_ids(message: Json) -> Json:
    def short(call_id: object) -> str:
        given = str(call_id)
        return given if _SHORT_ID.fullmatch(given) else hashlib.sha256(given.encode()).hexdigest()[:9]

    if message["role"] == "tool":
        return message | {"tool_call_id": short(message.get("tool_call_id"))}
    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": short(call.get("id"))} for call in message["tool_calls"]]}
    return message
