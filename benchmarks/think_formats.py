"""What the scratchpad costs vLLM's grammar engine once it is fitted to each known way of marking the thinking.

The vocabulary is Qwen3.6's with that format's tags added, so the formats differ in nothing else.
"""

import re
from statistics import mean, median

from benchmarks import qwen
from benchmarks.grammar import REPLIES, ROUNDS, as_sent
from benchmarks.masks import CompiledGrammar, Followed
from club.engines import ENGINES
from club.engines.client import Client
from club.engines.think_detection import ModelThinking
from club.engines.think_format import KNOWN_FORMATS, TAG, ThinkFormat
from club.thinking.grammars import load_built_in
from club.thinking.request import ThinkingMode, ThinkingRequest

_FIRST_UNUSED_ID = qwen.SIZE - 20
_SCRATCHPAD = load_built_in("scratchpad")


class OfflineVllm(Client):
    """Answers what fitting a grammar asks, for a model that opens its thinking itself."""

    is_gateway = False
    takes_token_limits = True

    def __init__(self, marks: ThinkFormat) -> None:
        super().__init__("", None, ENGINES["vllm"])
        self._thinking = ModelThinking(marks, opened_when=frozenset())
        tags = TAG.findall(marks.opening + marks.closing + marks.answer_opening + marks.answer_closing)
        self.ids = {
            tag: qwen.ADDED_TOKENS.get(tag, _FIRST_UNUSED_ID + number)
            for number, tag in enumerate(dict.fromkeys([*tags, *marks.call_tags]))
        }

    @property
    def template_thinking(self) -> ModelThinking:
        return self._thinking

    @property
    def thinking(self) -> ModelThinking:
        return self._thinking

    def token_of(self, text: str) -> int | None:
        return self.ids.get(text)

    def encode(self, text: str) -> list[int]:
        parts = re.split(f"({TAG.pattern})", text)
        return [token for part in parts for token in ([self.ids[part]] if part in self.ids else qwen.encode(part))]

    def scratchpad(self) -> CompiledGrammar:
        """Compiled from the request's own fields."""
        [(kind, text)] = ThinkingRequest(ThinkingMode(grammar=_SCRATCHPAD), self).fields["structured_outputs"].items()
        return CompiledGrammar(text, tuple(self.ids.items()), is_structural_tag=kind == "structural_tag")


def in_format(reply: str, marks: ThinkFormat) -> str:
    plan, _, answer = reply.partition("</think>\n\n")
    return f"{marks.opening}{plan}{marks.closing}{marks.answer_opening or chr(10)}{answer}{marks.answer_closing}"


def _mask_ms(followed: Followed, tokens: list[int]) -> float:
    if followed.accepted < len(tokens):
        raise RuntimeError(f"refused or too slow after {followed.accepted} of {len(tokens)} tokens")
    return mean(followed.mask_s) * 1000


def main() -> None:
    print(f"\nThe fitted scratchpad against the published one (CPU time; medians of {ROUNDS} interleaved rounds)")
    published = CompiledGrammar(as_sent(_SCRATCHPAD.as_published()))
    usual_tokens = qwen.encode(REPLIES["scratchpad"])
    for marks in KNOWN_FORMATS.values():
        if ENGINES["vllm"].why_no_grammars(marks):
            continue
        server = OfflineVllm(marks)
        fitted = server.scratchpad()
        tokens = server.encode(in_format(REPLIES["scratchpad"], marks))
        rounds = [
            (_mask_ms(published.follow(usual_tokens), usual_tokens), _mask_ms(fitted.follow(tokens), tokens))
            for _ in range(ROUNDS)
        ]
        published_ms, fitted_ms = map(median, zip(*rounds, strict=True))
        name = f"{marks.closing}{marks.answer_closing}"
        print(
            f"  {name:<48}mask {fitted_ms:.3f} ms, {fitted_ms / published_ms:.2f}x as published"
            f"  compile {fitted.compile_s:.2f} s"
        )


if __name__ == "__main__":
    main()
