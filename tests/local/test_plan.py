"""What a switch decides to stop, and to fall back to."""

import pytest

from club.errors import NothingServes, Refused, RolledBack

from support.memory_rig import VARIANT
from support.nvml import uuid
from support.ports import reserve_port


def test_a_dry_run_names_what_would_stop_and_changes_nothing(memory):
    memory.switch("old")
    before = dict(memory.runtime.by_id)
    result = memory.switch("new", dry_run=True)
    assert (result.changed, result.replaced) == (True, [VARIANT])
    assert memory.runtime.by_id == before
    assert not memory.switch("old", dry_run=True).changed


def test_keep_spares_a_stack_on_another_card_and_port(memory):
    memory.host.cards = 2
    other = reserve_port()
    memory.switch("first")
    assert memory.switch("second", {"port": other}, keep=True).replaced == []
    assert [stack.cards for stack in memory.club.status().stacks] == [(uuid(0),), (uuid(1),)]
    assert memory.switch("third", {"port": other, "gpu": 0}).replaced == [VARIANT] * 2
    assert len(memory.club.rollback().stacks) == 2
    assert (memory.served(), memory.served(other)) == ("first", "second")


def test_a_failed_stack_is_never_the_one_to_fall_back_to(memory):
    memory.switch("good")
    with pytest.raises(NothingServes):
        memory.switch("mute", {"extra_args": "--mute"}, rollback=False)
    with pytest.raises(RolledBack) as failed:
        memory.switch("crashing", {"extra_args": "--nonsense"})
    assert failed.value.problem.code == "bad_argument"
    memory.assert_tidy("good")


def test_every_problem_is_reported_before_anything_stops(memory):
    memory.switch("old")
    with pytest.raises(Refused) as refused:
        memory.switch("new", {"image": "absent", "weights": "/absent.gguf", "cards": 2})
    assert [problem["code"] for problem in refused.value.details["problems"]] == [
        "too_few_cards",
        "no_weights",
        "no_image",
    ]
    memory.assert_tidy("old")
