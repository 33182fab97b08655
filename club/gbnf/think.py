"""Cuts a grammar at its `</think>`: what it allows before the tag, and after."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from club.gbnf.graph import combine, finishing_order, reverse, trimmed, uses
from club.gbnf.nodes import (
    CLOSE_TAG,
    EMPTY,
    NEVER,
    ROOT,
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
    repeat,
    seq,
    text,
    walk,
)

_LONG_PART = 24  # nodes


@dataclass(frozen=True)
class Halves:
    think: Grammar
    answer: Grammar
    unclosed: Grammar | None  # the texts in which the grammar never writes the tag
    origins: dict[str, str]  # for each rule made by the cut, the author's rule that it came from


def split(grammar: Grammar) -> Halves | None:
    """None if the grammar never writes the tag."""
    return _Cutter(trimmed(Grammar(grammar.rules))).halves()


def join(think: Grammar, answer: Grammar) -> Grammar:
    return combine(lambda before, after: seq(before, Text(CLOSE_TAG), after), think, answer)


def naming_close_token(grammar: Grammar, token_id: int) -> Grammar:
    """Makes the token with this id known as the closing tag, and the other way round."""

    def name(node: Node) -> Node:
        if isinstance(node, Token) and (node.id == token_id or node.text == CLOSE_TAG):
            return replace(node, text=CLOSE_TAG, id=token_id)
        return node

    return grammar.rewritten(name)


def closing_with_token(grammar: Grammar, token_id: int) -> Grammar:
    """Replaces the quoted tag, which a model could spell from ordinary tokens, by the real token."""

    def close(node: Node) -> Node:
        if not (isinstance(node, Text) and CLOSE_TAG in node.value):
            return node
        first, *others = node.value.split(CLOSE_TAG)
        return seq(text(first), *[seq(Token(CLOSE_TAG, token_id), text(other)) for other in others])

    return naming_close_token(grammar, token_id).rewritten(close)


def with_optional_blank_lines(grammar: Grammar) -> Grammar:
    """Lets the model choose whether a blank line stands before the tag, and after it.

    Models differ in that, and one that is forced out of its habit may not see that its thinking has ended.
    """
    blank = repeat(Text("\n"), 0, 1)

    def closed(after: str) -> Node:
        if after.startswith("\n\n"):
            return seq(blank, Text(CLOSE_TAG + "\n"), blank, text(after[2:]))
        return seq(blank, Text(CLOSE_TAG + after))

    def loosen(node: Node) -> Node:
        if not (isinstance(node, Text) and CLOSE_TAG in node.value):
            return node
        first, *others = node.value.split(CLOSE_TAG)
        return seq(text(first), *map(closed, others))

    return grammar.rewritten(loosen)


def _is_tag(node: Node) -> bool:
    if isinstance(node, Token):
        return node.text == CLOSE_TAG and not node.negated
    return isinstance(node, Text) and CLOSE_TAG in node.value


class _Cut(NamedTuple):
    before: Node  # up to the first tag, in the texts that have one
    after: Node
    without: Node  # the texts that have none


class _Cutter:
    def __init__(self, grammar: Grammar) -> None:
        self._names = Names(grammar.rules)
        self._grammar = grammar
        self._rules = dict(grammar.rules)
        self._origins: dict[str, str] = {}
        tagged = [name for name, body in grammar.rules.items() if any(map(_is_tag, walk(body)))]
        self._cuts = {
            name: [self._fresh(name, part) for part in ("think", "answer", "open")]
            for name in finishing_order(reverse(uses(grammar)), tagged, set())
        }

    def halves(self) -> Halves | None:
        if ROOT not in self._cuts:
            return None
        for name, parts in self._cuts.items():
            cut = self._cut(self._grammar.rules[name], name)
            self._rules |= dict(zip(parts, cut, strict=True))
        think, answer, unclosed = (self._rooted(part) for part in self._cuts[ROOT])
        return Halves(think, answer, None if unclosed.rules[ROOT] is NEVER else unclosed, self._origins)

    def _fresh(self, origin: str, part: str) -> str:
        name = self._names.fresh(f"{origin}-{part}")
        self._origins[name] = origin
        return name

    def _rooted(self, start: str) -> Grammar:
        whole = self._names.fresh("whole")
        self._origins[whole] = ROOT
        moved = Grammar(self._rules).rewritten(lambda node: Ref(whole) if node == Ref(ROOT) else node).rules
        return trimmed(Grammar({**moved, whole: moved[ROOT], ROOT: moved[start]}))

    def _cut(self, node: Node, rule: str) -> _Cut:
        match node:
            case Ref() if node.name in self._cuts:
                return _Cut(*map(Ref, self._cuts[node.name]))
            case Text() if _is_tag(node):
                before, _, after = node.value.partition(CLOSE_TAG)
                return _Cut(text(before), text(after), NEVER)
            case Token() if _is_tag(node):
                return _Cut(EMPTY, EMPTY, NEVER)
            case Choice():
                cuts = [self._cut(option, rule) for option in node.options]
                return _Cut(*[choice(*parts) for parts in zip(*cuts, strict=True)])
            case Repeat():
                cut = self._cut(node.item, rule)
                fewer = node.high and node.high - 1
                return _Cut(
                    seq(repeat(cut.without, 0, fewer), cut.before),
                    seq(cut.after, repeat(node.item, 0, fewer)),
                    repeat(cut.without, node.low, node.high),
                )
            case Seq():
                return self._cut_sequence(node.items, rule)
        return _Cut(NEVER, NEVER, node)

    def _cut_sequence(self, items: tuple[Node, ...], rule: str) -> _Cut:
        """Works from the end, so that `rest` is always the cut of what follows the item at hand."""
        rest = _Cut(NEVER, NEVER, EMPTY)
        whole_rest: Node = EMPTY
        plain: list[Node] = []
        for item in reversed(items):
            cut = self._cut(item, rule)
            if cut.before is NEVER:
                plain.append(item)
                continue
            between = seq(*reversed(plain))
            plain = []
            following = self._shared(seq(between, whole_rest), rule)
            lead = seq(cut.without, between)
            rest = _Cut(
                self._shared(choice(cut.before, seq(lead, rest.before)), rule),
                self._shared(choice(seq(cut.after, following), NEVER if lead is NEVER else rest.after), rule),
                self._shared(seq(lead, rest.without), rule),
            )
            whole_rest = seq(item, following)
        lead = seq(*reversed(plain))
        return _Cut(seq(lead, rest.before), rest.after, seq(lead, rest.without))

    def _shared(self, node: Node, rule: str) -> Node:
        """Gives a long part a name, so that many tags in one sequence neither copy it nor nest it."""
        if sum(1 for _ in islice(walk(node), _LONG_PART)) < _LONG_PART:
            return node
        name = self._fresh(rule, "part")
        self._rules[name] = node
        return Ref(name)
