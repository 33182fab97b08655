"""The first token of a long conversation after a return to SmolLM3-3B: with and without `keep_cache`, and on Ollama.

A CPU takes minutes to process the conversation, so each way is measured once. An engine that keeps nothing when it
stops is not sent the earlier turn.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import requests

from benchmarks.harness import Bench, bench
from club.engines.base import Json, thinking_fields
from club.engines.client import Client
from club.engines.replies import Reply
from club.stacks.conversations import saved_conversations

from support import current_engine, ollama, smollm3

_LIMIT_S = 3600
_CONTEXT = 8192
_REPLY_TOKENS = 16


@dataclass(frozen=True)
class _Return:
    ready_s: float  # until the model is loaded, and for club also gated and restored
    first_token_s: float  # from the request


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _ledger(client: Client, tokens: int) -> str:
    def text(lines: int) -> str:
        return "".join(f"On day {day}, the shop sold {day * 37 % 90 + 10} lamps.\n" for day in range(1, lines + 1))

    return text(tokens * 100 // len(client.tokens(text(100)) or ()))


def _ask(client: Client, messages: list[Json]) -> tuple[Reply, float]:
    body = {"messages": messages, "temperature": 0, "max_tokens": _REPLY_TOKENS} | thinking_fields(False)
    arrivals = [time.perf_counter()]
    reply = client.stream(body, _LIMIT_S, lambda _: arrivals.append(time.perf_counter()))
    return reply, arrivals[1] - arrivals[0]


def _on_club(rig: Bench, tokens: int, threads: int) -> tuple[_Return, _Return, str]:
    """With keep_cache and without. Also returns the prompt of the turn that was timed."""
    client = Client(f"http://127.0.0.1:{rig.port}")
    rig.env["CLUB_CPU_IMAGE"] = current_engine.image(rig.daemon)
    settings = [f"port={rig.port}", "gpu=none", f"threads={threads}", f"context={_CONTEXT}", "skip_gates=parse,fire"]

    def switch(keep_cache: str) -> None:
        rig.club("switch", str(smollm3.q4_0()), *(f"--set={each}" for each in (*settings, f"keep_cache={keep_cache}")))

    switch("on")
    first = [{"role": "user", "content": f"{_ledger(client, tokens)}\nHow many lamps were sold on day 2?"}]
    answered = {"role": "assistant", "content": _ask(client, first)[0].content}
    second = [*first, answered, {"role": "user", "content": "And on day 3?"}]
    _ask(client, first)
    uninterrupted, _ = _ask(client, second)
    _ask(client, first)  # so that the second turn is new to the slot again

    away_s = _seconds(lambda: rig.club("switch", "demo/mtp"))
    saved_mb = sum(saved.bytes for saved in saved_conversations(rig.home)) / 1e6
    ready_s = _seconds(lambda: switch("on"))
    reply, first_token_s = _ask(client, second)
    kept = _Return(ready_s, first_token_s)
    print(f"\nWith keep_cache, {reply.timings['cache_n']:,} of {reply.usage['prompt_tokens']:,} tokens were cached.")
    print(f"  The answer is {'the same as' if reply.content == uninterrupted.content else 'NOT as'} without a switch.")

    rig.club("switch", "demo/mtp")
    ready_s = _seconds(lambda: switch("off"))
    plain = _Return(ready_s, _ask(client, second)[1])
    prompt = client.prompt({"messages": second} | thinking_fields(False))
    plain_away_s = _seconds(lambda: rig.club("switch", "demo/mtp"))
    print(f"  The switch away saved {saved_mb:.0f} MB and took {away_s:.1f} s, against {plain_away_s:.1f} s without.")
    return kept, plain, prompt


def _on_ollama(rig: Bench, prompt: str, threads: int) -> _Return:
    with ollama.serving(rig.folder / "ollama") as server:
        server.create("smollm3", smollm3.q4_0(), f"PARAMETER num_thread {threads}", f"PARAMETER num_ctx {_CONTEXT}")

        def generate(**fields: object) -> None:
            body = {"model": "smollm3", "stream": False, "options": {"temperature": 0, "num_predict": 1}, **fields}
            reply = requests.post(f"{server.url}/api/generate", json=body, timeout=_LIMIT_S)
            if not reply.ok:
                raise RuntimeError(reply.text)

        return _Return(_seconds(generate), _seconds(lambda: generate(prompt=prompt, raw=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4000)
    parser.add_argument("--threads", type=int, default=psutil.cpu_count())
    options = parser.parse_args()
    with bench() as rig:
        kept, plain, prompt = _on_club(rig, options.tokens, options.threads)
        returns = {"keep_cache=off": plain, "keep_cache=on": kept}
        returns[f"Ollama {ollama.VERSION}"] = _on_ollama(rig, prompt, options.threads)
    print(f"\nA return to SmolLM3-3B (seconds; {options.threads} threads)")
    for name, each in returns.items():
        whole = (each.ready_s + each.first_token_s) / (plain.ready_s + plain.first_token_s)
        first_token = f"{each.first_token_s:.1f} ({each.first_token_s / plain.first_token_s:.3f}x)"
        print(f"  {name:<16}ready after {each.ready_s:.1f}, first token after {first_token} more; {whole:.3f}x in all")


if __name__ == "__main__":
    main()
