"""The states of a pod that the test cluster cannot be made to show."""

import pytest

from club.cluster.diagnosis import boot_problem, setup_problem
from club.cluster.pods import Pod, parse_time

MADE = "2026-01-01T00:00:00Z"


def problem(seconds_later, restarts_before=0, **container):
    status = {"containerStatuses": [{"name": "engine", "ready": False, "restartCount": 0, **container}]}
    pod = Pod({"metadata": {"creationTimestamp": MADE}, "spec": {"nodeName": "a"}, "status": status})
    found = boot_problem(pod, restarts_before, 600, parse_time(MADE) + seconds_later)
    return found and found.code


@pytest.mark.parametrize(
    ("seconds_later", "state", "code"),
    [
        (1, {"terminated": {"reason": "OOMKilled", "exitCode": 137}}, "host_memory"),
        (5, {"waiting": {"reason": "ErrImagePull"}}, None),
        (60, {"waiting": {"reason": "CreateContainerConfigError"}}, "pod_failed"),
        (3600, {"waiting": {"reason": "ContainerCreating"}}, None),
        (36000, {"waiting": {"reason": "ContainerCreating"}}, "boot_timeout"),
        (3700, {"running": {"startedAt": "2026-01-01T01:00:00Z"}}, None),
    ],
)
def test_a_slow_pull_is_not_a_slow_boot(seconds_later, state, code):
    assert problem(seconds_later, state=state) == code


def test_only_a_restart_during_the_switch_is_a_crash():
    booting = {"restartCount": 2, "state": {"running": {"startedAt": MADE}}}
    assert (problem(1, 2, **booting), problem(1, 1, **booting)) == (None, "boot_crashed")


def test_a_mount_that_keeps_failing_is_quoted_but_one_that_recovered_is_not():
    pod = Pod({"metadata": {"creationTimestamp": MADE}, "spec": {"nodeName": "a"}, "status": {}})
    failed = {"type": "Warning", "reason": "FailedMount", "message": "mount.nfs: timed out"}
    later = parse_time(MADE) + 300
    assert "mount.nfs: timed out" in setup_problem(pod, [failed], later).message
    assert setup_problem(pod, [failed], parse_time(MADE) + 10) is None
    assert setup_problem(pod, [failed, {"type": "Normal", "reason": "Pulling"}], later) is None
