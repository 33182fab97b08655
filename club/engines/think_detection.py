"""Finds out how a served model thinks, by having its chat template render a few short chats."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from club.engines.base import TEMPLATE_OPTIONS, Json
from club.engines.think_format import (
    KNOWN_FORMATS,
    OTHER_SWITCHES,
    TAG,
    USUAL,
    USUAL_SWITCH,
    Switch,
    ThinkFormat,
    format_shown_in,
)

Render = Callable[[Json], str | None]  # None if the template refuses the chat

HELLO: list[Json] = [{"role": "user", "content": "Hello"}]
_THOUGHT = "Zthought"
_ANSWER = "Zanswer"
_REPLY = {"role": "assistant", "content": _ANSWER}
_RENDERED_THINKING = re.compile(rf"((?:{TAG.pattern})\n?)\s*{_THOUGHT}\s*({TAG.pattern})(.*){_ANSWER}", re.DOTALL)


@dataclass(frozen=True)
class ModelThinking:
    """The defaults are Qwen3.6's, which is assumed of a server that cannot be asked."""

    format: ThinkFormat = USUAL  # the likeliest one, unless `thinks`
    thinks: bool | None = True  # None: the template does not show it
    switch: Switch | None = USUAL_SWITCH
    is_off_by_default: bool = False
    # The values of the switch (None: not given) for which the prompt ends inside the think block.
    opened_when: frozenset[bool | None] = frozenset({None, True})

    @property
    def model_opens(self) -> bool:
        """Whether the template leaves the opening for the model to write, as Qwen3's does."""
        return bool(self.thinks) and True not in self.opened_when

    def options(self, enabled: bool) -> Mapping[str, object]:
        return (self.switch or USUAL_SWITCH).options(enabled)

    def behind_gateway(self) -> "ModelThinking":
        """A gateway takes grammars and switches as Qwen would, and fits them to its model itself."""
        return ModelThinking(is_off_by_default=self.is_off_by_default)

    def after_seeing(self, reply_start: str) -> "ModelThinking":
        """Settles it by how the model begins a reply."""
        for candidate in (self.format, USUAL, *KNOWN_FORMATS.values()):
            if reply_start.lstrip().startswith(candidate.tags[0]):
                return replace(self, format=candidate, thinks=True)
        return replace(self, format=USUAL, thinks=False)


@dataclass(frozen=True)
class _Prompts:
    default: str
    on: str
    off: str
    switch: Switch | None


def detect(
    default_prompt: str, render: Render, is_token: Callable[[str], bool], given: ThinkFormat | None = None
) -> ModelThinking:
    """`default_prompt` is what the template makes of HELLO. `given` is the user's word on the format."""
    prompts = _switched_prompts(default_prompt, render)
    if prompts is None:  # a server that takes no options for its template
        prompts = _Prompts(default_prompt, default_prompt, default_prompt, None)
        if given is None and default_prompt.rstrip().endswith(USUAL.tags):
            return ModelThinking(is_off_by_default=default_prompt.rstrip().endswith(USUAL.closing))
    found, thinks = (given, True) if given else _find_format(prompts, render, is_token)
    opening, closing = found.tags
    endings = {None: prompts.default.rstrip(), True: prompts.on.rstrip(), False: prompts.off.rstrip()}
    if endings[True].endswith(opening + closing) or (found.has_usual_tags and endings[True].endswith(closing)):
        thinks = False  # whatever it is told, the template closes the block
    return ModelThinking(
        format=found,
        thinks=thinks,
        switch=prompts.switch,
        is_off_by_default=prompts.switch is not None and prompts.default == prompts.off,
        opened_when=frozenset(value for value, prompt in endings.items() if prompt.endswith(opening)),
    )


def _switched_prompts(default: str, render: Render) -> _Prompts | None:
    def rendered(switch: Switch, enabled: bool) -> str | None:
        return render({"messages": HELLO, TEMPLATE_OPTIONS: dict(switch.options(enabled))})

    on = rendered(USUAL_SWITCH, True)
    off = rendered(USUAL_SWITCH, False)
    if on is None:
        return None
    if off not in (None, on):
        return _Prompts(default, on, str(off), USUAL_SWITCH)
    for switch in OTHER_SWITCHES:
        other_on = rendered(switch, True)
        other_off = rendered(switch, False)
        if other_on and other_off and _is_switch(default, other_on, other_off):
            return _Prompts(default, other_on, other_off, switch)
    return _Prompts(default, on, on, None)


def _is_switch(default: str, on: str, off: str) -> bool:
    """Some templates only write the option's value into the prompt, or take one that they do not know for another."""
    changes_the_turn = on.rpartition("Hello")[2] != off.rpartition("Hello")[2]
    return changes_the_turn or (on != off and default in (on, off) and not off.rstrip().endswith(USUAL.tags[0]))


def _find_format(prompts: _Prompts, render: Render, is_token: Callable[[str], bool]) -> tuple[ThinkFormat, bool | None]:
    """Also whether the model thinks. Many that never do share a template that can render thinking."""
    options = {TEMPLATE_OPTIONS: dict((prompts.switch or USUAL_SWITCH).options(True))}
    thought = _REPLY | {"reasoning_content": _THOUGHT, "reasoning": _THOUGHT}
    last_turn = render({"messages": [*HELLO, thought], "add_generation_prompt": False, **options}) or ""
    earlier_turn = render({"messages": [*HELLO, _REPLY, *HELLO], **options}) or ""
    shown = prompts.on + prompts.off + earlier_turn
    found = format_shown_in(shown + last_turn) or _rendered_format(last_turn)
    if found is None and prompts.switch:
        found = next((known for known in KNOWN_FORMATS.values() if _has_tokens_for(known, is_token)), None)
    if found is None:
        return USUAL, None
    lead, opening, _ = last_turn.removeprefix(prompts.on).partition(found.opening)
    if opening and last_turn.startswith(prompts.on) and TAG.fullmatch(lead):  # the model writes its own header too
        found = replace(found, opening=lead + opening)
    is_certain = (
        prompts.switch or found.answer_opening or any(tag in shown for tag in (*found.tags, "reasoning_effort"))
    )
    return found, True if is_certain else None


def _rendered_format(turn: str) -> ThinkFormat | None:
    found = _RENDERED_THINKING.search(turn)
    return found and ThinkFormat(found[1], found[2], found[3].strip())


def _has_tokens_for(known: ThinkFormat, is_token: Callable[[str], bool]) -> bool:
    tags = TAG.findall(known.opening + known.closing + known.answer_opening)
    return bool(tags) and all(map(is_token, tags))
