"""Finds the shapes that make xgrammar slow on a large vocabulary.

xgrammar works out in advance which tokens a rule allows. A token that outlasts the rule cannot be judged in advance, so
where a repeated part can end after any letter, nearly the whole vocabulary is checked again for every token.
"""

from collections.abc import Mapping

from club.gbnf.bound import Length, longest_by_rule, longest_of
from club.gbnf.dialect import Finding
from club.gbnf.fast import counted_lines
from club.gbnf.graph import is_nullable, nullable_rules, solve, trimmed
from club.gbnf.lint import MAX_OF_A_KIND
from club.gbnf.nodes import Annotated, Chars, Grammar, Node, Ref, Repeat, Seq, Text, children, walk
from club.gbnf.source import Source

_LETTER = "e"  # stands for ordinary text
_FEW_REPEATS = 4
_QUICK_TO_COMPILE = 32  # characters in a counted run

_COUNTED_LINE = (
    "As written, the rule {} costs vLLM over a second a token. club rewrites it for the requests that it sends.",
    "Give other clients the output of `club grammar convert --engine vllm`.",
)
_SMALL_PIECES = (
    "The rule {} repeats a part that can end after any letter, which can cost vLLM seconds a token.",
    r"Repeat a single character class, as in [^\n<]{1,600}, or copy scratchpad's rules for a line.",
)
_COUNTED_CLASS = (
    "The rule {} counts letters from a list, which takes vLLM several seconds to compile.",
    r"List what is not allowed instead, as in [^\n<]{1,600}.",
)


def slow_shapes(source: Source, engine: str) -> list[Finding]:
    grammar = trimmed(source.grammar)
    lines = counted_lines(grammar)
    slow = dict.fromkeys(lines, _COUNTED_LINE)
    rest = trimmed(Grammar({**grammar.rules, **dict.fromkeys(lines, Text("\n"))}))
    shapes = _Shapes(rest)
    for name, body in rest.rules.items():
        for node in walk(body):
            if cost := shapes.cost_of(node, name):
                slow.setdefault(name, cost)
    return [
        source.finding("warning", source.definitions[name], message.format(name), fix, engine)
        for name, (message, fix) in list(slow.items())[:MAX_OF_A_KIND]
    ]


class _Shapes:
    def __init__(self, grammar: Grammar) -> None:
        self._rules = grammar.rules
        self._nullable = nullable_rules(grammar)
        self._lengths: Mapping[str, Length] = longest_by_rule(grammar)
        self._one_letter = solve(grammar, self._can_be_one_letter, False)

    def cost_of(self, node: Node, rule: str) -> tuple[str, str] | None:
        if not isinstance(node, Repeat) or isinstance(node, Annotated):
            return None
        if (node.high is not None and node.high <= _FEW_REPEATS) or not self._can_be_one_letter(
            node.item, self._one_letter
        ):
            return None
        if longest_of(node.item, self._lengths, rule) != 1:
            return _SMALL_PIECES
        item = self._rules[node.item.name] if isinstance(node.item, Ref) else node.item
        is_ascii_list = isinstance(item, Chars) and item.ranges[-1][1] < 128
        return _COUNTED_CLASS if is_ascii_list and (node.high or 0) > _QUICK_TO_COMPILE else None

    def _can_be_one_letter(self, node: Node, rules: Mapping[str, bool]) -> bool:
        if isinstance(node, Chars):
            return _LETTER in node
        if isinstance(node, Ref):
            return rules[node.name]
        parts = children(node)
        if isinstance(node, Seq):
            required = [part for part in parts if not is_nullable(part, self._nullable)]
            parts = () if len(required) > 1 else tuple(required) or parts
        elif isinstance(node, Repeat) and node.low > 1 and not is_nullable(node.item, self._nullable):
            parts = ()
        return any(self._can_be_one_letter(part, rules) for part in parts)
