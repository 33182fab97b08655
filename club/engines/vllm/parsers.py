"""Which of vLLM's parsers reads a model's replies, told from the text of its chat template.

Each sign is text that the parser looks for in vLLM 0.35's source, or that marks the family it was written for.
"""

from club.engines.think_format import ThinkFormat

# The parser, and the signs that must all be there. The first match wins.
_TOOL_PARSERS = (
    ("seed_oss", "<seed:tool_call>"),
    ("minimax_m3", "]<]minimax[>["),
    ("minimax_m2", "<minimax:tool_call>"),
    ("muse_glimmer", "<atem:function_calls>", "Muse Glimmer"),
    ("muse", "<atem:function_calls>"),
    ("inkling", "<|content_thinking|>"),
    ("kimi_k3", "<|open|>", "<|end_of_msg|>"),
    ("kimi_k2", "<|tool_calls_section_begin|>"),
    ("k2_horizon", "<ifm|tool_call"),
    ("deepseek_v41", "DSML", " calls>"),
    ("deepseek_v32", "DSML", "function_calls"),
    ("deepseek_v4", "DSML"),
    ("deepseek_v3", "tool\u2581sep", "```json"),
    ("deepseek_v31", "tool\u2581sep"),
    ("cohere_command4", "<|START_THINKING|>", "<|START_TEXT|>"),
    ("cohere_command3", "<|START_THINKING|>"),
    ("apertus", "<|tools_prefix|>"),
    ("lfm2", "<|tool_call_start|>"),
    ("lfm2", "<|tool_list_start|>"),
    ("olmo3", "<function_calls>", "<functions>"),
    ("minicpm5", "<function name="),
    ("qwen3_coder", "<function=", "<parameter="),
    ("poolside_v1", "<arg_key>", "</assistant>"),
    ("ling3", "<arg_key>", "<|role_end|>"),
    ("glm47", "<arg_key>"),
    ("gemma4", "<|tool_call>"),
    ("openai", "<|channel|>commentary"),
    ("mistral", "[TOOL_CALLS]"),
    ("granite", "<|tool_call|>", "<|start_of_role|>"),
    ("granite4", "<tool_call>", "<|start_of_role|>"),
    ("gigachat3", "function call<|role_sep|>"),
    ("gigachat3", "<|function_call|>", "<|role_sep|>"),
    ("llama3_json", "<|python_tag|>"),
    ("llama3_json", "Environment: ipython"),
    ("hermes", "<tool_call>"),
)
_REASONING_PARSERS_BY_OPENING = {
    "[THINK]": "mistral",
    "<seed:think>": "seed_oss",
    "<mm:think>": "minimax_m3",
    "<ifm|think>": "k2_horizon",
    "<|channel>thought": "gemma4",
    "<|channel|>analysis<|message|>": "openai_gptoss",
}
# A model with one of these tool parsers has a reasoning parser of its own, under this name.
_REASONING_PARSERS_BY_TOOLS = {
    **{name: name for name in ("muse", "muse_glimmer", "inkling", "kimi_k2", "kimi_k3", "minimax_m2", "ling3")},
    **{name: name for name in ("cohere_command3", "cohere_command4", "deepseek_v4", "deepseek_v41", "poolside_v1")},
    "glm47": "glm45",
    "deepseek_v32": "deepseek_v3",
}


def tool_parser_for(template: str) -> str | None:
    """None also for a template that would not show the model a request's tools."""
    if "tools" not in template:
        return None
    return next((parser for parser, *signs in _TOOL_PARSERS if all(sign in template for sign in signs)), None)


def reasoning_parser_for(template: str, marks: ThinkFormat, switch_option: str | None) -> str | None:
    """For a model that thinks. None if vLLM has no parser for its format."""
    own = _REASONING_PARSERS_BY_OPENING.get(marks.tags[0])
    own = own or _REASONING_PARSERS_BY_TOOLS.get(tool_parser_for(template) or "")
    if own or not marks.has_usual_tags or marks.answer_opening:
        return own
    if "<functions>" in template:  # Olmo 3 has no tokens for its tags, which every other parser needs
        return "olmo3"
    if "truncate_history_thinking" in template:
        return "nemotron_v3"
    return {"enable_thinking": "qwen3", "thinking": "deepseek_v3"}.get(switch_option or "", "deepseek_r1")
