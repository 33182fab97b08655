"""Parses the union of both engines' GBNF, and notes each construct that one of them may refuse."""

import re
from typing import NamedTuple

from club.errors import shorten, suggest
from club.gbnf.dialect import EXPANSION_LIMIT, GrammarError, Quirk
from club.gbnf.free_text import MAX_EXCLUDE_CHARS, MAX_EXCLUDES, free_text
from club.gbnf.lexer import Lexeme, lex
from club.gbnf.literals import read_class, read_string
from club.gbnf.nodes import ANY, EMPTY, ROOT, Grammar, Node, Ref, Text, Token, choice, repeat, seq, token_limit
from club.gbnf.source import MAX_CHARS, MAX_NESTING, MAX_REPEAT, Source

RESERVED_NAMES = frozenset({"true", "false"})
_COUNTS = re.compile(r"\{\s*([0-9]+)\s*(?:(,)\s*([0-9]*)\s*)?\}")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"', re.DOTALL)
_SHORT_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ATOMS = frozenset({"name", "string", "class", "angle", "call", "dot", "open"})
_MAX_UNDEFINED_REPORTED = 10


def parse(text: str) -> Source:
    """Raises GrammarError for what no engine accepts."""
    source = Source(text)
    if len(text) > MAX_CHARS:
        raise source.error(0, f"The grammar is over the limit of {MAX_CHARS:,} characters.", "Make it smaller.")
    _Parser(source).read_rules()
    _check_names(source)
    return source


def _check_names(source: Source) -> None:
    undefined = {name: at for name, at in reversed(source.mentions) if name not in source.definitions}
    findings = []
    for name, at in sorted(undefined.items(), key=lambda pair: pair[1])[:_MAX_UNDEFINED_REPORTED]:
        near = suggest(name, list(source.definitions)[:500])
        fix = near if near.endswith("?") else "Define it, or put it in double quotes if it is text."
        findings.append(source.finding("error", at, f"The rule {shorten(name)} is not defined.", fix))
    if ROOT not in source.definitions:
        findings.append(source.finding("error", 0, "There is no rule named root.", "Name the start rule root."))
    if findings:
        raise GrammarError(*findings)


