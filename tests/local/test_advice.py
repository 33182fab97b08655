"""Advice that can be followed, and that harms no healthy stack."""

import re

import pytest

from club.cli.commands import down, status
from club.errors import ClubError, NothingServes, Refused

from support.ports import reserve_port


def follow(memory, advice):
    for verb, stack in re.findall(r"`club (rollback|down) ?(\d+)?`", advice):
        getattr(memory.club, verb)(stack or None)


@pytest.fixture
def side(memory):
    """The settings of a stack beside a healthy one that could be rolled back."""
    memory.switch("older")
    memory.switch("main")
    return {"port": reserve_port(), "gpu": "none"}


@pytest.mark.parametrize("rollback", [True, False])
@pytest.mark.parametrize("replaces_one", [False, True])
def test_the_advice_after_a_failed_switch_with_keep_spares_the_other_stack(memory, side, rollback, replaces_one):
    if replaces_one:
        memory.switch("side", side, keep=True)
    with pytest.raises(ClubError) as raised:
        memory.switch("bad", side | {"extra_args": "--mute"}, keep=True, rollback=rollback)
    follow(memory, raised.value.details["outcome"])
    assert [memory.served(), memory.served(side["port"])] == ["main", "side" if replaces_one else None]


def test_a_rollback_after_a_switch_with_keep_that_could_not_be_undone_only_undoes_it(memory, side, monkeypatch):
    def lose_docker(effect):
        if effect == "start":
            memory.runtime.failing_calls = 10**6

    monkeypatch.setattr("club.local.failure.DOCKER_RETURN_S", 0)
    memory.runtime.before = lose_docker
    with pytest.raises(NothingServes) as raised:
        memory.switch("bad", side, keep=True)
    memory.runtime.before = lambda effect: None
    memory.runtime.failing_calls = 0
    assert "`club rollback`" in raised.value.details["outcome"]
    memory.club.rollback()
    memory.assert_tidy("main")


def test_start_says_which_command_takes_the_setting_that_it_advises(memory):
    memory.switch("one", {"api_key": "secret"})
    memory.club.stop()
    memory.runtime.adopt({}, memory.port)
    with pytest.raises(Refused) as raised:
        memory.club.start()
    assert "--set port=" in raised.value.problem.hint
    assert "`club switch test/plain --set served_names=one --set api_key=...`" in raised.value.problem.hint


def test_down_says_that_it_removed_a_stopped_stack(memory, capsys):
    memory.switch("one")
    memory.club.stop()
    down._print(memory.club.down())
    assert capsys.readouterr().out == "Removed test/plain, which was not running.\n"
    assert memory.club.history().events[0]["action"] == "down"


def test_status_does_not_promise_a_wake_up_without_a_gateway(memory, capsys):
    memory.switch("one")
    memory.club.stop(idle=True)
    status._print(memory.club.status(), shows_all=True, kube=None)
    said = " ".join(capsys.readouterr().out.split())
    assert "it was stopped for being idle. No gateway runs to wake it, so run `club start`." in said
