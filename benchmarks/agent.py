"""A tool conversation through the gateway, on llama-server with Qwen3.6's template: cache use, and plan-then-answer."""

import time
from collections import defaultdict
from typing import Any

import requests

from benchmarks import qwen
from benchmarks.gateway import running
from benchmarks.harness import CLUB, bench, report
from club.rig.host import free_port

TURNS = 20
ROUNDS = 9
_PLAN = 'root ::= "PLAN: " [a-z ]{200} "\\n</think>\\n\\n" [^\\x00]+'
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": f"tool{number}", "description": "Reads a file.", "parameters": _PARAMETERS},
    }
    for number in range(10)
]
_REQUEST = {"model": "any:plan", "tools": _TOOLS, "temperature": 0, "ignore_eos": True}


def _chat(port: int, **fields: Any) -> Any:
    response = requests.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=_REQUEST | fields, timeout=600)
    if not response.ok:
        raise RuntimeError(response.text)
    if response.headers["X-Club-Thinking"] != "plan":
        raise RuntimeError(f"the gateway applied {response.headers['X-Club-Thinking']}")
    return response.json()


def _conversation(port: int) -> None:
    """The model cannot call tools, so each call is written for it. Every fifth turn brings a new question."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Read the files."}]
    shares = []
    previous = 0
    for turn in range(TURNS):
        reply = _chat(port, messages=messages, max_tokens=260)
        if previous:
            shares.append(min(1, reply["usage"]["prompt_tokens_details"]["cached_tokens"] / previous))
        previous = reply["usage"]["prompt_tokens"]
        call = {"id": str(turn), "type": "function", "function": {"name": "tool0", "arguments": '{"path": "a"}'}}
        messages.append(reply["choices"][0]["message"] | {"tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(turn), "content": f"Line {turn}.\n" * 20})
        if turn % 5 == 4:
            messages += [{"role": "system", "content": "Keep going."}, {"role": "user", "content": "And the next?"}]
    print(f"\nOf the previous turn's prompt, over {TURNS} turns up to {previous:,} tokens, the cache gave:")
    print(f"  mean {sum(shares) / len(shares):.1%}  least {min(shares):.1%}")


def _overhead(port: int, title: str, tokens: int) -> None:
    """With `tool_choice: none` the prompt is the same, and the grammar goes in one request."""
    times = defaultdict(list)
    messages = [{"role": "user", "content": "Read the files."}]
    _chat(port, messages=messages, max_tokens=2)
    for name, choice in [("one request", "none"), ("plan, then answer", "auto")] * ROUNDS:
        began = time.perf_counter()
        reply = _chat(port, messages=messages, max_tokens=tokens, tool_choice=choice)
        times[name].append(time.perf_counter() - began)
        if reply["usage"]["completion_tokens"] != tokens or not reply["choices"][0]["message"]["content"]:
            raise RuntimeError(f"{name} did not write a plan and an answer of {tokens} tokens together")
    report(f"{tokens} tokens on {title}", times, "one request")


def main() -> None:
    with bench() as rig:
        (rig.folder / "qwen.jinja").write_text(qwen.chat_template())
        files = {"grammars/plan.gbnf": _PLAN, "variants/long.yaml": "extends: demo/mtp\nmodel: {name: long}"}
        for name, text in files.items():
            (rig.home.config / name).parent.mkdir(parents=True, exist_ok=True)
            (rig.home.config / name).write_text(text)
        template = ("--set", "chat_template=qwen.jinja")
        longer = ("--set", "context=32k", "--set", "extra_args=--override-kv qwen35.context_length=int:32768")
        rig.club("switch", "long", *template, *longer, "--set", f"model_dir={rig.home.cache / 'models'}")
        port = free_port()
        with running(rig, [CLUB, "gateway", "--port", str(port)], port):
            _conversation(port)
            _overhead(port, "the tiny hybrid model", 400)


if __name__ == "__main__":
    main()
