"""Containers that club-3090 started. One in the way is stopped, and may be started again, but is never changed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from club.engines import ENGINES
from club.rig.cards import Card
from club.rig.containers import Container
from club.rig.runtime import Runtime
from club.stacks.spec import StackSpec
from club.stacks.stack import CLUB3090_PREFIX, Stack

# Exact, since a prefix alone would catch a stranger's vllm-something.
_NAMES = frozenset(
    {f"vllm-qwen36-27b{end}" for end in ("", "-bounded-thinking", "-long-text", "-long-text-no-mtp", "-long-vision")}
    | {f"vllm-qwen36-27b{end}" for end in ("-minimal", "-dual", "-multi4")}
    | {f"llama-cpp-qwen36-27b{end}" for end in ("", "-bounded-thinking", "-vision")}
)
_COMPOSE_FILE = re.compile(r"(^|/)models/[^/,]+/[^/,]+/compose/[^,]+\.ya?ml(,|$)")


def recognised(container: Container) -> Stack | None:
    files = container.labels.get("com.docker.compose.project.config_files", "")
    engine = next((known for known in ENGINES.values() if container.name.startswith(known.club3090_prefixes)), None)
    if not (engine and container.ports and (container.name in _NAMES or _COMPOSE_FILE.search(files))):
        return None
    spec = StackSpec(variant=f"club-3090's {container.name}", engine=engine.name, gates="serves")
    return Stack(CLUB3090_PREFIX + container.id[:12], container, spec, engine)


def running(runtime: Runtime, cards: Sequence[Card]) -> list[Stack]:
    """Each with the cards that it really uses: most are handed all of them."""
    found = [stack for stack in map(recognised, runtime.containers(stopped_too=False)) if stack]
    return [replace(s, container=replace(s.container, cards=_used(runtime, s.container, cards))) for s in found]


def names(runtime: Runtime) -> list[str]:
    return [stack.container.name for stack in running(runtime, ())]


def remembered(runtime: Runtime, keys: Iterable[str]) -> dict[str, Stack]:
    """Those that club stopped, and may have to bring back."""
    ids = [key.removeprefix(CLUB3090_PREFIX) for key in keys if key.startswith(CLUB3090_PREFIX)]
    found = (recognised(container) for container in map(runtime.inspect, ids) if container)
    return {stack.key: stack for stack in found if stack}


def _used(runtime: Runtime, container: Container, cards: Sequence[Card]) -> tuple[str, ...]:
    pids = runtime.pids(container) if cards else set()
    seen = tuple(card.uuid for card in cards if any(holder.pid in pids for holder in card.holders or ()))
    if seen or not container.has_gpu:
        return seen
    # It is still booting, or the driver names no processes, as under WSL2.
    named = container.cards or container.variables.get("NVIDIA_VISIBLE_DEVICES", "all").split(",")
    handed = tuple(card.uuid for card in cards if card.uuid in named or str(card.index) in named)
    return handed or tuple(card.uuid for card in cards)
