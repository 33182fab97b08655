"""A tool call comes back well formed, streamed too."""

import json

from club.engines.replies import Reply
from club.errors import shorten
from club.gates.context import GateContext, question
from club.gates.verdicts import Fail

TOOL = "get_weather"
_REQUEST = {
    "messages": question(f"What is the weather in Oslo right now? Call {TOOL} to find out."),
    "tools": [
        {
            "type": "function",
            "function": {
                "name": TOOL,
                "description": "The current weather in a city.",
                "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
            },
        }
    ],
    "tool_choice": "auto",  # as clients send it: "required" would let a grammar do the parser's work
}
_MAX_TOKENS = 96


def tools(context: GateContext) -> str:
    fields = _REQUEST | context.client.thinking_fields(False)
    fix = context.client.engine.no_tools_fix
    _check(context.generate(_MAX_TOKENS, fields), "The reply", fix)
    _check(context.generate(_MAX_TOKENS, fields | {"stream": True}), "The streamed reply", f"{fix} Or try draft=0.")
    return f"{TOOL} was called with valid arguments, whole and streamed"


def _check(reply: Reply, which: str, fix: str) -> None:
    if not reply.tool_calls or "<tool_call>" in reply.content:
        raise Fail(f"{which} holds text where a tool call should be: {shorten(reply.content)}.", fix)
    function = reply.tool_calls[0].get("function", {})
    try:
        is_valid = function["name"] == TOOL and isinstance(json.loads(function["arguments"])["city"], str)
    except (ValueError, LookupError, TypeError):
        is_valid = False
    if not is_valid:
        raise Fail(f"{which} holds a malformed tool call: {shorten(json.dumps(function), 100)}.", fix)
