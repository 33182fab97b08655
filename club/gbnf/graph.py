"""How rules depend on each other. Nothing here recurses along references, so long chains of rules are safe."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from club.gbnf.nodes import NEVER, ROOT, Choice, Grammar, Names, Node, Ref, Repeat, Seq, children, references, rewrite

T = TypeVar("T")
Edges = Mapping[str, Sequence[str]]


def uses(grammar: Grammar) -> dict[str, list[str]]:
    return {name: references(body) for name, body in grammar.rules.items()}


def finishing_order(edges: Edges, starts: Iterable[str], seen: set[str]) -> list[str]:
    """Depth-first: each name comes after those that it leads to, cycles aside."""
    order = []
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while stack:
        name, targets = stack[-1]
        target = next((target for target in targets if target not in seen), None)
        if target is not None:
            seen.add(target)
            stack.append((target, iter(edges[target])))
        else:
            stack.pop()
            order += [] if name is None else [name]
    return order


def reverse(edges: Edges) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {name: [] for name in edges}
    for name, targets in edges.items():
        for target in targets:
            users[target].append(name)
    return users


def components(edges: Edges) -> list[list[str]]:
    """Groups of mutually recursive names, each after the groups that it uses (Kosaraju's method)."""
    seen: set[str] = set()
    order = reversed(finishing_order(reverse(edges), edges, set()))
    return [finishing_order(edges, [name], seen) for name in order if name not in seen]


def is_cycle(group: Sequence[str], edges: Edges) -> bool:
    return len(group) > 1 or group[0] in edges[group[0]]


def solve(grammar: Grammar, evaluate: Callable[[Node, Mapping[str, T]], T], start: T) -> dict[str, T]:
    """The least fixed point of a property that only ever grows, and has few possible values."""
    edges = uses(grammar)
    users = reverse(edges)
    values = dict.fromkeys(edges, start)
    for group in components(edges):
        members = set(group)
        queued = set(group)
        queue = deque(group)
        while queue:
            name = queue.popleft()
            queued.remove(name)
            value = evaluate(grammar.rules[name], values)
            if value != values[name]:
                values[name] = value
                stale = [user for user in users[name] if user in members and user not in queued]
                queued.update(stale)
                queue += stale
    return values


def _settled(grammar: Grammar, terminals_count: bool) -> dict[str, int]:
    """The rules that can derive some text (or the empty text), ranked in the order found. Linear time."""
    parents: list[int | str] = []
    missing: list[int] = []
    waiting: dict[str, list[int]] = {name: [] for name in grammar.rules}
    ready: deque[int] = deque()
    pending: list[tuple[Node, int | str]] = [(body, name) for name, body in grammar.rules.items()]
    while pending:
        node, parent = pending.pop()
        index = len(parents)
        parents.append(parent)
        missing.append(_parts_needed(node, terminals_count))
        pending += [(child, index) for child in children(node)]
        if isinstance(node, Ref):
            waiting[node.name].append(index)
        elif not missing[index]:
            ready.append(index)
    ranks: dict[str, int] = {}
    while ready:
        parent = parents[ready.popleft()]
        if isinstance(parent, str):
            ranks[parent] = len(ranks)
        for index in waiting[parent] if isinstance(parent, str) else (parent,):
            missing[index] -= 1
            if missing[index] == 0:
                ready.append(index)
    return ranks


def _parts_needed(node: Node, terminals_count: bool) -> int:
    if isinstance(node, Seq):
        return len(node.items)
    if isinstance(node, Repeat):
        return min(node.low, 1)
    return 1 if isinstance(node, Choice | Ref) or not terminals_count else 0


def productive_rules(grammar: Grammar) -> dict[str, int]:
    """Each rule that can finish, with a rank: it can do so through rules of lower rank alone."""
    return _settled(grammar, terminals_count=True)


def nullable_rules(grammar: Grammar) -> set[str]:
    return set(_settled(grammar, terminals_count=False))


def is_nullable(node: Node, nullable: set[str]) -> bool:
    if isinstance(node, Ref):
        return node.name in nullable
    if isinstance(node, Seq):
        return all(is_nullable(item, nullable) for item in node.items)
    if isinstance(node, Choice):
        return any(is_nullable(option, nullable) for option in node.options)
    return isinstance(node, Repeat) and (node.low == 0 or is_nullable(node.item, nullable))


def trimmed(grammar: Grammar) -> Grammar:
    """The same language, without rules that never finish or are never used."""
    alive = productive_rules(grammar)
    rules = dict(grammar.rules)
    if len(alive) < len(rules):
        for name, body in rules.items():
            rules[name] = rewrite(
                body, lambda node: NEVER if isinstance(node, Ref) and node.name not in alive else node
            )
    edges = uses(Grammar(rules))
    for name, lookahead in grammar.lookaheads.items():
        edges[name] += references(lookahead)
    used = set(finishing_order(edges, [ROOT], set()))
    return Grammar(
        {name: body for name, body in rules.items() if name in used},
        {name: node for name, node in grammar.lookaheads.items() if name in used},
    )


def combine(build: Callable[..., Node], *grammars: Grammar) -> Grammar:
    """One grammar out of several: `build` gets a reference to the root of each, and returns the new root."""
    names = Names([ROOT])
    rules: dict[str, Node] = {}
    roots = []
    for grammar in grammars:
        renamed = {name: names.fresh("part" if name == ROOT else name) for name in grammar.rules}
        rules |= renamed_rules(grammar, renamed)
        roots.append(Ref(renamed[ROOT]))
    return Grammar({ROOT: build(*roots), **rules})


def renamed_rules(grammar: Grammar, names: Mapping[str, str]) -> dict[str, Node]:
    rules = grammar.rewritten(lambda node: Ref(names[node.name]) if isinstance(node, Ref) else node).rules
    return {names[name]: body for name, body in rules.items()}
