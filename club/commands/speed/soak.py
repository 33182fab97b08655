"""A long conversation of an agent's shape, and what went wrong in it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from club.commands.speed.measure import SPARE_TOKENS, Meter, acceptance
from club.commands.speed.runs import Soak
from club.commands.speed.sensors import Readings
from club.commands.speed.timing import Timing, timed
from club.engines.base import Json
from club.engines.replies import cached_tokens
from club.gates.context import nonce
from club.gates.recall import filler_of

_LONGEST = 32768  # tokens: past where single cards have been reported to run out of memory
_RESULT_TOKENS = 600
_MOST_GROWTH_MIB = 200
_MOST_SLOWDOWN = 0.3  # a longer conversation is somewhat slower in any case
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads a file.", "parameters": _PARAMETERS}}]


@dataclass(frozen=True)
class Turn:
    timing: Timing
    earlier_tokens: int  # of its prompt, what the turn before had sent too
    used_mib: int | None


def converse(meter: Meter, turns: int) -> Iterator[Turn]:
    """Each tool call is written for the model, so any model gives the same shape. Once full, it begins anew."""
    client = meter.client
    longest = min(_LONGEST, client.context or _LONGEST)
    step = min(_RESULT_TOKENS, longest // 16)
    tokens = min(meter.tokens, step)
    messages: list[Json] = []
    earlier = growth = 0
    for number in range(turns):
        meter.progress.working("Soaking", f"turn {number + 1} of {turns}")
        if not messages or earlier + max(growth, 3 * step) + tokens + SPARE_TOKENS > longest:
            messages = [{"role": "user", "content": f"{nonce()}. Read the notes, and sum up each file."}]
            earlier = 0
        body = {"messages": messages, "tools": _TOOLS, "temperature": 0, "max_tokens": tokens}
        timing = timed(client, body | client.thinking_fields(False))
        readings = Readings()
        meter.sensors.read_into(readings)
        yield Turn(timing, earlier, max(readings.used_mib, default=None))
        growth = max(growth, timing.prompt_tokens - earlier) if earlier else growth
        earlier = timing.prompt_tokens
        function = {"name": "read", "arguments": json.dumps({"path": f"notes/{number}.txt"})}
        call = {"id": f"call{number:05d}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": timing.reply.content, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": filler_of(client, step)})


def judge(turns: Sequence[Turn]) -> Soak:
    """Pure."""
    quarter = max(1, len(turns) // 4)
    first, last = ([turn.timing for turn in part] for part in (turns[:quarter], turns[-quarter:]))
    used = [turn.used_mib for turn in turns if turn.used_mib is not None]
    growth = used[-1] - used[0] if used else None
    replies = [turn.timing.reply for turn in turns]
    empty = sum(not (reply.content.strip() or reply.reasoning.strip() or reply.tool_calls) for reply in replies)
    before, after = ([tps for timing in part if (tps := timing.decode_tps)] for part in (first, last))
    change = round(median(after) / median(before) - 1, 3) if before and after else None
    hits = [cached_tokens(turn.timing.reply.usage) > turn.earlier_tokens / 2 for turn in turns if turn.earlier_tokens]
    lost = hits[hits.index(True) :].count(False) if True in hits else 0
    accepted = acceptance(first), acceptance(last)
    found = {
        f"VRAM use grew by {growth or 0:,} MiB.": (growth or 0) > _MOST_GROWTH_MIB,
        f"{empty} replies were empty.": empty,
        f"The last turns were {-(change or 0):.0%} slower than the first.": (change or 0) < -_MOST_SLOWDOWN,
        f"{lost} turns lost the prompt cache.": lost,
        "The drafter has stopped being accepted.": (accepted[1] or 0) < (accepted[0] or 0) / 10,
    }
    return Soak(
        len(turns), growth, empty, change, lost, accepted, [problem for problem, holds in found.items() if holds]
    )
