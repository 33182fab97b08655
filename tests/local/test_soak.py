"""Random switches and faults, one after another on one rig, with no tidying in between."""

import random

from club.base.waiting import wait_until
from club.stacks.diagnosis import KEPT_LOGS
from club.stacks.journal import Journal
from club.stacks.lock import holder
from club.stacks.stack import Stack

from support import faults
from support.faults import IS_WHOLE, assert_tidy, run_with, served

FAULTS = (None, faults.kill, faults.kill, faults.interrupt, faults.hang_up, faults.fill_disk, faults.restart_docker)
SPOILERS = ({}, {}, {}, {"extra_args": "--nonsense"}, {"extra_args": "--reasoning off"})


def meddle(chance, rig, daemon):
    containers, state = rig.containers(), rig.home.state / "state.json"
    match chance.randrange(12):
        case 0 if containers:
            daemon.remove(chance.choice(containers).id)
        case 1 if containers:
            daemon.stop(chance.choice(containers), 0)
        case 2 if state.exists():
            state.write_bytes(state.read_bytes()[: chance.randrange(60)])


def has_a_way_back(rig):
    """The untested stack of a killed switch is stopped even if what it replaced is gone."""
    killed = Journal(rig.home).unfinished()
    return killed is None or any(Stack.of(container).key in killed.restore for container in rig.containers())


def test_nothing_is_left_behind_and_what_is_kept_is_bounded(rig, proxy, daemon):
    chance = random.Random(faults.SEED)
    rig.switch("demo/mtp")
    for number in range(200 if IS_WHOLE else 5):
        meddle(chance, rig, daemon)
        flags = chance.choice(([], [], [], ["--now"], ["--no-rollback"]))
        switch = rig.switch_arguments("demo/mtp", *flags, served_names=f"m{number}", **chance.choice(SPOILERS))
        arguments, fault = chance.choice((switch, switch, switch, ["rollback"])), chance.choice(FAULTS)
        before = has_a_way_back(rig) and served(rig)
        _, ran = run_with(
            rig, proxy, arguments, fault, chance.randrange(8) if fault else 99, chance.choice(("before", "after"))
        )
        assert wait_until(lambda: not (proxy.is_down or proxy.under_way or holder(rig.home)), 30), (
            "what a kill left running"
        )
        story = f"round {number}: {arguments} with {fault}\n{ran.err}"
        assert ran.code in (0, 3, 4, 5, 130, -9), story
        assert served(rig) or ran.code not in (0, 4), story
        assert served(rig) or not before or ran.code == -9 or "--no-rollback" in arguments, story
        assert len(rig.running()) <= 1, story
        assert len(rig.containers()) <= 3, story
    rig.switch("demo/mtp")
    assert_tidy(rig, daemon, "tiny-mtp")
    assert len(list(rig.home.state.glob("logs/*"))) <= KEPT_LOGS
    assert sum(path.stat().st_size for path in rig.home.state.glob("*.json")) < 2000
    rig("down")
    assert (rig.containers(), list((rig.home.state / "stacks").iterdir())) == ([], [])
