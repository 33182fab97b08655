"""How a model thinks and calls tools, told from the text of its chat template, before any server runs.

The template is read, never run. What it does not show for certain is left to the running server.
"""

import re
from dataclasses import dataclass

from club.engines import Engine
from club.engines.think_format import USUAL, USUAL_OPTION, ThinkFormat, format_shown_in
from club.engines.vllm.parsers import reasoning_parser_for, tool_parser_for
from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

# How a template reads each option that switches thinking. The first match wins.
_SWITCHES = {
    USUAL_OPTION: re.compile(rf"\b{USUAL_OPTION}\b"),
    "thinking": re.compile(r"(?<![\w.])thinking is (not )?(un)?defined|elif thinking -?%}"),
    "thinking_mode": re.compile(r"\bthinking_mode is (not )?defined"),
    "thinking_budget": re.compile(r"\bthinking_budget is (not )?defined"),
    "reasoning_effort": re.compile(r"reasoning_effort = [^%]{0,200}['\"]none['\"]"),
}


@dataclass(frozen=True)
class TemplateTraits:
    think_format: ThinkFormat | None = None  # None if it shows no thinking
    switch_option: str | None = None
    reasoning_parser: str | None = None
    tool_parser: str | None = None

    @property
    def think_tags(self) -> tuple[str, ...]:
        return self.think_format.tags if self.think_format else ()

    def takes_grammars_on(self, engine: Engine) -> bool:
        return self.why_no_grammars(engine) is None

    def why_no_grammars(self, engine: Engine) -> str | None:
        if self.think_format is None:
            return "by its chat template, it does not think"
        if self.think_format.is_hidden:
            return f"{engine.title} has no parser for its thinking, and takes its tags out of the reply"
        return engine.why_no_grammars(self.think_format)


def read_template(text: str) -> TemplateTraits:
    tools = tool_parser_for(text)
    marks = format_shown_in(text)
    option = next((option for option, pattern in _SWITCHES.items() if pattern.search(text)), None)
    if marks is None or (marks == USUAL and not _uses_usual_tags(text, option)):
        return TemplateTraits(tool_parser=tools)
    return TemplateTraits(marks, option, reasoning_parser_for(text, marks, option), tools)


def _uses_usual_tags(text: str, switch_option: str | None) -> bool:
    """Some models that never think still have the tags in their template, to strip them from earlier turns."""
    _, has_prompt, new_turn = text.rpartition("add_generation_prompt")
    return switch_option == USUAL_OPTION or bool(has_prompt and OPEN_TAG in new_turn) or OPEN_TAG + CLOSE_TAG in text
