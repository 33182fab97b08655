"""Fits a grammar, which is written for Qwen's `</think>`, to the way in which the served model marks its thinking."""

from club.engines.client import Client
from club.engines.think_format import TAG, USUAL, ThinkFormat
from club.gbnf.dialect import GrammarError, Quirk
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form, has_token_limits, without_token_limits
from club.gbnf.graph import combine
from club.gbnf.lines import banned_in_a_line
from club.gbnf.lint import objections
from club.gbnf.match import has_unknown_tokens, starts
from club.gbnf.nodes import CLOSE_TAG, EMPTY, OPEN_TAG, Grammar, Node, Text, Token, repeat, seq, text
from club.gbnf.parse import parse
from club.gbnf.think import Halves, closing_with_token, naming_close_token, split, with_optional_blank_lines
from club.gbnf.weaknesses import QWEN_CLOSE_TOKEN


def prefixed(grammar: Grammar, words: str) -> Grammar:
    return combine(lambda root: seq(Text(words), root), grammar)


def with_named_closing(grammar: Grammar, client: Client) -> Grammar:
    """A grammar may name `</think>` by its id: this model's, or Qwen's where this model has no such token."""
    own_id = client.close_token if client.thinking.format.has_usual_tags else None
    return naming_close_token(grammar, own_id or QWEN_CLOSE_TOKEN)


def split_think_block(grammar: Grammar, client: Client) -> Halves | None:
    return split(with_named_closing(grammar, client))


def names_unknown_tokens(grammar: Grammar, client: Client) -> bool:
    return has_unknown_tokens(with_named_closing(grammar, client))


def engine_form(grammar: Grammar, client: Client) -> Grammar:
    """In the form that is fast on this server, its lines free of this model's tags. Replies are matched against it."""
    marks = client.thinking.format
    banned = banned_in_a_line([marks.closing, *TAG.findall(marks.opening), *marks.call_tags])
    fast = fast_form(grammar, client.engine.dialect, banned)
    return without_token_limits(fast) if loses_limits(fast, client) else fast


def loses_limits(grammar: Grammar, client: Client) -> bool:
    dialect = client.engine.dialect
    wants_limits = not dialect.refuses(Quirk.TOKEN_LIMIT) and has_token_limits(fast_form(grammar, dialect))
    return wants_limits and not client.takes_token_limits


def grammar_text_for(grammar: Grammar, client: Client, marks: ThinkFormat | None = None) -> str:
    """For a whole reply. `marks` stand in for the model's format, where only a part of that is wanted."""
    marks = marks or client.thinking.format
    grammar = engine_form(grammar, client)
    if split_think_block(grammar, client):
        return _text(_thinking_first(grammar, client, marks), client)
    return _text(_answering_at_once(grammar, client, marks), client)


def unfitted_text_for(grammar: Grammar, client: Client) -> str:
    """For a request that only asks whether the server can read the grammar."""
    return _text(engine_form(grammar, client), client)


def _text(grammar: Grammar, client: Client) -> str:
    """In the server's dialect. The think block closes with the real token: the engines know no other spelling."""
    if client.thinking.format.has_usual_tags and client.close_token is not None:
        grammar = closing_with_token(grammar, client.close_token)
    written = emit(grammar, client.engine.dialect)
    if hazards := objections(parse(written), client.engine.dialect, only_hazards=True):
        raise GrammarError(*hazards)
    return written


def _thinking_first(grammar: Grammar, client: Client, marks: ThinkFormat) -> Grammar:
    model_opens = client.thinking.model_opens
    grammar = with_named_closing(grammar, client).rewritten(_quoting_tags)
    opens_itself = starts(grammar, OPEN_TAG)
    opening = _spelled(marks.opening, client) if model_opens else EMPTY
    if marks == USUAL:
        if not model_opens:
            return grammar
        return combine(lambda root: root if opens_itself else seq(opening, root), with_optional_blank_lines(grammar))
    spacing = _spelled(marks.answer_opening, client) if marks.answer_opening else repeat(Text("\n"), 0, 1)
    closing = seq(_spelled(marks.closing, client), spacing)

    def with_own_tags(node: Node) -> Node:
        if not isinstance(node, Text):
            return node
        value = node.value.removeprefix(OPEN_TAG).lstrip("\n") if node.value.startswith(OPEN_TAG) else node.value
        first, *others = value.split(CLOSE_TAG)
        return seq(text(first), *(seq(closing, text(other.lstrip("\n"))) for other in others))

    ending = _spelled(marks.answer_closing, client)
    return combine(lambda root: seq(opening, root, ending), grammar.rewritten(with_own_tags))


def _answering_at_once(grammar: Grammar, client: Client, marks: ThinkFormat) -> Grammar:
    """Thinking is switched off for such a grammar. Where that leaves the block open or due, it gets an empty one."""
    thinking = client.thinking
    is_open = False in thinking.opened_when
    if not (is_open or (marks.answer_opening and thinking.switch is None)):
        return grammar
    before = _spelled(("" if is_open else marks.opening) + marks.closing + marks.answer_opening, client)
    return combine(lambda root: seq(before, root, _spelled(marks.answer_closing, client)), grammar)


def _quoting_tags(node: Node) -> Node:
    is_tag = isinstance(node, Token) and not node.negated and node.text in (OPEN_TAG, CLOSE_TAG)
    return Text(str(node.text)) if isinstance(node, Token) and is_tag else node


def _spelled(marks: str, client: Client) -> Node:
    """Each tag as its own token where the model has one, since a look-alike of ordinary tokens means nothing."""
    parts: list[Node] = []
    for words, tag in zip(TAG.split(marks), [*TAG.findall(marks), ""], strict=True):
        token = client.token_of(tag) if tag else None
        parts += [text(words), text(tag) if token is None else Token(id=token)]
    return seq(*parts)
