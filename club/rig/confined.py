"""Runs a command in a container that can reach nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from docker.types import LogConfig, Mount

from club.base.waiting import wait_until
from club.rig.docker import Daemon

FOLDER = "/job"
_NOBODY = "65534:65534"


@dataclass(frozen=True)
class Confinement:
    image: str
    memory_mib: int
    processes: int
    seconds: float
    variables: Mapping[str, str]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Ended:
    output: str  # its last lines
    timed_out: bool
    out_of_memory: bool


def run_confined(
    daemon: Daemon, limits: Confinement, folder: Path, command: Sequence[str], give_up: Callable[[], bool]
) -> Ended:
    """`folder` appears as FOLDER, read-only like all else but a small /tmp."""
    with daemon.calling("run the sandbox"):
        host = daemon.api.create_host_config(
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=limits.memory_mib << 20,
            memswap_limit=limits.memory_mib << 20,
            pids_limit=limits.processes,
            cpu_shares=256,  # the engine comes first
            tmpfs={"/tmp": "size=16m,mode=1777"},
            mounts=[Mount(FOLDER, str(folder), "bind", read_only=True)],
            log_config=LogConfig(type="json-file", config={"max-size": "1m", "max-file": "1"}),
        )
        options = {
            "user": _NOBODY,
            "working_dir": "/tmp",
            "environment": dict(limits.variables),
            "labels": dict(limits.labels),
        }
        made = daemon.api.create_container(limits.image, entrypoint=list(command), host_config=host, **options)["Id"]
        try:
            daemon.api.start(made)
            has_ended = wait_until(
                lambda: give_up() or not ((now := daemon.inspect(made)) and now.is_up), limits.seconds
            )
            state, output = daemon.inspect(made), daemon.api.logs(made, tail=5).decode(errors="replace")
            return Ended(output, not has_ended, bool(state and state.out_of_memory))
        finally:
            daemon.remove(made)
