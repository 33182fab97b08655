"""The ways in which models mark their thinking, and in which chat templates switch it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")  # what may be a single token
USUAL_OPTION = "enable_thinking"


@dataclass(frozen=True)
class ThinkFormat:
    """A reply is: opening, thinking, closing, answer_opening, answer, answer_closing."""

    opening: str
    closing: str
    answer_opening: str = ""  # a tool call takes its place
    answer_closing: str = ""
    call_tags: tuple[str, ...] = ()  # an engine takes these for the end of the thinking too
    is_hidden: bool = False  # its tags are special tokens that neither engine reads or shows, so far

    @property
    def tags(self) -> tuple[str, str]:
        return self.opening.strip(), self.closing

    @property
    def has_usual_tags(self) -> bool:
        return self.closing == CLOSE_TAG


USUAL = ThinkFormat(f"{OPEN_TAG}\n", CLOSE_TAG)
HARMONY = ThinkFormat("<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant<|channel|>final<|message|>")
_PROSE = ("Here are my reasoning steps:\n", "[BEGIN FINAL RESPONSE]")
_COHERE = ("<|START_THINKING|>", "<|END_THINKING|>")

# Each by the text that shows it in a template or a prompt. The first match wins. A format that is not here is read
# from how the running server renders an earlier turn's thinking.
KNOWN_FORMATS = MappingProxyType(
    {
        "<|channel|>final": HARMONY,
        "<channel|>": ThinkFormat("<|channel>thought\n", "<channel|>"),
        "[THINK]": ThinkFormat("[THINK]", "[/THINK]", call_tags=("[TOOL_CALLS]",)),
        "<seed:think>": ThinkFormat("<seed:think>", "</seed:think>", call_tags=("<seed:tool_call>",)),
        "<mm:think>": ThinkFormat("<mm:think>", "</mm:think>"),
        "<ifm|think>": ThinkFormat("<ifm|think>\n", "</ifm|think>", call_tags=("<ifm|tool_calls>",)),
        "<|inner_prefix|>": ThinkFormat("<|inner_prefix|>", "<|inner_suffix|>", is_hidden=True),
        "to=self<|message|>": ThinkFormat(" to=self<|message|>", "<|eom|>", "<|start|>assistant to=user<|message|>"),
        "<|content_thinking|>": ThinkFormat(
            "<|content_thinking|>", "<|end_message|>", "<|message_model|><|content_text|>", "<|end_message|>"
        ),
        "<|end_of_msg|>": ThinkFormat(
            "<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>", "<|close|>response<|sep|>"
        ),
        "<|begin|>assistant": ThinkFormat("<|think|>", "<|end|>", "<|begin|>assistant<|content|>", is_hidden=True),
        "<|START_TEXT|>": ThinkFormat(*_COHERE, "<|START_TEXT|>", "<|END_TEXT|>"),
        "<|START_THINKING|>": ThinkFormat(*_COHERE, "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
        "[BEGIN FINAL RESPONSE] ... [END": ThinkFormat(*_PROSE, answer_closing="[END FINAL RESPONSE]"),
        "[BEGIN FINAL RESPONSE]": ThinkFormat(*_PROSE),
        "<response></response>": ThinkFormat(OPEN_TAG, CLOSE_TAG, "<response>", "</response>"),
        OPEN_TAG: USUAL,
    }
)


def format_shown_in(text: str) -> ThinkFormat | None:
    return next((found for sign, found in KNOWN_FORMATS.items() if sign in text), None)


def format_with_tags(tags: Sequence[str]) -> ThinkFormat:
    """From the setting `think_tags`. The two tags of a known format stand for all of it."""
    known = [found for found in KNOWN_FORMATS.values() if found.tags == tuple(tags)]
    opening, closing, answer_opening, answer_closing, *_ = (*tags, "", "")
    return known[-1] if known else ThinkFormat(opening, closing, answer_opening, answer_closing)


@dataclass(frozen=True)
class Switch:
    """A template's option, with the values that turn thinking on and off."""

    option: str
    on: bool | int | str = True
    off: bool | int | str = False

    def options(self, enabled: bool) -> Mapping[str, object]:
        """With the usual option too, since the engines' own parsers read that one."""
        return {USUAL_OPTION: enabled, self.option: self.on if enabled else self.off}


USUAL_SWITCH = Switch(USUAL_OPTION)
OTHER_SWITCHES = (
    Switch("thinking"),
    Switch("reasoning"),
    Switch("thinking_mode", "adaptive", "disabled"),
    Switch("thinking_budget", -1, 0),
    Switch("reasoning_effort", "high", "none"),
    Switch("reasoning_effort", "high", "no_think"),
)


def switch_named(option: str) -> Switch:
    return next((switch for switch in OTHER_SWITCHES if switch.option == option), Switch(option))
