"""A grammar as a tree. Build nodes with `seq`, `choice` and `repeat`, which keep the tree simple."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

ROOT = "root"
OPEN_TAG = "<think>"
CLOSE_TAG = "</think>"
LAST_CHAR = 0x10FFFF

Ranges = tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Text:
    value: str


@dataclass(frozen=True, slots=True)
class Chars:
    """One character out of sorted, disjoint, inclusive ranges of code points."""

    ranges: Ranges

    def __contains__(self, char: str) -> bool:
        code = ord(char)
        return any(low <= code <= high for low, high in self.ranges)


@dataclass(frozen=True, slots=True)
class Token:
    """One token of the model's vocabulary (or any other one, if negated), known by text, by id or both."""

    text: str | None = None
    id: int | None = None
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Ref:
    name: str


@dataclass(frozen=True, slots=True)
class Seq:
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Choice:
    options: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    item: "Node"
    low: int
    high: int | None


@dataclass(frozen=True, slots=True)
class Annotated(Repeat):
    """A rule's whole body, with a note on how xgrammar should run it.

    It repeats its item exactly once, so code that does not know the note sees only the item.
    """


@dataclass(frozen=True, slots=True)
class TokenLimit(Annotated):
    """xgrammar's `rule[max_tokens=N] ::= item`."""

    max_tokens: int


@dataclass(frozen=True, slots=True)
class FreeText(Annotated):
    """xgrammar's `TagDispatch(excludes=(...))`: any text without these strings. `item` says the same in plain GBNF."""

    excludes: tuple[str, ...]


Node = Text | Chars | Token | Ref | Seq | Choice | Repeat

EMPTY = Seq(())
NEVER = Choice(())
ANY = Chars(((0, LAST_CHAR),))


@dataclass(frozen=True)
class Grammar:
    rules: Mapping[str, Node]
    lookaheads: Mapping[str, Node] = field(default_factory=dict)

    def rewritten(self, change: Callable[[Node], Node]) -> "Grammar":
        return Grammar({name: rewrite(body, change) for name, body in self.rules.items()}, self.lookaheads)


def text(value: str) -> Node:
    return Text(value) if value else EMPTY


def chars(ranges: Iterable[tuple[int, int]]) -> Node:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(span for span in ranges if span[0] <= span[1]):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return Chars(tuple(merged)) if merged else NEVER


def complement(node: Node) -> Node:
    taken = node.ranges if isinstance(node, Chars) else ()
    starts = (0, *(high + 1 for _, high in taken))
    ends = (*(low - 1 for low, _ in taken), LAST_CHAR)
    return chars(zip(starts, ends, strict=True))


def intersect(node: Chars, allowed: Ranges) -> Node:
    return chars((max(a, c), min(b, d)) for a, b in node.ranges for c, d in allowed)


def seq(*items: Node) -> Node:
    flat = [part for item in items for part in (item.items if isinstance(item, Seq) else (item,))]
    if any(part is NEVER for part in flat):
        return NEVER
    joined: list[Node] = []
    for is_text, group in groupby(flat, lambda part: isinstance(part, Text)):
        run = list(group)
        joined += [Text("".join(part.value for part in run if isinstance(part, Text)))] if is_text else run
    if not joined:
        return EMPTY
    return joined[0] if len(joined) == 1 else Seq(tuple(joined))


def choice(*options: Node) -> Node:
    flat = [part for option in options for part in (option.options if isinstance(option, Choice) else (option,))]
    if not flat:
        return NEVER
    return flat[0] if len(flat) == 1 else Choice(tuple(flat))


def repeat(item: Node, low: int, high: int | None) -> Node:
    if item is NEVER:
        return NEVER if low else EMPTY
    if item is EMPTY or high == 0:
        return EMPTY
    return item if low == high == 1 else Repeat(item, low, high)


def token_limit(item: Node, max_tokens: int) -> TokenLimit:
    return TokenLimit(item, 1, 1, max_tokens)


def without_annotation(node: Node) -> Node:
    return node.item if isinstance(node, Annotated) else node


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Seq):
        return node.items
    if isinstance(node, Choice):
        return node.options
    return (node.item,) if isinstance(node, Repeat) else ()


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending += reversed(children(current))


def references(node: Node) -> list[str]:
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Ref)))


def rewrite(node: Node, change: Callable[[Node], Node]) -> Node:
    """Applies `change` to every node, innermost first."""
    if isinstance(node, Seq):
        node = seq(*[rewrite(item, change) for item in node.items])
    elif isinstance(node, Choice):
        node = choice(*[rewrite(option, change) for option in node.options])
    elif isinstance(node, Annotated):
        node = replace(node, item=rewrite(node.item, change))
    elif isinstance(node, Repeat):
        node = repeat(rewrite(node.item, change), node.low, node.high)
    return change(node)


class Names:
    """Hands out rule names that collide with none in use."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._tried: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tried[wanted] = self._tried.get(wanted, 1) + 1
            name = f"{wanted}-{self._tried[wanted]}"
        self._taken.add(name)
        return name
