"""A second turn reuses the first one's prompt, and what it reuses is intact."""

from club.engines.base import TEMPLATE_OPTIONS, Json
from club.engines.replies import Reply, cached_tokens
from club.errors import shorten
from club.gates.context import GateContext, question
from club.gates.recall import LEAD, QUESTION, new_password, story
from club.gates.verdicts import Fail

_TOKENS = 6000  # vLLM caches a hybrid model in blocks of up to 4,128 tokens
_REPLY_TOKENS = 32
_LEAST_SHARE = 0.5


def cache(context: GateContext) -> str:
    password = new_password()
    text = story(context, password, _TOKENS)
    opening = question(text + "Reply with OK.")
    follow_up = [*opening, {"role": "assistant", "content": "OK"}, *question(QUESTION)]
    fields = context.client.thinking_fields(False)
    fields[TEMPLATE_OPTIONS]["preserve_thinking"] = True
    first, second = _two_turns(context, {"messages": opening} | fields, {"messages": follow_up} | fields)
    if password not in second.content.lower():  # a model too small to follow instructions can still continue a text
        first, second = _two_turns(context, {"prompt": text + "The end."}, {"prompt": f"{text}The end.\n\n{LEAD}"})
    if password not in second.content.lower():
        message = f"From its cache, the model read {password!r} back as {shorten(second.content, 40)}."
        raise Fail(message, "The cache is corrupt. Add --set draft=0, or turn the cache off with prefix_caching=off.")
    reused = cached_tokens(second.usage)
    return f"a second turn reused {reused:,} of {first.usage['prompt_tokens']:,} tokens, and read two random words back"


def _two_turns(context: GateContext, first_fields: Json, second_fields: Json) -> tuple[Reply, Reply]:
    first = context.generate(2, first_fields)
    second = context.generate(_REPLY_TOKENS, second_fields)
    total = first.usage.get("prompt_tokens", 0)
    if (reused := cached_tokens(second.usage)) <= total * _LEAST_SHARE:
        message = f"A second turn reused only {reused:,} of the first one's {total:,} tokens."
        raise Fail(message, context.client.engine.no_cache_fix)
    return first, second
