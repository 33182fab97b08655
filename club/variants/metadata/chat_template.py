"""How a model thinks and calls tools, told from the text of its chat template."""

import re
from dataclasses import dataclass

from club.gbnf.nodes import CLOSE_TAG, OPEN_TAG

USUAL_THINK_TAGS = (OPEN_TAG, CLOSE_TAG)

# The opening tag, the closing tag, and vLLM's parser.
_OTHER_THINKING = (
    ("[THINK]", "[/THINK]", "mistral"),
    ("<seed:think>", "</seed:think>", "seed_oss"),
    ("<|channel>thought", "<channel|>", "gemma4"),
    ("<|channel|>analysis", "<|end|>", "openai_gptoss"),
    ("<|START_THINKING|>", "<|END_THINKING|>", "cohere_command3"),
)
# What marks each format of tool call, and vLLM's parser. The first match wins.
_TOOL_FORMATS = (
    ("<seed:tool_call>", "seed_oss"),
    ("<minimax:tool_call>", "minimax_m2"),
    ("<function=", "qwen3_coder"),
    ("<arg_key>", "glm47"),
    ("<|tool_call>", "gemma4"),
    ("<|channel|>commentary", "openai"),
    ("[TOOL_CALLS]", "mistral"),
    ("<|tool_calls_section_begin|>", "kimi_k2"),
    ("<|python_tag|>", "llama3_json"),
    ("Environment: ipython", "llama3_json"),
    ("<tool_call>", "hermes"),
)
_SWITCH = re.compile(r"\benable_thinking\b")


@dataclass(frozen=True)
class TemplateTraits:
    think_tags: tuple[str, ...] = ()  # the opening and the closing one; empty if it does not think
    has_thinking_switch: bool = False
    reasoning_parser: str | None = None
    tool_parser: str | None = None

    @property
    def takes_grammars(self) -> bool:
        """Thinking grammars are written for the usual tags."""
        return self.think_tags == USUAL_THINK_TAGS


def read_template(text: str) -> TemplateTraits:
    tools = next((parser for mark, parser in _TOOL_FORMATS if mark in text and "tools" in text), None)
    has_switch = bool(_SWITCH.search(text))
    for opening, closing, parser in _OTHER_THINKING:
        if opening in text:
            return TemplateTraits((opening, closing), has_switch, parser, tools)
    # Some models that never think still have the tags in their template, to strip them from earlier turns.
    _, has_prompt, new_turn = text.rpartition("add_generation_prompt")
    if not (OPEN_TAG in text and (has_switch or (has_prompt and OPEN_TAG in new_turn))):
        return TemplateTraits(tool_parser=tools)
    parser = "glm45" if tools == "glm47" else "qwen3" if has_switch else "deepseek_r1"
    return TemplateTraits(USUAL_THINK_TAGS, has_switch, parser, tools)