class _Piece(NamedTuple):
    """A node, with the facts about its spelling that decide whether an engine takes a repeat of it."""

    node: Node
    blank: bool = False  # spelled with no element at all
    empty_option: bool = False  # one of its own alternatives is blank
    copies: int = 1  # rules that one copy of it expands to
    depth: int = 0


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._lexemes = lex(source)
        self._last = self._next = next(self._lexemes)
        self._after_next = next(self._lexemes)
        self._open_groups = 0
        self._seen_names: set[str] = set()
        self._helper_rules = 0
        self._starred: list[tuple[str, int]] = []

    def read_rules(self) -> None:
        bodies: dict[str, _Piece] = {}
        lookaheads = {}
        while self._next.kind != "end":
            name = self._rule_head()
            bodies[name] = self._rule_body(self._last)
            if self._next.kind == "lookahead":
                self._note(Quirk.LOOKAHEAD, self._next)
                lookaheads[name] = self._group(self._take()).node
        self._source.grammar = Grammar({name: body.node for name, body in bodies.items()}, lookaheads)
        for name, at in self._starred:
            if name in bodies and bodies[name].empty_option:
                self._source.quirks.append((Quirk.REPEATED_EMPTY_OPTION, at))

    @property
    def _at_rule_head(self) -> bool:
        return self._next.kind == "name" and self._after_next.kind == "define"

    def _take(self, may_start_line: bool = False) -> Lexeme:
        lexeme = self._next
        if lexeme.starts_line and not (may_start_line or self._open_groups):
            self._note(Quirk.CONTINUATION, lexeme)
        self._last = lexeme
        self._next = self._after_next
        self._after_next = next(self._lexemes)
        return lexeme

    def _note(self, quirk: Quirk, lexeme: Lexeme) -> None:
        self._source.quirks.append((quirk, lexeme.at))

    def _rule_head(self) -> str:
        if not self._at_rule_head:
            raise self._source.error(
                self._next.at,
                f"Unexpected {shorten(self._next.text, 20)}.",
                "Write each rule as name ::= items, with balanced parentheses and each repeat after its item.",
            )
        if not self._next.starts_line:
            raise self._source.error(self._next.at, "Two rules share a line.", "Start each on its own line.")
        name = self._take(may_start_line=True)
        self._take()
        if name.text in self._source.definitions:
            self._note(Quirk.DUPLICATE_RULE, name)
        if "_" in name.text or "." in name.text:
            self._note(Quirk.NAME_PUNCTUATION, name)
        if name.text[0].isdigit():
            self._note(Quirk.NAME_START, name)
        if name.text in RESERVED_NAMES:
            self._note(Quirk.NAME_RESERVED, name)
        self._source.definitions[name.text] = name.at
        self._mention(name)
        return name.text

    def _rule_body(self, define: Lexeme) -> _Piece:
        body = self._free_text() if self._next.kind == "free" else self._alternatives()
        if max_tokens := re.search("[0-9]+", define.text):
            self._note(Quirk.TOKEN_LIMIT, define)
            return body._replace(node=token_limit(body.node, int(max_tokens[0])))
        return body

    def _free_text(self) -> _Piece:
        lexeme = self._take(may_start_line=True)
        self._note(Quirk.FREE_TEXT, lexeme)
        quoted = _STRING.finditer(self._source.text, lexeme.at, lexeme.at + len(lexeme.text))
        strings = [read_string(self._source, *found.span()) for found in quoted]
        try:
            return _Piece(free_text([node.value if isinstance(node, Text) else "" for node in strings]))
        except ValueError as fault:
            fix = (
                f"Exclude up to {MAX_EXCLUDES} single characters or tags. A tag starts with <, has no other <,"
                f" and is at most {MAX_EXCLUDE_CHARS} characters long."
            )
            raise self._source.error(lexeme.at, f"club cannot read a TagDispatch with {fault}.", fix) from None

    def _mention(self, name: Lexeme) -> None:
        self._source.mentions.append((name.text, name.at))
        self._seen_names.add(name.text)

    def _alternatives(self) -> _Piece:
        options = [self._sequence()]
        while self._next.kind == "bar":
            self._take()
            options.append(self._sequence())
        return _Piece(
            choice(*[option.node for option in options]),
            empty_option=any(option.blank for option in options),
            depth=max(option.depth for option in options),
        )

    def _sequence(self) -> _Piece:
        before = self._last
        pieces: list[_Piece] = []
        while self._next.kind in _ATOMS and not self._at_rule_head:
            pieces.append(self._repeated(self._take(may_start_line=not pieces)))
        if not pieces and self._at_rule_head and not self._open_groups:
            raise self._source.error(before.at, f"Nothing follows {before.text}.", 'Write "" for an empty alternative.')
        if not pieces and (before.kind, self._next.kind) != ("open", "close"):
            self._note(Quirk.BARE_EMPTY, before)
        return _Piece(
            seq(*[piece.node for piece in pieces]),
            blank=all(piece.blank for piece in pieces),
            depth=max((piece.depth for piece in pieces), default=0),
        )

    def _repeated(self, first: Lexeme) -> _Piece:
        piece = self._atom(first)
        stacked = False
        while self._next.kind == "repeat":
            mark = self._take()
            low, high = self._counts(mark)
            self._note_repeat(piece, mark, low, high, stacked)
            if high is None and first.kind == "name" and not stacked:
                self._starred.append((first.text, mark.at))
            self._helper_rules += 1 if high is None else high - low
            piece = _Piece(
                repeat(piece.node, low, high),
                blank=high == 0,
                empty_option=(low == 0 and high != 0) or piece.empty_option,
                copies=piece.copies * (high or low or 1),
                depth=piece.depth + stacked,
            )
            self._limit_depth(piece.depth, mark)
            stacked = True
        return piece

    def _note_repeat(self, piece: _Piece, mark: Lexeme, low: int, high: int | None, stacked: bool) -> None:
        copies = high or low or 1
        if copies >= EXPANSION_LIMIT:
            self._note(Quirk.LARGE_REPEAT, mark)
        elif copies * piece.copies >= EXPANSION_LIMIT:
            self._note(Quirk.REPEAT_PRODUCT, mark)
        if piece.blank:
            self._note(Quirk.REPEATED_NOTHING, mark)
        if piece.empty_option and high is None:
            self._note(Quirk.REPEATED_EMPTY_OPTION, mark)
        if stacked:
            self._note(Quirk.STACKED_REPEAT, mark)

    def _counts(self, mark: Lexeme) -> tuple[int, int | None]:
        if mark.text in _SHORT_COUNTS:
            return _SHORT_COUNTS[mark.text]
        found = _COUNTS.fullmatch(mark.text)
        if not found:
            raise self._source.error(
                mark.at, f"{shorten(mark.text)} is not a valid repeat.", "Write {3}, {0,3} or {3,}."
            )
        if any(len(count) > 9 or int(count) > MAX_REPEAT for count in (found[1], found[3]) if count):
            raise self._source.error(mark.at, f"A repeat is over the limit of {MAX_REPEAT:,}.", "Lower the count.")
        low = int(found[1])
        high = int(found[3]) if found[3] else None if found[2] else low
        if high is not None and high < low:
            message = f"{mark.text} runs backwards, which makes llama-server allocate memory without end."
            raise self._source.error(mark.at, message, f"Write {{{high},{low}}}.")
        return low, high

    def _atom(self, lexeme: Lexeme) -> _Piece:
        end = lexeme.at + len(lexeme.text)
        match lexeme.kind:
            case "open":
                return self._group(lexeme)
            case "name":
                self._mention(lexeme)
                return _Piece(Ref(lexeme.text))
            case "string":
                return _Piece(read_string(self._source, lexeme.at, end), blank=lexeme.text == '""')
            case "class" if lexeme.text in ("[]", "[^]"):
                if lexeme.text == "[]" and self._next.text in ("?", "*"):
                    return _Piece(EMPTY, blank=True)
                message = "The engines read an empty character class in different ways."
                raise self._source.error(lexeme.at, message, r"List the characters, and write \] for a bracket.")
            case "class":
                return _Piece(read_class(self._source, lexeme.at, end))
            case "dot":
                self._note(Quirk.DOT, lexeme)
                return _Piece(ANY)
        return _Piece(self._token(lexeme))

    def _token(self, lexeme: Lexeme) -> Node:
        self._note(Quirk.CALL_TOKEN if lexeme.kind == "call" else Quirk.ANGLE_TOKEN, lexeme)
        negated = lexeme.text.startswith(("!", "Exclude"))
        if lexeme.kind == "angle" and not re.fullmatch(r"!?<\[[0-9]{1,9}\]>", lexeme.text):
            return Token(text=lexeme.text.removeprefix("!"), negated=negated)
        ids = re.findall("[0-9]+", lexeme.text)
        if negated and len(ids) > 1:
            raise self._source.error(lexeme.at, "club reads ExcludeToken with one id only.", "Exclude one token.")
        return choice(*[Token(id=int(number), negated=negated) for number in ids])

    def _group(self, opening: Lexeme) -> _Piece:
        self._open_groups += 1
        self._limit_depth(self._open_groups, opening)
        rules_before = self._helper_rules + len(self._seen_names)
        self._helper_rules += 1
        inside = self._alternatives()
        if self._next.kind != "close":
            raise self._source.error(opening.at, "This parenthesis is never closed.", "Add the closing ).")
        self._take()
        self._open_groups -= 1
        self._limit_depth(inside.depth + 1, opening)
        return inside._replace(copies=self._helper_rules + len(self._seen_names) - rules_before, depth=inside.depth + 1)

    def _limit_depth(self, depth: int, lexeme: Lexeme) -> None:
        if depth > MAX_NESTING:
            message = f"Nesting is over the limit of {MAX_NESTING} levels."
            raise self._source.error(lexeme.at, message, "Move inner groups into rules of their own.")
