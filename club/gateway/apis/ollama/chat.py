"""/api/chat, and /api/generate where it asks for a chat of one question."""

from abc import abstractmethod
from contextlib import aclosing
from types import MappingProxyType

import msgspec

from club.engines.base import Engine, Json
from club.engines.replies import stream_with_usage
from club.gateway.apis.base import Action, Api, TranslatedApi
from club.gateway.apis.blocks import Block, Blocks
from club.gateway.apis.ollama import messages
from club.gateway.apis.ollama.base import GeneratingApi
from club.gateway.apis.ollama.completion import InfillApi, RawApi
from club.gateway.apis.ollama.loading import loading_api
from club.gateway.apis.ollama.options import answer_schema, read_options, sampling_fields
from club.gateway.chat.call_or_answer import Chunks, as_one_reply
from club.gateway.chat.fields import objects, optional
from club.gateway.refusal import PromptTooLong, Refusal

_SHARED_FIELDS = ("options", "format", "think", "truncate", "logprobs", "top_logprobs")


class _ConversationApi(GeneratingApi, TranslatedApi):
    continues_last_reply = True
    has_exact_answers = True

    def __init__(self) -> None:
        super().__init__()
        self._reply = Blocks()
        self._options: Json = {}

    @abstractmethod
    def _conversation(self, body: Json) -> Json:
        """`messages`, and any `tools`."""

    @abstractmethod
    def _with(self, reply: Json, fields: Json) -> Json:
        """Adds the thinking or the tool calls, where this route's replies have them."""

    def read(self, body: Json) -> Json:
        """The engine is always asked for a stream, whose first piece shows how long the prompt took."""
        for switch in ("stream", "truncate"):
            optional(body, switch, bool)
        self._options = read_options(body)
        chat = {key: body[key] for key in ("model", "think") if body.get(key) is not None}
        chat |= self._conversation(body) | stream_with_usage()
        if (schema := answer_schema(body)) is not None:
            chat["json_schema"] = schema
        if optional(body, "logprobs", bool):
            chat |= {"logprobs": True, "top_logprobs": optional(body, "top_logprobs", int) or 1}
        last = chat["messages"][-1]
        self._reply = Blocks(continues_text=last["role"] == "assistant" and bool(last["content"]))
        return chat

    def engine_fields(self, engine: Engine) -> Json:
        self.note_loaded()
        return sampling_fields(self._options, engine, self.ignored)

    def shortened(self, conversation: list[Json], too_long: PromptTooLong) -> list[Json] | None:
        if self.request.get("truncate") is False:
            return None
        self.ignored.append("history.oldest")
        return messages.without_oldest(conversation, too_long)

    def received(self, chunks: Chunks) -> Chunks:
        return self._timed(chunks) if self.is_streamed else as_one_reply(self._timed(chunks))

    async def _timed(self, chunks: Chunks) -> Chunks:
        async with aclosing(chunks):
            async for chunk in chunks:
                self.note_piece(chunk)
                yield chunk

    def whole(self, reply: Json) -> Json:
        return self._with(self._piece(reply), self._tool_calls()) | self._ending()

    def events(self, chunk: Json) -> bytes:
        piece = self._piece(chunk)
        return b"" if self.is_empty(piece) else self.event(piece)

    def last_events(self) -> bytes:
        """A call's arguments are an object, so it can be sent only once it is whole."""
        calls = self._tool_calls()
        before = self.event(self._with(self.reply(), calls)) if calls else b""
        return before + self.event(self.reply() | self._ending())

    def _piece(self, chunk: Json) -> Json:
        texts = {"reasoning": "", "content": "", "call": ""}
        for change in self._reply.feed(chunk):
            texts[change.block.kind] += change.text
        piece = self._with(self.reply(texts["content"]), {"thinking": texts["reasoning"]} if texts["reasoning"] else {})
        logprobs = [each for choice in chunk["choices"] for each in (choice.get("logprobs") or {}).get("content") or ()]
        return piece | ({"logprobs": list(map(self._logprob, logprobs))} if logprobs else {})

    def _logprob(self, token: Json) -> Json:
        """llama.cpp reports no token at all unless it is asked for at least one alternative."""
        own = {key: token[key] for key in ("token", "logprob", "bytes") if token.get(key) is not None}
        others = (token.get("top_logprobs") or [])[: self.request.get("top_logprobs") or 0]
        return own | ({"top_logprobs": list(map(self._logprob, others))} if others else {})

    def _tool_calls(self) -> Json:
        blocks = [block for block in self._reply.blocks if block.kind == "call"]
        calls = [
            {"id": f"call_{block.token[:8]}", "function": {"index": index, "name": block.name, "arguments": arguments}}
            for index, block in enumerate(blocks)
            if (arguments := self._arguments(block)) is not None
        ]
        return {"tool_calls": calls} if calls else {}

    def _arguments(self, call: Block) -> Json | None:
        """None for a call that the token limit has cut off. A client would run it with no arguments."""
        was_cut_off = self._reply.finish_reason == "length"
        try:
            return msgspec.json.decode(call.text or ("" if was_cut_off else "{}"), type=dict)
        except (msgspec.DecodeError, RecursionError):
            if was_cut_off:
                return None
            raise Refusal(502, "engine_error", "The model's tool call is not valid JSON. Ask again.") from None

    def _ending(self) -> Json:
        return self.ending(self._reply.usage, was_cut_off=self._reply.finish_reason == "length")


