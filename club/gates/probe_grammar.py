"""The grammars that gates send: the real one behind a nonce, and a tightened one that ends in seconds."""

from dataclasses import dataclass

from club.client import Client
from club.gbnf.bound import longest
from club.gbnf.nodes import Grammar
from club.gbnf.think import join
from club.gbnf.tighten import tighten
from club.thinking.control import halves_of, prefixed

_LINE_CHARS, _THINK_CHARS = 60, 320
_ANSWER_RUN_CHARS, _ANSWER_CHARS = 40, 120
_SPARE_TOKENS = 8


@dataclass(frozen=True)
class Probe:
    think: Grammar | None  # None for a grammar that shapes only the answer
    answer: Grammar

    @classmethod
    def tightening(cls, grammar: Grammar, client: Client) -> "Probe":
        halves = halves_of(grammar, client)
        if halves is None:
            return cls(None, tighten(Grammar(grammar.rules), _ANSWER_RUN_CHARS, _THINK_CHARS))
        think = tighten(halves.think, _LINE_CHARS, _THINK_CHARS)
        return cls(think, tighten(halves.answer, _ANSWER_RUN_CHARS, _ANSWER_CHARS))

    def starting_with(self, words: str) -> "Probe":
        if self.think is None:
            return Probe(None, prefixed(self.answer, words))
        return Probe(prefixed(self.think, words), self.answer)

    @property
    def whole(self) -> Grammar:
        return self.answer if self.think is None else join(self.think, self.answer)

    def max_tokens(self, sent: str) -> int:
        """Above the worst case, in which each byte is a token."""
        length = longest(self.whole)
        assert isinstance(length, int), "a tightened grammar is finite"
        is_ascii = sent.isascii() and "\\u" not in sent.replace("\\u005E", "") and "\\U" not in sent
        return length * (1 if is_ascii else 4) + _SPARE_TOKENS
