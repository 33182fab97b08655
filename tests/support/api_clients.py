"""One conversation through each API's official SDK, with its replies in one common form."""

import json
from dataclasses import dataclass, field

import anthropic
import ollama
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOL = {"name": "read", "description": "Reads a file."}


@dataclass
class Turn:
    thinking: str
    text: str
    calls: list  # of name and arguments
    stop: str  # stop, tool or length
    prompt_tokens: int
    cached_tokens: int | None  # None where the API does not tell
    output_tokens: int


@dataclass
class Conversation:
    gate: object
    model: str
    stream: bool
    has_tools: bool = True
    history: list = field(default_factory=list)
    call_id: str = ""

    def say(self, text, **fields):
        self.history.append({"role": "user", "content": text})
        return self.send(**fields)


class Chat(Conversation):
    def result(self, text):
        self.history.append({"role": "tool", "tool_call_id": self.call_id, "content": text})
        return self.send()

    def send(self, limit=200, schema=None, effort=None, force=False, **extra):
        request = {
            "model": self.model,
            "messages": self.history,
            "max_tokens": limit,
            "temperature": 0,
            "extra_body": extra,
        }
        if self.has_tools:
            request["tools"] = [{"type": "function", "function": {**TOOL, "parameters": PARAMETERS}}]
        if force:
            request["tool_choice"] = {"type": "function", "function": {"name": "read"}}
        if schema:
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        if effort:
            request["reasoning_effort"] = effort
        completions = self.gate.client.chat.completions
        if self.stream:
            state = ChatCompletionStreamState()
            chunks = list(completions.create(**request, stream=True, stream_options={"include_usage": True}))
            assert len({chunk.id for chunk in chunks}) == 1
            assert sum(bool(choice.finish_reason) for chunk in chunks for choice in chunk.choices) == 1
            for chunk in chunks:
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = completions.create(**request)
        [choice] = reply.choices
        calls = choice.message.tool_calls or []
        thinking = getattr(choice.message, "reasoning", None) or ""
        sent_back = {"role": "assistant", "content": choice.message.content or "", "reasoning": thinking}
        if calls:
            self.call_id = calls[0].id
            function = {"name": calls[0].function.name, "arguments": calls[0].function.arguments}
            sent_back["tool_calls"] = [{"id": self.call_id, "type": "function", "function": function}]
        self.history.append(sent_back)
        usage = reply.usage
        return Turn(
            thinking,
            (choice.message.content or "").strip(),
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            {"tool_calls": "tool"}.get(choice.finish_reason, choice.finish_reason),
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0,
            usage.completion_tokens,
        )


class Messages(Conversation):
    def result(self, text):
        return self.say([{"type": "tool_result", "tool_use_id": self.call_id, "content": text}])

    def send(self, limit=200, schema=None, effort=None, force=False, **extra):
        request = {
            "model": self.model,
            "messages": self.history,
            "max_tokens": limit,
            "extra_body": {"temperature": 0, **extra},
        }
        if self.has_tools:
            request["tools"] = [{**TOOL, "input_schema": PARAMETERS}]
        if force:
            request["tool_choice"] = {"type": "tool", "name": "read"}
        if schema:
            request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if effort:
            request["output_config"] = {"effort": effort}
        if self.stream:
            with self.gate.anthropic.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.gate.anthropic.messages.create(**request)
        anthropic.types.Message.model_validate(reply.to_dict())
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        self.call_id = calls[0].id if calls else ""
        usage = reply.usage
        return Turn(
            "".join(block.thinking for block in reply.content if block.type == "thinking" and block.signature),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            {"end_turn": "stop", "tool_use": "tool", "max_tokens": "length"}[reply.stop_reason],
            usage.input_tokens + usage.cache_read_input_tokens,
            usage.cache_read_input_tokens,
            usage.output_tokens,
        )


class Responses(Conversation):
    def result(self, text):
        self.history.append({"type": "function_call_output", "call_id": self.call_id, "output": text})
        return self.send()

    def send(self, limit=200, schema=None, effort=None, force=False, **extra):
        request = {
            "model": self.model,
            "input": self.history,
            "max_output_tokens": limit,
            "temperature": 0,
            "extra_body": extra,
        }
        if self.has_tools:
            request["tools"] = [{"type": "function", **TOOL, "parameters": PARAMETERS, "strict": False}]
        if force:
            request["tool_choice"] = {"type": "function", "name": "read"}
        if schema:
            request["text"] = {"format": {"type": "json_schema", "name": "a", "schema": schema}}
        if effort:
            request["reasoning"] = {"effort": effort, "summary": "auto"}
        if self.stream:
            with self.gate.client.responses.stream(**request) as stream:
                events = list(stream)
            reply = events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            assert (
                "".join(event.delta for event in events if event.type == "response.output_text.delta")
                == reply.output_text
            )
        else:
            reply = self.gate.client.responses.create(**request)
            openai.types.responses.Response.model_validate(reply.to_dict())
        self.history += [item.to_dict(warnings=False) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        self.call_id = calls[0].call_id if calls else ""
        thoughts = [
            part.text
            for item in reply.output
            if item.type == "reasoning"
            for part in (*item.summary, *(item.content or ()))
        ]
        usage = reply.usage
        assert bool(thoughts) == (usage.output_tokens_details.reasoning_tokens > 0)
        return Turn(
            "".join(thoughts),
            reply.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            "length" if reply.status == "incomplete" else "tool" if calls else "stop",
            usage.input_tokens,
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens,
        )


class Ollama(Conversation):
    def result(self, text):
        self.history.append({"role": "tool", "tool_name": TOOL["name"], "content": text})
        return self.send()

    def send(self, limit=200, schema=None):
        tools = [{"type": "function", "function": {**TOOL, "parameters": PARAMETERS}}] if self.has_tools else None
        reply = ollama.Client(self.gate.url, trust_env=False).chat(
            self.model,
            self.history,
            tools=tools,
            stream=self.stream,
            think=True,  # as `ollama run` does for any model that can think
            format=schema,
            options={"num_predict": limit, "temperature": 0},
        )
        pieces = list(reply) if self.stream else [reply]
        assert [piece.done for piece in pieces] == [False] * (len(pieces) - 1) + [True]
        thinking = "".join(piece.message.thinking or "" for piece in pieces)
        text = "".join(piece.message.content for piece in pieces)
        calls = [call for piece in pieces for call in piece.message.tool_calls or ()]
        self.history.append({"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls})
        last = pieces[-1]
        assert last.total_duration >= last.load_duration + last.eval_duration > 0
        return Turn(
            thinking,
            text.strip(),
            [(call.function.name, call.function.arguments) for call in calls],
            "tool" if calls else last.done_reason,
            last.prompt_eval_count,
            None,
            last.eval_count,
        )
