"""The grammars that gates send: the real one behind a nonce, and a tightened one that ends in seconds."""

from dataclasses import dataclass

from club.client import Client
from club.gbnf.bound import longest
from club.gbnf.emit import emit
from club.gbnf.graph import combine
from club.gbnf.match import matches, starts
from club.gbnf.nodes import OPEN_TAG, Grammar, Text, seq
from club.gbnf.think import closing_with_token, join, naming_close_token, split
from club.gbnf.tighten import ignoring_spaces, tighten

_LINE_CHARS, _THINK_CHARS = 60, 320
_ANSWER_RUN_CHARS, _ANSWER_CHARS = 40, 120
_SPARE_TOKENS = 8


def prefixed(grammar: Grammar, words: str) -> Grammar:
    return combine(lambda root: seq(Text(words), root), grammar)


def for_server(grammar: Grammar, client: Client) -> str:
    """In the server's dialect, closing the think block with the real token where the engine needs that."""
    if client.engine.splits_by_token and client.close_token is not None:
        grammar = closing_with_token(grammar, client.close_token)
    return emit(grammar, client.engine.dialect)


@dataclass(frozen=True)
class Probe:
    think: Grammar | None  # None for a grammar that shapes only the answer
    answer: Grammar

    @classmethod
    def tightening(cls, grammar: Grammar, close_token: int | None) -> "Probe":
        halves = split(grammar if close_token is None else naming_close_token(grammar, close_token))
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


def fits(grammar: Grammar, text: str, cut_off: bool = False) -> bool:
    """White space aside, and with or without the opening tag, which an engine may have taken off."""
    loose, squeezed = ignoring_spaces(grammar), "".join(text.split())
    return any((starts if cut_off else matches)(loose, lead + squeezed) for lead in ("", OPEN_TAG))
