"""A stand-in for llama-server whose replies a test can hold, freeze and cut off. It answers with its own name."""

import json
import threading
from contextlib import contextmanager

from support.gateway import HELLO
from support.servers import answering

USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
_LONGEST_HOLD_S = 60


class HeldEngine:
    def __init__(self, models, prompt_end):
        self.models = list(models)
        self.owner = "llamacpp"
        self.url = ""
        self.asked = []  # the bodies of the requests to generate
        self.listings = 0
        self.may_start = _set_event()  # cleared, it is as in a long prefill
        self.may_finish = _set_event()
        self.is_thawed = _set_event()  # cleared, no route answers
        self.is_down = False
        self.cuts_replies = False
        self.error = None  # a status and a message, in place of a reply
        self._prompt_end = prompt_end

    def answer(self, handler, body):
        self.is_thawed.wait(_LONGEST_HOLD_S)
        if self.is_down:
            return None
        if handler.path == "/v1/models":
            self.listings += 1
            return 200, {"data": [{"id": name, "owned_by": self.owner} for name in self.models]}
        if handler.path == "/apply-template":
            asked = body.get("chat_template_kwargs", {}).get("enable_thinking")
            switched = {True: "<think>", False: "</think>"} if "think" in self._prompt_end else {}
            return 200, {"prompt": json.dumps(body["messages"]) + switched.get(asked, self._prompt_end)}
        if handler.path not in ("/v1/chat/completions", "/v1/completions"):
            return (200, {}) if handler.path == "/health" else (404, {})
        if not body.get("stream") and ("grammar" in body or body.get("messages", HELLO)[-1:] != HELLO):
            return 400, {"error": {"message": "This is the gateway's own probe."}}
        self.asked.append(body)
        self.may_start.wait(_LONGEST_HOLD_S)
        if self.error:
            return self.error[0], {"error": {"message": self.error[1]}}
        model = body.get("model") if body.get("model") in self.models else self.models[0]
        return self._stream(handler, model, body) if body.get("stream") else self._whole(handler, model)

    def _whole(self, handler, model):
        choice = {"index": 0, "message": {"role": "assistant", "content": f"I am {model}"}, "finish_reason": "stop"}
        data = json.dumps({"model": model, "choices": [choice], "usage": USAGE}).encode()
        _begin(handler, "application/json")
        handler.wfile.write(data[:20] if self.cuts_replies else data)

    def _stream(self, handler, model, body):
        def event(choices, **more):
            return f"data: {json.dumps({'id': '1', 'model': model, 'choices': choices, **more})}\n\n".encode()

        _begin(handler, "text/event-stream")
        handler.wfile.write(event([{"index": 0, "delta": {"role": "assistant", "content": "I am "}}]))
        self.may_finish.wait(_LONGEST_HOLD_S)
        rest = event([{"index": 0, "delta": {"content": model}, "finish_reason": "stop"}])
        if body.get("stream_options", {}).get("include_usage"):  # as on vLLM
            rest += event([], usage=USAGE)
        handler.wfile.write(rest[:20] if self.cuts_replies else rest + b"data: [DONE]\n\n")


def _begin(handler, content_type):
    handler.send_response(200)
    handler.send_header("Content-Type", content_type)
    handler.end_headers()


def _set_event():
    event = threading.Event()
    event.set()
    return event


@contextmanager
def held_engine(*models, prompt_end="<think>"):
    engine = HeldEngine(models, prompt_end)
    with answering(engine.answer) as engine.url:
        try:
            yield engine
        finally:
            for event in (engine.is_thawed, engine.may_start, engine.may_finish):
                event.set()
