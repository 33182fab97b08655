"""`status` and the gateway read one state, and the main stack keeps the names that nobody owns."""

import time

import pytest
import requests

from club.errors import ClubError

from support.gateway import refusal
from support.memory_gateway import add_variant, change_container, memory_gateway
from support.ports import reserve_port


@pytest.mark.parametrize(
    ("changes", "name", "holds", "has_crashed"),
    [
        ({}, "serving", True, False),
        ({"status": "paused"}, "paused", True, False),
        ({"status": "restarting", "restarts": 3}, "restarting", True, False),
        ({"status": "exited", "exit_code": 143}, "stopped", False, False),
        ({"status": "exited", "exit_code": 1}, "stopped", False, True),
        ({"status": "exited", "exit_code": 137, "out_of_memory": True}, "stopped", False, True),
    ],
)
def test_what_a_stack_holds_in_each_state(memory, changes, name, holds, has_crashed):
    memory.switch("one")
    change_container(memory, **changes)
    snapshot = memory.club._context.session().read_stacks()
    state = snapshot.checked_state_of(*snapshot.stacks)
    assert memory.club.status().stacks[0].state == state.name == name
    assert state.holds_port == state.holds_vram == holds
    assert state.can_answer == (name == "serving")
    assert state.has_crashed == has_crashed


def test_a_stack_on_the_cpu_holds_its_port_and_no_vram(memory):
    memory.switch("one", {"gpu": "none"})
    snapshot = memory.club._context.session().read_stacks()
    assert snapshot.holding_port(snapshot.stacks) == list(snapshot.stacks.values())
    assert snapshot.holding_vram(snapshot.stacks) == []


def test_a_crash_loop_is_an_error_at_once_and_one_crash_is_waited_out(memory):
    memory.switch("one")
    change_container(memory, status="restarting", restarts=4, finished_at=time.time())
    with memory_gateway(memory, max_wait_s=0) as gate:
        for name in ("one", "any"):
            response = gate.chat(name)
            assert refusal(response) == (503, "nothing_running")
            assert "keeps crashing" in response.text

    change_container(memory, status="running")
    with memory_gateway(memory, max_wait_s=0) as gate:
        assert gate.chat("one").ok
        change_container(memory, status="restarting", restarts=5)
        (memory.home.state / "state.json").touch()  # in place of Docker's event
        assert refusal(gate.chat("one")) == (503, "still_switching")


def test_names_that_nobody_owns_stay_with_the_main_stack(memory):
    side_port = reserve_port()
    for name in ("main", "next"):
        add_variant(memory, name)
    add_variant(memory, "side", port=side_port)
    memory.club.switch("my/main", keep=True)
    memory.club.switch("my/side", keep=True)
    with memory_gateway(memory) as gate:
        assert [gate.chat(name).json()["model"] for name in ("any", "side")] == ["main", "side"]
        memory.club.switch("my/next", keep=True)
        memory.club.switch("my/side", keep=True, force=True)
        assert gate.chat("any").json()["model"] == "next"
        memory.club.switch("my/main")
        memory.club.rollback()
        assert gate.chat("any").json()["model"] == "next"
        memory.club.stop("my/next")
        assert refusal(gate.chat("any")) == (503, "stack_not_serving")
        memory.club.down("my/next")
        assert gate.chat("any").json()["model"] == "side"


def test_the_hint_for_an_idle_stack_is_to_start_it(memory):
    memory.switch("one")
    memory.club.stop(idle=True)
    with pytest.raises(ClubError) as raised:
        memory.club.verify()
    assert raised.value.problem.hint == "`club start` brings it back."
    with memory_gateway(memory) as gate:
        assert "A POST to the gateway wakes it" in requests.get(f"{gate.url}/props").text
