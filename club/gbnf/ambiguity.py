"""Finds grammars whose readings multiply. llama.cpp keeps a stack for each reading, and so hangs on them."""

from club.gbnf.match import as_text, moves
from club.gbnf.nodes import ROOT, Chars, Grammar, Node, Ref, Text

_STEPS = 32
_READINGS = 4000
_TRIED_CHARS = 6
_MAX_WORK = 300_000


def explodes(grammar: Grammar, steps: int = _STEPS, limit: int = _READINGS) -> bool:
    """Follows the character that keeps most readings alive, so it can miss an explosion but never invents one.

    The grammar must be free of left recursion.
    """
    stacks = _Stacks(grammar)
    readings = stacks.close({stacks.push(Ref(ROOT), 0, 0)})
    limit += 4 * len(readings)  # a long list of options is no explosion
    for _ in range(steps):
        options = sorted({char for reading in readings for char in stacks.samples(reading)})[:_TRIED_CHARS]
        readings = max((stacks.after(readings, char) for char in options), key=len, default=set())
        if len(readings) > limit:
            return True
    return False


class _Stacks:
    """Each stack is a number that stands for a node, a place in it, and the stack below; 0 is the empty one."""

    def __init__(self, grammar: Grammar) -> None:
        self._rules = grammar.rewritten(as_text).rules
        self._stacks: list[tuple[Node, int, int]] = [(Text(""), 0, 0)]
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._work = 0

    def push(self, node: Node, at: int, below: int) -> int:
        ends, calls, _ = moves(self._rules, node, at)
        if ends and not calls:
            return below
        number = self._numbers.setdefault((id(node), at, below), len(self._stacks))
        if number == len(self._stacks):
            self._stacks.append((node, at, below))
        return number

    def samples(self, stack: int) -> str:
        node, at, _ = self._stacks[stack]
        if isinstance(node, Chars):
            return "".join(chr(high) for _, high in node.ranges[:2])
        return node.value[at] if isinstance(node, Text) else ""

    def after(self, readings: set[int], char: str) -> set[int]:
        moved = set()
        for node, at, below in map(self._stacks.__getitem__, readings):
            if char in node if isinstance(node, Chars) else isinstance(node, Text) and node.value[at] == char:
                moved.add(self.push(node, at + 1, below))
        return self.close(moved)

    def close(self, seen: set[int]) -> set[int]:
        pending = list(seen)
        readings = set()
        while pending and self._work < _MAX_WORK:
            self._work += 1
            if not (stack := pending.pop()):
                continue
            node, at, below = self._stacks[stack]
            if isinstance(node, Text | Chars):
                readings.add(stack)
                continue
            ends, calls, following = moves(self._rules, node, at)
            found = {self.push(call, 0, self.push(node, following, below)) for call in calls} | (
                {below} if ends else set()
            )
            pending += found - seen
            seen |= found
        return readings
