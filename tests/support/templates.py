"""Real chat templates, rendered in this process as vLLM has Jinja render them."""

import json
import re
from datetime import datetime
from functools import cache

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from club.engines import ENGINES
from club.engines.client import Client, ServerError
from club.gateway.chat.request import read_chat_request
from club.gateway.chat.target import ModelSelector
from club.gateway.chat.translate import translate
from club.gateway.upstreams.upstream import Upstream
from club.stacks.spec import StackSpec


def _refuse(message):
    raise jinja2.TemplateError(message)


@cache
def _compiled(source):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": datetime(2026, 1, 1).strftime}
    return environment.from_string(re.sub(r"{%-? *(end)?generation *-?%}", "", source))


def _as_engines_pass_it(message):
    content = message.get("content") or ""
    if isinstance(content, list):
        if any(part["type"] != "text" for part in content):
            _refuse("this model reads only text")
        content = "\n".join(part["text"] for part in content)
    calls = [
        call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"content": content} | ({"tool_calls": calls} if calls else {})


class TemplateServer(Client):
    """A server of a model without vision. It has the answers that a real one gives for Qwen3.6's vocabulary."""

    models = ({"id": "qwen"},)
    reply_start = "Hello"
    takes_token_limits = True
    takes_template_options = True
    takes_budgets = True

    def __init__(self, source, engine="vllm"):
        super().__init__("http://unused", None, ENGINES[engine])
        self._template = _compiled(source)
        self.token_ids = {"<think>": 248068, "</think>": 248069}

    def token_of(self, text):
        return self.token_ids.get(text)

    def raw_reply(self, messages, max_tokens):
        return self.reply_start

    def slot_count(self):
        return 1

    def prompt(self, chat):
        try:
            return self._template.render(
                messages=[_as_engines_pass_it(message) for message in chat["messages"]],
                tools=chat.get("tools"),
                add_generation_prompt=chat.get("add_generation_prompt", True),
                bos_token="<s>",
                eos_token="</s>",
                **chat.get("chat_template_kwargs", {}),
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise ServerError("server_error", str(error), "", 400) from None


def upstream_for(source, engine="vllm", **spec):
    return Upstream(TemplateServer(source, engine), StackSpec(**spec))


def translation_for(upstream, body):
    return translate(read_chat_request(body), ModelSelector(), upstream)
