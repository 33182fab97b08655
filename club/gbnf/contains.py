"""Whether some text of a grammar contains a given word.

Each node is summed up by what it can do to a search for the word: for each state of the search (the number of letters
matched so far), the set of states that it can lead to, as a bit mask.
"""

from collections.abc import Mapping
from functools import cache, reduce

from club.gbnf.graph import components, solve, uses
from club.gbnf.match import as_text
from club.gbnf.nodes import ROOT, Chars, Grammar, Node, Ref, Repeat, Seq, Text, Token, children

Effect = tuple[int, ...]


def rule_containing(grammar: Grammar, word: str) -> str | None:
    """The innermost rule that can write `word`, if the root can. The word's first letter must not recur in it."""
    search = _Search(word)
    effects = solve(grammar, search.effect, search.nothing)
    found = [name for group in components(uses(grammar)) for name in group if effects[name][0] >> len(word)]
    return found[0] if ROOT in found else None


class _Search:
    def __init__(self, word: str) -> None:
        self._word = word
        self._states = range(len(word) + 1)
        self.nothing: Effect = (0,) * len(self._states)
        self._same: Effect = tuple(1 << state for state in self._states)
        # Large grammars have few distinct effects.
        self._then = cache(self._compose)
        self._of_chars = cache(self._chars)
        self._of_letter = cache(self._letter)

    def effect(self, node: Node, rules: Mapping[str, Effect]) -> Effect:
        if isinstance(node, Token) and (node.text is None or node.negated):
            return self._of_letter("\0")  # nothing is known of its letters, so it is not accused
        node = as_text(node)
        if isinstance(node, Ref):
            return rules[node.name]
        if isinstance(node, Text):
            return reduce(self._then, map(self._of_letter, node.value))
        if isinstance(node, Chars):
            return self._of_chars(node)
        parts = [self.effect(child, rules) for child in children(node)]
        if isinstance(node, Seq):
            return reduce(self._then, parts, self._same)
        if isinstance(node, Repeat):
            optional = len(self._states) if node.high is None else min(node.high - node.low, len(self._states))
            return self._then(self._power(parts[0], node.low), self._power(_either(parts[0], self._same), optional))
        return reduce(_either, parts, self.nothing)

    def _letter(self, char: str) -> Effect:
        word = self._word
        restart = int(char == word[0])
        return (*(1 << (at + 1 if word[at] == char else restart) for at in range(len(word))), 1 << len(word))

    def _chars(self, node: Chars) -> Effect:
        letters = {char for char in self._word if char in node}
        has_others = sum(high - low + 1 for low, high in node.ranges) > len(letters)
        return reduce(_either, map(self._of_letter, [*letters, *("\0" if has_others else "")]))

    def _compose(self, first: Effect, second: Effect) -> Effect:
        return tuple(
            reduce(int.__or__, (second[state] for state in self._states if reached >> state & 1), 0)
            for reached in first
        )

    def _power(self, effect: Effect, times: int) -> Effect:
        total = self._same
        while times:
            total = self._then(total, effect) if times & 1 else total
            effect = self._then(effect, effect)
            times = times >> 1
        return total


def _either(first: Effect, second: Effect) -> Effect:
    return first if first == second else tuple(map(int.__or__, first, second))
