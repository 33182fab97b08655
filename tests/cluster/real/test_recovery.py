"""club is killed, interrupted or frozen in a switch on a real cluster, and another laptop takes over."""

import itertools
import os
import shutil
import signal

import psutil
import pytest

from club.base.waiting import wait_until

from support.cluster_cli import ClusterCli

pytestmark = pytest.mark.kubernetes
WHILE_TESTING = 6  # changes until the first new pod has its card
WHILE_BOTH_SERVE = 9


@pytest.fixture
def other(laptop, cluster, tmp_path):
    other = ClusterCli(tmp_path / "other", cluster, laptop.namespace)
    yield other
    other.end_processes()


@pytest.mark.parametrize("finishes_even_steps", [True, False] if os.environ.get("SOAK") else [True])
def test_killed_after_every_change(laptop, other, finishes_even_steps):
    current = "model0"
    laptop.switch(current, "--replicas", 2)
    for changes in itertools.count(1):
        new = f"model{changes}"
        with laptop.polled() as answers:
            if laptop.finish(laptop.signalled("SIGKILL", changes, *laptop.switch_arguments(new)), None).code == 0:
                break
            laptop.kubectl("delete", "lease", "club-lock")  # saves waiting for it to expire
            allowed = {current, new}
            if other.there("status").json["interrupted"] and (changes % 2 == 0) != finishes_even_steps:
                other.there("rollback")
            else:
                other.switch(new)
                current = new
            assert other.serving() == (current, 2), changes
        assert set(answers) <= allowed, changes
    assert changes > WHILE_BOTH_SERVE


def test_an_untested_pod_gets_no_request_while_club_is_dead(laptop, other):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        arguments = laptop.switch_arguments("bad", extra_args="--reasoning off")
        laptop.finish(laptop.signalled("SIGKILL", WHILE_TESTING, *arguments), -signal.SIGKILL)
        assert "switch demo/mtp" in other.there("status").json["switching"]
        assert wait_until(lambda: " untested " in other("status", *other.kube).out, 60)
        other.switch("third", "--replicas", 3, code=3)  # once the lock has expired
        assert "Undoing the unfinished switch" in other.switch("third").err
    assert set(answers) == {"first", "third"}
    assert other.serving() == ("third", 2)


@pytest.mark.parametrize("changes", [1, WHILE_TESTING, WHILE_BOTH_SERVE])
def test_ctrl_c_brings_the_old_pods_back(laptop, changes):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        laptop.finish(laptop.signalled("SIGINT", changes, *laptop.switch_arguments("second")), 130)
    assert set(answers) <= {"first", "second"}
    assert laptop.serving() == ("first", 2)


def test_a_lost_link_is_reported_and_another_laptop_undoes_the_switch(laptop, other):
    laptop.switch("first", "--replicas", 2)
    with laptop.polled() as answers:
        ran = laptop.finish(laptop.signalled("UNPLUG", WHILE_BOTH_SERVE, *laptop.switch_arguments("second")), 1)
        other.there("rollback")
    assert "could not be undone" in ran.err
    assert set(answers) == {"first", "second"}
    assert other.serving() == ("first", 2)


def test_a_short_outage_of_the_api_server_is_waited_out(laptop):
    laptop.switch("first", "--replicas", 2)
    laptop.finish(laptop.signalled("REPLUG", WHILE_TESTING, *laptop.switch_arguments("second")))
    assert laptop.serving() == ("second", 2)


def test_a_tested_revision_stays_if_the_old_one_cannot_come_back(laptop, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "first.gguf")
    laptop.switch("first", "--replicas", 2, weights=weights)
    laptop.finish(laptop.signalled("SIGKILL", WHILE_BOTH_SERVE + 2, *laptop.switch_arguments("second")), None)
    weights.unlink()
    assert "stays, since only it can serve" in laptop.there("rollback", code=1).err
    assert wait_until(lambda: laptop.there("status").json["stacks"][0]["state"] == "serving", 60)
    assert laptop.serving() == ("second", 2)


def test_old_pods_that_cannot_come_back(laptop, tiny_model, tmp_path):
    weights = shutil.copy(tiny_model, tmp_path / "first.gguf")
    laptop.switch("first", "--replicas", 2, weights=weights)
    weights.unlink()
    assert "with 1 of 2 pod(s)" in laptop.switch("bad", extra_args="--nonsense", code=4).json["outcome"]
    ran = laptop.switch("bad", "--replicas", 1, nodes="rig2", extra_args="--nonsense", code=5)
    assert "did not come back" in ran.json["outcome"]
    laptop.switch("second")
    assert laptop.serving() == ("second", 2)


def test_a_second_switch_is_refused_or_waits(laptop, other):
    laptop.switch("first", "--replicas", 2)
    switch = laptop.start(*laptop.switch_arguments("second"))
    assert wait_until(lambda: bool(laptop.items("leases")), 30)
    assert f"pid {switch.pid}" in other.switch("third", code=3).said
    other.switch("third", "--queue")
    laptop.finish(switch)
    assert other.serving() == ("third", 2)


@pytest.mark.parametrize("changes", [WHILE_TESTING - 1, WHILE_TESTING])
def test_a_laptop_that_wakes_up_late_changes_nothing(laptop, other, changes):
    laptop.switch("first", "--replicas", 2)
    asleep = laptop.signalled("SIGSTOP", changes, *laptop.switch_arguments("second"), "--json")
    assert wait_until(lambda: psutil.Process(asleep.pid).status() == psutil.STATUS_STOPPED, 60)
    other.switch("third")
    before = other.items("configmaps,services"), other.pod_names()
    asleep.send_signal(signal.SIGCONT)
    assert laptop.finish(asleep, 1).error["code"] == "lock_lost"
    assert (other.items("configmaps,services"), other.pod_names()) == before


def test_a_lost_or_newer_state(laptop):
    laptop.switch("first", "--replicas", 2)
    laptop.kubectl("patch", "configmap", "club-state", "-p", '{"data": {"state.json": "{\\"format\\": 2}"}}')
    assert laptop.switch("second", code=3).error["code"] == "newer_state"
    laptop.kubectl("delete", "configmap", "club-state")
    assert laptop.serving() == ("first", 2)
    laptop.switch("bad", extra_args="--nonsense", code=4)
    assert laptop.serving() == ("first", 2)
