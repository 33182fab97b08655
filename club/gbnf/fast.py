"""Gives each engine the form of a bounded line that it runs quickly.

The built-in grammars count characters that cannot start a tag. llama.cpp runs that at full speed. xgrammar, on Qwen's
248,320 tokens, needs seconds for each token, so it gets free text with a limit in tokens instead.
"""

from collections.abc import Mapping
from functools import cache, partial
from math import ceil

from club.gbnf.bound import longest
from club.gbnf.dialect import Dialect, Quirk
from club.gbnf.free_text import free_text
from club.gbnf.graph import trimmed
from club.gbnf.lines import NOT_IN_A_LINE, line_character, line_ending
from club.gbnf.nodes import (
    ANY,
    ROOT,
    Chars,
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
    repeat,
    rewrite,
    seq,
    token_limit,
    walk,
)
from club.gbnf.parse import parse

CHARS_PER_TOKEN = 4  # about right for English and code

# The built-in grammars' rules for a line. Copies of them are recognised under any rule names.
_LINE_RULES = r"""
root ::= ("<" "t"?)?
char ::= [^\n<] | "<" "<"? no-tag
no-tag ::= [^\n</t|] | "t" no-opening | "/" no-closing
no-opening ::= [^\n<hot] | "h" [^\n<i] | "hi" [^\n<n] | "o" [^\n<o] | "oo" [^\n<l] | "t" [^\n<s]
no-closing ::= [^\n<t] | "t" [^\n<ho] | "th" [^\n<i] | "to" [^\n<o]
"""


def fast_form(grammar: Grammar, dialect: Dialect, banned: tuple[str, ...] = NOT_IN_A_LINE) -> Grammar:
    """Returns `grammar` itself if it has no line to rewrite. `banned` is what its lines may not hold."""
    if dialect.refuses(Quirk.TOKEN_LIMIT):
        if has_token_limits(grammar):
            grammar = grammar.rewritten(partial(_counted_in_characters, banned=banned))
        return grammar if banned == NOT_IN_A_LINE else _with_other_characters(grammar, banned)
    if banned != NOT_IN_A_LINE:  # it may be in the fast form already
        grammar = grammar.rewritten(lambda node: free_text(banned) if _is_line_text(node) else node)
    lines = counted_lines(grammar)
    if not lines:
        return grammar
    names = Names(grammar.rules)
    rules = dict(grammar.rules)
    for name, limit in lines.items():
        text: Node = free_text(banned)
        text_rule = names.fresh(f"{name}-text")
        rules[name] = seq(Ref(text_rule), Text("\n"))
        rules[text_rule] = text if limit is None else token_limit(text, tokens_for(limit))
    return Grammar(rules, grammar.lookaheads)


def _with_other_characters(grammar: Grammar, banned: tuple[str, ...]) -> Grammar:
    lines = counted_lines(grammar)
    if not lines:
        return grammar
    character = Names(grammar.rules).fresh("line-char")
    rules = {name: seq(repeat(Ref(character), 1, limit), line_ending(banned)) for name, limit in lines.items()}
    return Grammar({**grammar.rules, **rules, character: line_character(banned)}, grammar.lookaheads)


def _is_line_text(node: Node) -> bool:
    return isinstance(node, FreeText) and node.excludes == NOT_IN_A_LINE


def tokens_for(characters: int) -> int:
    return ceil(characters / CHARS_PER_TOKEN)


def has_token_limits(grammar: Grammar) -> bool:
    return any(isinstance(body, TokenLimit) for body in grammar.rules.values())


def without_token_limits(grammar: Grammar) -> Grammar:
    """For xgrammar 0.2.3 and earlier. No count of characters replaces them: it takes 20 s to compile there."""
    return grammar.rewritten(lambda node: node.item if isinstance(node, TokenLimit) else node)


def counted_lines(grammar: Grammar) -> dict[str, int | None]:
    """The rules that are lines as the built-in grammars write them, each with its limit in characters."""
    char_rules = [name for name, body in grammar.rules.items() if _is_copy(body, grammar.rules, _reference()["char"])]
    if not char_rules:
        return {}
    counting = {**grammar.rules, **dict.fromkeys(char_rules, ANY)}
    lines = {}
    for name, body in grammar.rules.items():
        if isinstance(body, Seq) and body.items[-2:] == (_line_end(), Text("\n")):
            run = trimmed(Grammar({**counting, ROOT: seq(*body.items[:-2])}))
            if _holds_only(run, char_rules):
                length = longest(run)
                lines[name] = length if isinstance(length, int) else None
    return lines


@cache
def _reference() -> Mapping[str, Node]:
    return parse(_LINE_RULES).grammar.rules


def _line_end() -> Node:
    """The start of a tag, cut off by the end of the line."""
    return _reference()[ROOT]


def _is_copy(node: Node, rules: Mapping[str, Node], original: Node) -> bool:
    if isinstance(original, Ref):
        return isinstance(node, Ref) and _is_copy(rules[node.name], rules, _reference()[original.name])
    if isinstance(original, Repeat | Text | Chars):
        return node == original
    return (
        type(node) is type(original)
        and len(children(node)) == len(children(original))
        and all(_is_copy(part, rules, other) for part, other in zip(children(node), children(original), strict=True))
    )


def _holds_only(grammar: Grammar, char_rules: list[str]) -> bool:
    others = [body for name, body in grammar.rules.items() if name not in char_rules]
    has_other_text = any(isinstance(node, Text | Chars | Token) for body in others for node in walk(body))
    return len(others) < len(grammar.rules) and not has_other_text


def _counted_in_characters(node: Node, banned: tuple[str, ...]) -> Node:
    """The way back, for a grammar that was written for vLLM. Other token limits stay, and `emit` refuses them."""
    if not isinstance(node, TokenLimit):
        return node
    limit = node.max_tokens * CHARS_PER_TOKEN
    item = node.item
    if _is_line_text(item) and banned != NOT_IN_A_LINE:
        return repeat(line_character(banned), 1, limit)
    if _is_line_text(item):
        return seq(repeat(_inlined(Ref("char")), 1, limit), _line_end())
    if isinstance(item, Repeat) and isinstance(item.item, Chars):
        return repeat(item.item, item.low, max(item.low, min(limit, item.high or limit)))
    return node


def _inlined(node: Node) -> Node:
    return rewrite(node, lambda part: _inlined(_reference()[part.name]) if isinstance(part, Ref) else part)
