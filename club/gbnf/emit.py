"""Writes a grammar in an engine's dialect, with the same language."""

import re

from club.gbnf.dialect import EXPANSION_LIMIT, Dialect, Finding, GrammarError, Quirk
from club.gbnf.graph import is_nullable, nullable_rules, trimmed
from club.gbnf.nodes import (
    ANY,
    EMPTY,
    LAST_CHAR,
    NEVER,
    ROOT,
    Annotated,
    Chars,
    Choice,
    FreeText,
    Grammar,
    Names,
    Node,
    Ref,
    Repeat,
    Seq,
    Text,
    Token,
    TokenLimit,
    children,
    choice,
    complement,
    intersect,
    repeat,
    rewrite,
    seq,
    walk,
    without_annotation,
)
from club.gbnf.parse import RESERVED_NAMES
from club.gbnf.recursion import MAX_GROUP, left_recursive_groups, without_left_recursion

_BLOCK = 1000  # large repeats are counted in blocks of this many
_PORTABLE_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9-]*")
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": r"\\"}
_MARKS = {(0, None): "*", (1, None): "+", (0, 1): "?"}
_ALL_BUT_HYPHEN = ((0, ord("-") - 1), (ord("-") + 1, LAST_CHAR))


def emit(grammar: Grammar, dialect: Dialect) -> str:
    """Raises GrammarError where the dialect has no equivalent."""
    grammar = trimmed(grammar)
    if grammar.rules[ROOT] is NEVER:
        raise _refusal("No text can ever complete this grammar.", "Give each recursive rule a way to end.")
    if grammar.lookaheads and dialect.refuses(Quirk.LOOKAHEAD):
        raise _refusal(f"{dialect.engine} has nothing like the lookahead (=...).", "Remove the lookahead.")
    if dialect.refuses(Quirk.TOKEN_LIMIT) and any(isinstance(body, TokenLimit) for body in grammar.rules.values()):
        raise _refusal(f"{dialect.engine} has nothing like [max_tokens=N].", "Count characters, as in {1,600}.")
    if dialect.refuses(Quirk.FREE_TEXT) and any(isinstance(body, FreeText) for body in grammar.rules.values()):
        grammar = grammar.rewritten(without_annotation)
    if dialect.refuses(Quirk.LEFT_RECURSION):
        grammar = without_left_recursion(grammar)
        if left_recursive_groups(grammar):
            message = f"More than {MAX_GROUP} rules are left-recursive through each other, too many to rewrite."
            raise _refusal(message, "Write them with * or + instead.")
    if dialect.refuses(Quirk.LARGE_REPEAT):
        grammar = _SmallRepeats(grammar).grammar
    return _Writer(grammar, dialect).text()


def _refusal(message: str, fix: str) -> GrammarError:
    return GrammarError(Finding("error", 1, 1, message, fix))


class _SmallRepeats:
    """Keeps every repeat below EXPANSION_LIMIT, which counts what is written inline but not what a name stands for."""

    def __init__(self, grammar: Grammar) -> None:
        self._names = Names(grammar.rules)
        self._added: dict[str, Node] = {}
        rules = {name: rewrite(body, self._split) for name, body in grammar.rules.items()}
        self.grammar = Grammar(rules | self._added)

    def _named(self, wanted: str, node: Node) -> Ref:
        name = self._names.fresh(wanted)
        self._added[name] = node
        return Ref(name)

    def _split(self, node: Node) -> Node:
        if not isinstance(node, Repeat) or isinstance(node, Annotated):
            return node
        item = node.item
        copies = node.high or node.low or 1
        inline = sum(2 + (part.high or 1 if isinstance(part, Repeat) else 0) for part in walk(item))
        if children(item) and (inline + 2) * copies >= EXPANSION_LIMIT:
            item = self._named("item", item)
        if copies < EXPANSION_LIMIT:
            return Repeat(item, node.low, node.high)
        block = self._named("thousand", Repeat(item, _BLOCK, _BLOCK))
        blocks, rest = divmod(node.low, _BLOCK)
        required = seq(repeat(block, blocks, blocks), repeat(item, rest, rest))
        if node.high is None:
            return seq(required, repeat(item, 0, None))
        blocks, rest = divmod(node.high - node.low, _BLOCK)
        # Two options that share no length: an ambiguous split would multiply the engine's parse stacks.
        fewer = seq(repeat(block, 0, blocks - 1), repeat(item, 0, _BLOCK - 1)) if blocks else NEVER
        return seq(required, choice(fewer, seq(repeat(block, blocks, blocks), repeat(item, 0, rest))))


