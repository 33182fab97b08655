"""What keeps a valid grammar from bounding thinking as its author meant it to."""

from collections.abc import Callable
from dataclasses import dataclass

from club.gbnf.bound import Length, Unbounded, longest, most_tokens
from club.gbnf.contains import rule_containing
from club.gbnf.dialect import Finding
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG, ROOT, Chars, Grammar, Text, Token, walk
from club.gbnf.source import Source
from club.gbnf.think import Halves, naming_close_token, split

QWEN_CLOSE_TOKEN = 248069  # how a grammar for Qwen3.5 or 3.6 names </think> by id
_STRAY_TAGS = {
    CLOSE_TAG: "which ends the thinking in mid-plan",
    "<tool_call>": "which some chat templates take as the end of the thinking",
    "<|im_start|>": "or another control token, which is invisible in the reply",
}


@dataclass(frozen=True)
class Assessment:
    warnings: list[Finding]
    max_think_chars: int | None = None  # None without a think block, or if it is unbounded
    unbounded_rule: str | None = None


def assess(source: Source) -> Assessment:
    halves = split(naming_close_token(source.grammar, QWEN_CLOSE_TOKEN))
    warnings: list[Finding] = []

    def warn(rule: str, message: str, fix: str) -> str:
        rule = halves.origins.get(rule, rule) if halves else rule
        warnings.append(source.finding("warning", source.definitions[rule], message.replace("RULE", rule), fix))
        return rule

    if halves is None:
        message = f"The grammar never writes {CLOSE_TAG}, so with thinking on the whole reply counts as thinking."
        warn(ROOT, message, rf'End the plan with "{CLOSE_TAG}\n\n", or send this grammar with thinking off.')
        return Assessment(warnings)
    if halves.unclosed:
        warn(ROOT, f"A reply can end without {CLOSE_TAG}, and so without an answer.", "Put the tag on every path.")
    if rule := _rule_writing_open_tag(halves.think):
        message = f"The rule RULE writes {OPEN_TAG}, but Qwen's chat template has opened the block already."
        warn(rule, message, "Remove the tag and start at the plan.")
    for tag, harm in _STRAY_TAGS.items():
        if rule := rule_containing(halves.think, tag):
            warn(
                rule,
                f"The rule RULE can write {tag}, {harm}.",
                "Keep < out of it, or copy scratchpad's rules for a line.",
            )
            break
    if rule := _ascii_only_rule(halves.answer):
        warn(rule, "The answer is ASCII only, so a word such as café cannot be written.", r"Use [^\u0000]+.")
    return _with_bound(halves, warnings, warn)


@dataclass(frozen=True)
class ThinkLimit:
    """The longest think block. None without one, or if it is unbounded."""

    max_think_chars: int | None
    max_think_tokens: int | None


def think_limit(grammar: Grammar) -> ThinkLimit:
    halves = split(naming_close_token(grammar, QWEN_CLOSE_TOKEN))
    parts = [part for part in (halves.think, halves.unclosed) if part] if halves else []

    def largest(measure: Callable[[Grammar], Length]) -> int | None:
        finite = [length for length in map(measure, parts) if isinstance(length, int)]
        return max(finite) if finite and len(finite) == len(parts) else None

    return ThinkLimit(largest(longest), largest(most_tokens))


def _with_bound(halves: Halves, warnings: list[Finding], warn: Callable[[str, str, str], str]) -> Assessment:
    lengths = [longest(part) for part in (halves.think, halves.unclosed) if part]
    for length in lengths:
        if isinstance(length, Unbounded):
            message = "The rule RULE has no length limit, so thinking can run until the token cap."
            return Assessment(warnings, None, warn(length.rule, message, "Give it one, such as {1,600}."))
    return Assessment(warnings, max(length for length in lengths if isinstance(length, int)))


def _rule_writing_open_tag(think: Grammar) -> str | None:
    for name, body in think.rules.items():
        for node in walk(body):
            if (isinstance(node, Text) and OPEN_TAG in node.value) or node == Token(OPEN_TAG):
                return name
    return None


def _ascii_only_rule(answer: Grammar) -> str | None:
    """A class of digits or a fixed list of words is narrow on purpose; one of letters and spaces is meant for prose."""
    classes = [(name, node) for name, body in answer.rules.items() for node in walk(body) if isinstance(node, Chars)]
    if any(node.ranges[-1][1] > 127 for _, node in classes):
        return None
    return next((name for name, node in classes if all(char in node for char in "az ")), None)
