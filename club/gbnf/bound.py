"""The longest text that a grammar allows."""

from collections.abc import Mapping
from dataclasses import dataclass

from club.gbnf.graph import components, is_cycle, trimmed, uses
from club.gbnf.match import LONGEST_TOKEN, as_text
from club.gbnf.nodes import ROOT, Chars, Grammar, Node, Ref, Repeat, Seq, Text, Token, TokenLimit, children, repeat

# Doubling rules can describe lengths with thousands of digits; past this they all mean the same.
ASTRONOMICAL = 10**15


@dataclass(frozen=True)
class Unbounded:
    rule: str  # the one to blame


Length = int | Unbounded


def longest(grammar: Grammar) -> Length:
    """In characters."""
    return longest_by_rule(trimmed(grammar))[ROOT]


def most_tokens(grammar: Grammar) -> Length:
    """In the worst case, where each byte outside a token limit is a token of its own."""

    def one_letter_a_token(node: Node) -> Node:
        match node:
            case TokenLimit():
                return repeat(Text("x"), 0, node.max_tokens)
            case Chars():
                return Text("x" * (1 if node.ranges[-1][1] < 128 else 4))
            case Text():
                return Text("x" * len(node.value.encode(errors="surrogatepass")))
            case Token():
                return Text("x")
        return node

    return longest(grammar.rewritten(one_letter_a_token))


def longest_by_rule(grammar: Grammar) -> dict[str, Length]:
    """Every rule must be able to finish: see `trimmed`."""
    edges = uses(grammar)
    lengths: dict[str, Length] = {}
    for group in components(edges):
        lengths |= dict.fromkeys(group, 0)
        best = _largest([longest_of(grammar.rules[name], lengths, name) for name in group])
        if is_cycle(group, edges) and not isinstance(best, Unbounded):
            # Rules in a cycle share one bound, unless a trip round the cycle can add to it.
            lengths |= dict.fromkeys(group, best)
            for name in group:
                if best == ASTRONOMICAL or _largest([longest_of(grammar.rules[name], lengths, name), best]) != best:
                    best = Unbounded(name)
                    break
        lengths |= dict.fromkeys(group, best)
    return lengths


def longest_of(node: Node, lengths: Mapping[str, Length], rule: str) -> Length:
    node = as_text(node)
    if isinstance(node, Ref):
        return lengths[node.name]
    if isinstance(node, Text | Chars):
        return len(node.value) if isinstance(node, Text) else 1
    parts = [longest_of(child, lengths, rule) for child in children(node)]
    largest = _largest(parts)
    if isinstance(node, TokenLimit):
        limit = node.max_tokens * LONGEST_TOKEN
        return limit if isinstance(largest, Unbounded) else min(largest, limit)
    if isinstance(largest, Unbounded) or largest == 0:
        return largest
    if isinstance(node, Repeat):
        return Unbounded(rule) if node.high is None else min(largest * node.high, ASTRONOMICAL)
    if isinstance(node, Seq):
        return min(sum(part for part in parts if isinstance(part, int)), ASTRONOMICAL)
    return largest


def _largest(lengths: list[Length]) -> Length:
    finite = [length for length in lengths if isinstance(length, int)]
    return next((length for length in lengths if isinstance(length, Unbounded)), max(finite, default=0))