class ChatApi(_ConversationApi):
    routes = MappingProxyType({"/api/chat": Action.GENERATE})

    def for_body(self, body: Json) -> Api:
        return self if objects(body, "messages") else loading_api(body, self.text_fields(""))

    def text_fields(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}

    def _with(self, reply: Json, fields: Json) -> Json:
        return reply | {"message": reply["message"] | fields}

    def _conversation(self, body: Json) -> Json:
        self.ignore_all_but("messages", "tools", *_SHARED_FIELDS)
        tools = [{"type": "function", "function": _function(tool)} for tool in objects(body, "tools")]
        return {"messages": messages.chat_messages(body["messages"])} | ({"tools": tools} if tools else {})


class GenerateApi(_ConversationApi):
    routes = MappingProxyType({"/api/generate": Action.GENERATE})

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[tuple[str, str]] = []

    def for_body(self, body: Json) -> Api:
        prompt = optional(body, "prompt", str)
        if optional(body, "suffix", str):
            return InfillApi()
        if not prompt:
            return loading_api(body, self.text_fields(""))
        return RawApi() if optional(body, "raw", bool) else self

    def _with(self, reply: Json, fields: Json) -> Json:
        return reply | fields

    def _conversation(self, body: Json) -> Json:
        self.ignore_all_but("prompt", "system", "images", "context", "raw", *_SHARED_FIELDS)
        context = optional(body, "context", list)
        earlier = messages.turns_in(context) if context else []
        if earlier is None:
            self.ignored.append("context")
        self._earlier = earlier or []
        system = optional(body, "system", str)
        conversation: list[Json] = [{"role": "system", "content": system}] if system else []
        for prompt, answer in self._earlier:
            conversation += [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        return {"messages": [*conversation, {"role": "user", "content": messages.content_of(body["prompt"], body)}]}

    def _ending(self) -> Json:
        answer = "".join(block.text for block in self._reply.blocks if block.kind == "content")
        return super()._ending() | {"context": messages.as_context([*self._earlier, (self.request["prompt"], answer)])}


def _function(tool: Json) -> Json:
    """Go's clients send `null` for a tool without parameters, which is no schema."""
    function = optional(tool, "function", dict) or {}
    parameters = {
        key: value for key, value in (optional(function, "parameters", dict) or {}).items() if value not in (None, "")
    }
    return function | {"parameters": {"type": "object", "properties": {}} | parameters}
