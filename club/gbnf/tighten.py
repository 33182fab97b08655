"""A short, finite part of a grammar's language, so that a probe ends in seconds whatever the model writes."""

from collections.abc import Mapping
from typing import NamedTuple

from club.gbnf.bound import longest, longest_by_rule, longest_of
from club.gbnf.graph import components, is_cycle, productive_rules, trimmed, uses
from club.gbnf.match import as_text
from club.gbnf.nodes import (
    NEVER,
    ROOT,
    Chars,
    Choice,
    Grammar,
    Names,
    Node,
    Ref,
    Repeat,
    Seq,
    Text,
    Token,
    choice,
    intersect,
    repeat,
    rewrite,
    text,
    without_annotation,
)

# Printable ASCII without "<": at most one token a character, and no tag can form.
PLAIN = ((ord(" "), ord("<") - 1), (ord("<") + 1, ord("~")))


class _Limits(NamedTuple):
    run: int  # repeats of one character
    rounds: int  # repeats of anything longer
    depth: int  # recursion


def tighten(grammar: Grammar, run: int, aim: int) -> Grammar:
    """Runs of at most `run` characters, and tighter still until no text is longer than `aim`, if that can be."""
    narrow = trimmed(grammar.rewritten(without_annotation).rewritten(_narrowed))
    for limits in (_Limits(run, 2, 4), _Limits(run // 3, 2, 2), _Limits(run // 8, 1, 1), _Limits(0, 0, 0)):
        tight = _without_long_parts(_capped(_unrolled(narrow, limits.depth), limits), aim)
        length = longest(tight)
        if isinstance(length, int) and length <= aim:
            break
    return tight


def ignoring_spaces(grammar: Grammar) -> Grammar:
    """For text with all white space removed: engines trim it around the tags, each in its own way."""

    def squeeze(node: Node) -> Node:
        if isinstance(node, Text):
            return text("".join(node.value.split()))
        if isinstance(node, Chars) and any(space in node for space in " \t\r\n"):
            return repeat(node, 0, 1)
        return node

    return grammar.rewritten(as_text).rewritten(squeeze)


def _narrowed(node: Node) -> Node:
    if isinstance(node, Token) and node.negated:
        return Chars(PLAIN)
    if isinstance(node, Chars):
        plain = intersect(node, PLAIN)
        return node if plain is NEVER else plain
    if isinstance(node, Choice) and any(isinstance(option, Chars) for option in node.options):
        return choice(*[option for option in node.options if not _opens_angle(option)])
    return node


def _opens_angle(node: Node) -> bool:
    first = node.items[0] if isinstance(node, Seq) and node.items else node
    return isinstance(first, Text) and first.value.startswith("<")


def _unrolled(grammar: Grammar, depth: int) -> Grammar:
    """Copies each recursive rule once a level. The last level keeps only references that lead towards an end."""
    edges = uses(grammar)
    ranks = productive_rules(grammar)
    names = Names(grammar.rules)
    rules = dict(grammar.rules)
    for group in components(edges):
        if is_cycle(group, edges):
            levels = [{name: names.fresh(name) if level else name for name in group} for level in range(depth + 1)]
            for name in group:
                towards_end = {
                    used: Ref(levels[depth][used]) if ranks[used] < ranks[name] else NEVER
                    for used in edges[name]
                    if used in levels[0]
                }
                for level, copies in enumerate(levels):
                    targets = towards_end if level == depth else {u: Ref(levels[level + 1][u]) for u in towards_end}
                    rules[copies[name]] = _pointing(grammar.rules[name], targets)
    return trimmed(Grammar(rules))


def _pointing(body: Node, targets: Mapping[str, Node]) -> Node:
    return rewrite(body, lambda node: targets.get(node.name, node) if isinstance(node, Ref) else node)


def _capped(grammar: Grammar, limits: _Limits) -> Grammar:
    lengths = longest_by_rule(grammar)

    def cap(node: Node) -> Node:
        if not isinstance(node, Repeat):
            return node
        high = max(node.low, limits.run if longest_of(node.item, lengths, ROOT) == 1 else limits.rounds)
        return repeat(node.item, node.low, high if node.high is None else min(node.high, high))

    return trimmed(grammar.rewritten(cap))


def _without_long_parts(grammar: Grammar, aim: int) -> Grammar:
    """Drops what is optional and too long all by itself."""
    lengths = longest_by_rule(grammar)

    def is_long(node: Node) -> bool:
        length = longest_of(node, lengths, ROOT)
        return not isinstance(length, int) or length > aim

    def drop(node: Node) -> Node:
        if isinstance(node, Repeat) and is_long(node.item):
            return repeat(node.item, node.low, node.low)
        if isinstance(node, Choice):
            return choice(*([option for option in node.options if not is_long(option)] or node.options))
        return node

    return trimmed(grammar.rewritten(drop))
