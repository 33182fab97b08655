"""The shortened grammar that the `fire` gate sends, which ends in seconds whatever the model writes."""

from dataclasses import dataclass

from club.engines.client import Client
from club.gbnf.bound import most_tokens
from club.gbnf.dialect import Quirk
from club.gbnf.fast import tokens_for
from club.gbnf.graph import trimmed
from club.gbnf.nodes import Chars, Grammar, Names, Node, Ref, Repeat, chars, complement, repeat, token_limit
from club.gbnf.think import join
from club.gbnf.tighten import PLAIN, tighten
from club.thinking.fitting import prefixed, split_think_block

_LINE_CHARS = 60
_THINK_CHARS = 320
_ANSWER_RUN_CHARS = 40
_ANSWER_CHARS = 120
_BRIEF_DIVISOR = 8
_SPARE_TOKENS = 32  # xgrammar lets a line run past its limit until a character is complete
_TAGLESS_TEXT = repeat(complement(chars([(ord("\n"), ord("\n")), (ord("<"), ord("<"))])), 1, None)


@dataclass(frozen=True)
class Probe:
    think: Grammar | None  # None for a grammar that shapes only the answer
    answer: Grammar

    @classmethod
    def tightening(cls, grammar: Grammar, client: Client, is_brief: bool = False) -> "Probe":
        def shortened(part: Grammar, run: int, aim: int) -> Grammar:
            tight = tighten(part, run // _BRIEF_DIVISOR, aim // _BRIEF_DIVISOR) if is_brief else tighten(part, run, aim)
            if client.engine.dialect.refuses(Quirk.TOKEN_LIMIT):
                return tight
            limited = _counted_in_tokens(tight)
            return limited if limited != tight and client.takes_token_limits else tight

        halves = split_think_block(grammar, client)
        if halves is None:
            return cls(None, shortened(Grammar(grammar.rules), _ANSWER_RUN_CHARS, _THINK_CHARS))
        think = shortened(halves.think, _LINE_CHARS, _THINK_CHARS)
        return cls(think, shortened(halves.answer, _ANSWER_RUN_CHARS, _ANSWER_CHARS))

    def starting_with(self, words: str) -> "Probe":
        if self.think is None:
            return Probe(None, prefixed(self.answer, words))
        return Probe(prefixed(self.think, words), self.answer)

    @property
    def whole(self) -> Grammar:
        return self.answer if self.think is None else join(self.think, self.answer)

    @property
    def max_tokens(self) -> int:
        tokens = most_tokens(self.whole)
        assert isinstance(tokens, int), "a tightened grammar is finite"
        return tokens + _SPARE_TOKENS


def _counted_in_tokens(grammar: Grammar) -> Grammar:
    """xgrammar takes seconds to compile a counted run of ordinary characters, and no time for a limit in tokens."""
    names = Names(grammar.rules)
    runs: dict[str, Node] = {}

    def limited(node: Node) -> Node:
        if not isinstance(node, Repeat) or node.low > 1 or node.high is None or node.high == 1:
            return node
        if (grammar.rules[node.item.name] if isinstance(node.item, Ref) else node.item) != Chars(PLAIN):
            return node
        name = names.fresh("text")
        runs[name] = token_limit(_TAGLESS_TEXT, tokens_for(node.high))
        return repeat(Ref(name), node.low, 1)

    rules = grammar.rewritten(limited).rules
    return trimmed(Grammar({**rules, **runs}))
