"""Finds left recursion, and rewrites it as repetition for the engine that cannot take it."""

from club.gbnf.graph import components, is_cycle, is_nullable, nullable_rules, trimmed
from club.gbnf.nodes import (
    EMPTY,
    NEVER,
    Choice,
    Grammar,
    Names,
    Node,
    Ref,
    Repeat,
    Seq,
    children,
    choice,
    repeat,
    seq,
)

# Removing left recursion among n rules can take n cubed new ones.
MAX_GROUP = 12


def left_recursive_groups(grammar: Grammar) -> list[list[str]]:
    nullable = nullable_rules(grammar)
    edges = {name: _leading(body, nullable) for name, body in grammar.rules.items()}
    return [group for group in components(edges) if is_cycle(group, edges)]


def _leading(node: Node, nullable: set[str]) -> list[str]:
    if isinstance(node, Ref):
        return [node.name]
    names = []
    for child in children(node):
        names += _leading(child, nullable)
        if isinstance(node, Seq) and not is_nullable(child, nullable):
            break
    return names


def without_left_recursion(grammar: Grammar) -> Grammar:
    """The same language. Only groups of more than MAX_GROUP rules are left as they are."""
    groups = [group for group in left_recursive_groups(grammar) if len(group) <= MAX_GROUP]
    if not groups:
        return grammar
    solver = _Solver(grammar)
    for group in groups:
        solver.solve(group)
    return trimmed(Grammar(solver.rules, grammar.lookaheads))


class _Solver:
    """Writes each rule of a group, less the empty text, as a sum of `member tail` terms and a rest.

    That is a system of linear equations, and X = X a | b has the solution X = b a*.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.rules = dict(grammar.rules)
        self._original = grammar.rules
        self._nullable = nullable_rules(grammar)
        self._names = Names(grammar.rules)
        self._solid: dict[str, str] = {}  # a nullable rule's twin, which lacks the empty text
        self._unwritten: list[str] = []

    def solve(self, group: list[str]) -> None:
        system = {name: self._terms(self._original[name], set(group)) for name in group}
        for name in group:
            loop = repeat(system[name].pop(name, NEVER), 0, None)
            system[name] = {head: self._named(name, seq(tail, loop)) for head, tail in system[name].items()}
            for other in group:
                if other != name and name in system[other]:
                    after = system[other].pop(name)
                    for head, tail in system[name].items():
                        both = choice(system[other].get(head, NEVER), seq(tail, after))
                        system[other][head] = self._named(other, both)
        for name in group:
            body = system[name].get(None, NEVER)
            self.rules[self._nonempty(name).name] = body
            if name in self._nullable:
                self.rules[name] = repeat(self._nonempty(name), 0, 1)
        while self._unwritten:
            name = self._unwritten.pop()
            if self._solid[name] not in self.rules:
                self.rules[self._solid[name]] = self._terms(self._original[name], set()).get(None, NEVER)

    def _nonempty(self, name: str) -> Ref:
        if name in self._nullable and name not in self._solid:
            self._solid[name] = self._names.fresh(f"{name}-some")
            self._unwritten.append(name)
        return Ref(self._solid.get(name, name))

    def _named(self, owner: str, node: Node) -> Node:
        """Shares a subtree through a rule, since copies of copies would grow exponentially."""
        if not children(node):
            return node
        name = self._names.fresh(f"{owner}-part")
        self.rules[name] = node
        return Ref(name)

    def _terms(self, node: Node, group: set[str]) -> dict[str | None, Node]:
        """The non-empty texts of `node`, by the member that they start with; None holds the rest."""
        if isinstance(node, Ref):
            return {node.name: EMPTY} if node.name in group else {None: self._nonempty(node.name)}
        starts: list[tuple[Node, Node]]
        if isinstance(node, Choice):
            starts = [(option, EMPTY) for option in node.options]
        elif isinstance(node, Repeat):
            low = 0 if is_nullable(node.item, self._nullable) else max(node.low - 1, 0)
            starts = [(node.item, repeat(node.item, low, node.high and node.high - 1))]
        elif isinstance(node, Seq):
            starts = self._starts_of(node)
        else:
            return {None: node}
        terms: dict[str | None, list[Node]] = {}
        for first, rest in starts:
            for head, tail in self._terms(first, group).items():
                terms.setdefault(head, []).append(seq(tail, rest))
        return {head: choice(*tails) for head, tails in terms.items()}

    def _starts_of(self, node: Seq) -> list[tuple[Node, Node]]:
        """Each item that can supply the first character, with what follows it."""
        solid = (index for index, item in enumerate(node.items) if not is_nullable(item, self._nullable))
        last = next(solid, len(node.items) - 1)
        starts: list[tuple[Node, Node]] = []
        rest = seq(*node.items[last + 1 :])
        for item in reversed(node.items[: last + 1]):
            starts.append((item, rest))
            rest = self._named("rest", seq(item, rest))
        return starts
