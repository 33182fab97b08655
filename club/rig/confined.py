"""Runs a command in a container that can reach nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from docker.types import LogConfig, Mount

from club.base.waiting import wait_until
from club.rig.docker import DockerRuntime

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
class ConfinedResult:
    output: str  # its last lines
    timed_out: bool
    out_of_memory: bool


def run_confined(
    runtime: DockerRuntime, limits: Confinement, folder: Path, command: Sequence[str], give_up: Callable[[], bool]
) -> ConfinedResult:
    """`folder` appears as FOLDER, read-only like all else but a small /tmp."""
    with runtime.calling("run the sandbox"):
        host = runtime.api.create_host_config(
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
        made = runtime.api.create_container(limits.image, entrypoint=list(command), host_config=host, **options)["Id"]
        try:
            runtime.api.start(made)
            has_ended = wait_until(
                lambda: give_up() or not ((now := runtime.inspect(made)) and now.is_up), limits.seconds
            )
            state, output = runtime.inspect(made), runtime.api.logs(made, tail=5).decode(errors="replace")
            return ConfinedResult(output, not has_ended, bool(state and state.out_of_memory))
        finally:
            runtime.remove(made)
