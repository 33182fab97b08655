"""Random commands on simulated cards, whose engines exit if they find too little memory. SOAK=1 runs many more."""

import random
from collections import Counter

import pytest

from club.errors import Refused

from support.faults import IS_WHOLE


def add_models(memory, chance):
    for number in range(7):
        is_pinned = number < 2
        memory.add_model(
            f"m{number}",
            chance.randint(100, 2000) if is_pinned else chance.choice([500, 3000, 6000, 9000, 15000]),
            chance.choice(["llamacpp", "vllm"]),
            context=4096 if is_pinned else chance.choice([4096, 32768, "auto"]),
            cards=chance.choice([1, 1, memory.host.cards]),
            slots=chance.choice([1, 1, 4]),
            pin=is_pinned,
        )


def random_command(memory, chance):
    """Its verb, the model that it names, and a function that runs it."""
    current = [stack.model for stack in memory.club.status().stacks]
    verb = chance.choice(["switch", "keep", "keep", "demand", "demand", "rollback", "stop", "start", "down"])
    starts_one = verb in ("switch", "keep", "demand") or not current
    model = f"m{chance.randrange(7)}" if starts_one else chance.choice(current)
    variant = f"my/{model}"
    if not starts_one:
        return verb, model, lambda: getattr(memory.club, verb)(variant)
    if verb == "demand":  # it offers the pinned stacks too, which the switch must not take
        return verb, model, lambda: memory.on_demand(variant, chance.sample(current, len(current)))
    return verb, model, lambda: memory.club.switch(variant, keep=verb == "keep")


def assert_all_can_boot(memory, chance):
    """Stopped stacks too, in any order."""
    runtime = memory.runtime
    names = {stack.container for stack in memory.club.status().stacks}
    current = [container for container in runtime.containers() if container.name in names]
    containers = dict(runtime.by_id)
    taken_mib = dict(runtime.vram.taken_mib)
    runtime.reboot(chance.sample(current, len(current)))
    assert {container.name for container in runtime.containers(stopped_too=False)} == names
    runtime.by_id = containers
    runtime.vram.taken_mib = taken_mib


@pytest.mark.parametrize("seed", range(60 if IS_WHOLE else 2))
def test_no_card_is_overplanned_and_no_pinned_stack_is_touched(memory, seed):
    chance = random.Random(seed)
    memory.host.cards = 1 + seed % 2
    add_models(memory, chance)
    outcomes = Counter()
    for _ in range(40 if IS_WHOLE else 25):
        verb, model, run = random_command(memory, chance)
        before = dict(memory.runtime.by_id)
        up = memory.runtime.containers(stopped_too=False)
        pinned = [each for each in up if "club.pin" in each.labels and each.labels["club.model"] != model]
        try:
            run()  # an engine that ran out of memory would raise another error
            outcomes[len(memory.running()) > 1] += 1
        except Refused:
            assert memory.runtime.by_id == before
        assert [memory.runtime.by_id.get(each.id) for each in pinned] == pinned, f"{verb} {model}"
        assert_all_can_boot(memory, chance)
    assert outcomes[True], "stacks have run side by side"
