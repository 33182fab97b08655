"""Real xgrammar on Qwen3.6's vocabulary, driven token by token as vLLM drives it."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import MagicMock

import numpy as np

from benchmarks import qwen

Tags = tuple[tuple[str, int], ...]  # each with its id


@cache
def xgrammar() -> Any:
    """It imports torch and transformers, several GB that neither its compiler nor its matcher uses."""
    import_module("tvm_ffi")  # first, or it would take the placeholder for torch
    unused = ("torch", "transformers")
    sys.modules.update({name: MagicMock(Tensor=type("Tensor", (), {})) for name in unused})
    try:
        return import_module("xgrammar")
    finally:
        for name in unused:
            del sys.modules[name]


@cache
def _vocabulary(more_tags: Tags = ()) -> Any:
    pieces = [b""] * qwen.SIZE  # vLLM blanks the control tokens too
    for piece, number in qwen.ranks().items():
        pieces[number] = piece
    for tag in qwen.VISIBLE_TAGS:
        pieces[qwen.ADDED_TOKENS[tag]] = tag.encode()
    for tag, number in more_tags:
        pieces[number] = tag.encode()
    return xgrammar().TokenizerInfo(pieces, vocab_size=qwen.SIZE, stop_token_ids=[qwen.END_OF_TURN])


@dataclass(frozen=True)
class Followed:
    accepted: int  # tokens, before the first that the grammar refused
    mask_s: list[float]  # CPU time for each


class CompiledGrammar:
    def __init__(self, text: str, more_tags: Tags = (), *, is_structural_tag: bool = False) -> None:
        compiler = xgrammar().GrammarCompiler(_vocabulary(more_tags), max_threads=1)
        began = time.process_time()
        self._compiled = compiler.compile_structural_tag(text) if is_structural_tag else compiler.compile_grammar(text)
        self.compile_s = time.process_time() - began

    def follow(self, tokens: Sequence[int], limit_s: float = 20) -> Followed:
        matcher = xgrammar().GrammarMatcher(self._compiled)
        mask = np.zeros((1, qwen.SIZE // 32), np.int32)
        times: list[float] = []
        for number, token in enumerate(tokens):
            began = time.process_time()
            matcher.fill_next_token_bitmask(mask)
            times.append(time.process_time() - began)
            is_allowed = mask[0, token // 32] >> (token % 32) & 1
            if not (is_allowed and matcher.accept_token(token)) or sum(times) > limit_s:
                return Followed(number, times)
        return Followed(len(tokens), times)

    def allows(self, reply: str) -> bool:
        tokens = [*qwen.encode(reply), qwen.END_OF_TURN]
        return self.follow(tokens).accepted == len(tokens)
