"""Decides whether a text belongs to a grammar's language.

This is Earley's method with one addition: each set of waiting callers (a frame) is interned, with tail calls
folded away. Right recursion then reuses a few frames instead of stacking one per character, steps repeat and can be
cached, and ordinary grammars match in linear time. No grammar takes more than polynomial time.

Text does not show where its tokens began, so a rule's limit in tokens is not checked.
"""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from club.gbnf.dialect import Finding, GrammarError
from club.gbnf.graph import is_nullable, nullable_rules, trimmed
from club.gbnf.nodes import ANY, ROOT, Chars, Choice, Grammar, Node, Ref, Repeat, Seq, Text, Token, repeat, walk

MAX_STEPS = 5_000_000
LONGEST_TOKEN = 128  # characters, in Qwen's vocabulary

Item = tuple[int, int, int]  # a node, how far into it, and the frame that waits for it
State = frozenset[Item]
_START: Item = (0, 0, 0)
_ACCEPT: Item = (0, 1, 0)


def matches(grammar: Grammar, text: str) -> bool:
    return _ACCEPT in _Run(grammar).after(text)


def starts(grammar: Grammar, text: str) -> bool:
    """Whether `text` is the beginning of something in the language, as a cut-off reply would be."""
    return bool(_Run(grammar).after(text))


def has_unknown_tokens(grammar: Grammar) -> bool:
    """Whether it names a token whose text is not known. A mismatch is then certain, but a match is not."""
    nodes = (node for body in trimmed(grammar).rules.values() for node in walk(body))
    return any(isinstance(node, Token) and (node.negated or not node.text) for node in nodes)


def as_text(node: Node) -> Node:
    """What a token looks like in a reply."""
    if not isinstance(node, Token):
        return node
    return Text(node.text) if node.text and not node.negated else repeat(ANY, 1, LONGEST_TOKEN)


def moves(rules: Mapping[str, Node], node: Node, at: int) -> tuple[bool, tuple[Node, ...], int]:
    """Whether a node may end at this place in it, which nodes may come next, and the place after them."""
    if isinstance(node, Repeat):
        following = min(at + 1, node.low) if node.high is None else at + 1
        return at >= node.low, () if at == node.high else (node.item,), following
    if at == _length(node):
        return True, (), at
    if isinstance(node, Seq):
        return False, (node.items[at],), at + 1
    if isinstance(node, Choice):
        return False, node.options, 1
    return False, (rules[node.name],) if isinstance(node, Ref) else (), 1


class _Run:
    def __init__(self, grammar: Grammar) -> None:
        grammar = trimmed(Grammar(grammar.rewritten(as_text).rules))
        self._rules = grammar.rules
        self._nullable_rules = nullable_rules(grammar)
        self._nodes: list[Node] = [Seq((Ref(ROOT),))]
        self._nullable = [False]
        self._numbers: dict[int, int] = {}
        self._frames: list[State] = [frozenset()]
        self._interned: dict[State, int] = {}
        self._steps = 0

    def after(self, text: str) -> State:
        state = self._close({_START})
        steps: dict[tuple[State, str], State] = {}
        closures: dict[State, State] = {}
        for char in text:
            if not state:
                break
            if (state, char) not in steps:
                self._spend(len(state))
                moved = frozenset((node, at + 1, frame) for node, at, frame in state if self._takes(node, at, char))
                if moved not in closures:
                    closure = self._close(set(moved))
                    closures[moved] = closures.setdefault(closure, closure)  # one object a state, so look-ups are quick
                steps[state, char] = closures[moved]
            state = steps[state, char]
        return state

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            message = f"The grammar is too ambiguous to match this text within {MAX_STEPS:,} steps."
            raise GrammarError(Finding("error", 1, 1, message, "Make neighbouring repeats start differently."))

    def _takes(self, number: int, at: int, char: str) -> bool:
        node = self._nodes[number]
        return node.value[at] == char if isinstance(node, Text) else isinstance(node, Chars) and char in node

    def _number(self, node: Node) -> int:
        if isinstance(node, Ref) and not isinstance(self._rules[node.name], Ref):
            node = self._rules[node.name]
        if id(node) not in self._numbers:
            self._numbers[id(node)] = len(self._nodes)
            self._nodes.append(node)
            self._nullable.append(is_nullable(node, self._nullable_rules))
        return self._numbers[id(node)]

    def _close(self, seen: set[Item]) -> State:
        """Everything that follows from `seen` without reading a character. A frame still open is minus its node."""
        pending = list(seen)
        callers: dict[int, set[Item]] = {}
        readers = []
        while pending:
            item = number, at, frame = pending.pop()
            node = self._nodes[number]
            ends, calls, following = moves(self._rules, node, at)
            ends = ends or (isinstance(node, Repeat) and self._nullable[self._number(node.item)])
            found = list(self._frames[frame]) if ends and frame > 0 else []
            if item == _ACCEPT or (not ends and isinstance(node, Text | Chars)):
                readers.append(item)
            for call in calls:
                callee = self._number(call)
                callers.setdefault(-callee, set()).add((number, following, frame))
                found.append((callee, 0, -callee))
                if self._nullable[callee] and not isinstance(node, Repeat):
                    found.append((number, following, frame))
            self._spend(1 + len(found))
            pending += [new for new in found if new not in seen]
            seen.update(found)
        sealed = self._seal(callers)
        return frozenset((number, at, sealed.get(frame, frame)) for number, at, frame in readers)

    def _seal(self, callers: dict[int, set[Item]]) -> dict[int, int]:
        sorter = TopologicalSorter({key: [f for _, _, f in items if f < 0] for key, items in callers.items()})
        try:
            order = list(sorter.static_order())
        except CycleError:  # left recursion: frames that contain themselves cannot be interned
            sealed = {key: len(self._frames) + index for index, key in enumerate(callers)}
            self._frames += [frozenset((n, at, sealed.get(f, f)) for n, at, f in items) for items in callers.values()]
            return sealed
        sealed = {}
        for key in order:
            folded: set[Item] = set()
            for number, at, frame in callers[key]:
                outer = sealed.get(frame, frame)
                is_tail_call = number != 0 and at == _length(self._nodes[number])
                folded |= self._frames[outer] if is_tail_call else {(number, at, outer)}
            self._spend(len(folded))
            sealed[key] = self._interned.setdefault(frozenset(folded), len(self._frames))
            if sealed[key] == len(self._frames):
                self._frames.append(frozenset(folded))
        return sealed


def _length(node: Node) -> int | None:
    if isinstance(node, Repeat):
        return node.high
    if isinstance(node, Text):
        return len(node.value)
    return len(node.items) if isinstance(node, Seq) else 1