class _Writer:
    def __init__(self, grammar: Grammar, dialect: Dialect) -> None:
        self._grammar = grammar
        self._dialect = dialect
        self._nullable = nullable_rules(grammar)
        kept = {name for name in grammar.rules if _PORTABLE_NAME.fullmatch(name)} - RESERVED_NAMES
        names = Names(kept | RESERVED_NAMES)
        self._names = {name: name if name in kept else names.fresh(_portable(name)) for name in grammar.rules}

    def text(self) -> str:
        lines = []
        for name in sorted(self._grammar.rules, key=lambda name: name != ROOT):
            lookahead = self._grammar.lookaheads.get(name)
            suffix = "" if lookahead is None else f" (={self._operand(lookahead)})"
            lines.append(f"{self._rule(name)}{suffix}\n")
        return "".join(lines)

    def _rule(self, name: str) -> str:
        head = self._names[name]
        body = self._grammar.rules[name]
        if isinstance(body, TokenLimit):
            head += f"[max_tokens={body.max_tokens}]"
            body = body.item
        if isinstance(body, FreeText):
            excludes = ", ".join(self._operand(Text(word)) for word in body.excludes)
            return f"{head} ::= TagDispatch(excludes=({excludes}))"
        return f"{head} ::= {self._body(body)}"

    def _body(self, node: Node) -> str:
        if isinstance(node, Choice):
            return " | ".join([self._body(option) for option in node.options])
        if isinstance(node, Seq) and node is not EMPTY:
            return " ".join([self._item(item) for item in node.items])
        return self._item(node)

    def _item(self, node: Node) -> str:
        if not isinstance(node, Repeat):
            return self._operand(node)
        operand = self._operand(node.item)
        if node.high is None and is_nullable(node.item, self._nullable):
            operand = f"({operand})"  # see Quirk.REPEATED_EMPTY_OPTION: only an operand's own options are looked at
        counts = f"{{{node.low}}}" if node.low == node.high else f"{{{node.low},{node.high or ''}}}"
        return operand + _MARKS.get((node.low, node.high), counts)

    def _operand(self, node: Node) -> str:
        match node:
            case Ref():
                return self._names[node.name]
            case Text():
                return '"' + "".join(r"\"" if char == '"' else _escape(char) for char in node.value) + '"'
            case Chars():
                return _character_class(node)
            case Token():
                return self._token(node)
        return '""' if node is EMPTY else f"({self._body(node)})"

    def _token(self, node: Token) -> str:
        if not self._dialect.refuses(Quirk.ANGLE_TOKEN):
            return ("!" if node.negated else "") + (node.text or f"<[{node.id}]>")
        if node.id is not None:
            return f"{'Exclude' * node.negated}Token({node.id})"
        if node.negated or node.text is None:
            message = f"{self._dialect.engine} can exclude a token only by its id, which {node.text} does not give."
            raise _refusal(message, "Write !<[ID]>, with the id from the server's /tokenize.")
        return self._operand(Text(node.text))


def _portable(name: str) -> str:
    name = re.sub(r"[_.]", "-", name)
    return name if name[0].isalpha() else f"rule-{name}"


def _escape(char: str) -> str:
    if char in _ESCAPES or char.isprintable():
        return _ESCAPES.get(char, char)
    return _by_number(ord(char))


def _by_number(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"  # never \x, which one engine reads greedily


def _character_class(node: Chars) -> str:
    if node == ANY:
        return f"[{_by_number(0)}-{_by_number(LAST_CHAR)}]"
    others = complement(node)
    negated = isinstance(others, Chars) and node.ranges[-1][1] == LAST_CHAR and others.ranges[-1][1] < 128
    listed = others if negated and isinstance(others, Chars) else node
    # A hyphen that is not inside a range goes last, the one place where both engines read it as itself.
    hyphen_last = any(ord("-") in span for span in listed.ranges)
    plain = intersect(listed, _ALL_BUT_HYPHEN) if hyphen_last else listed
    spans = [
        _in_class(low) + ("" if low == high else ("-" if high > low + 1 else "") + _in_class(high))
        for low, high in (plain.ranges if isinstance(plain, Chars) else ())
    ]
    return f"[{'^' * negated}{''.join(spans)}{'-' * hyphen_last}]"


def _in_class(code: int) -> str:
    char = chr(code)
    if char in "[]":
        return "\\" + char
    return _by_number(code) if char == "^" or code > 127 else _escape(char)
