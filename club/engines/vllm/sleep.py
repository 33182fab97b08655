"""What a vLLM container needs so that it can sleep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from club.engines.base import Conflict
from club.engines.settings import Settings
from club.engines.vllm import sleep_middleware

_FOLDER = "/opt/club"
_MODULE = "club_sleep"
# A plain sleep leaves the CUDA context on the card, about 1.3 GiB. This executor moves that to RAM as well.
CHECKPOINT_EXECUTOR = "vllm.v1.executor.cuda_checkpoint_executor.CUDACheckpointExecutor"
_FIRST_KNOWN_WITH_CHECKPOINTS = 34
# A sleeper is taken off the network, so its processes must talk to each other on loopback.
_ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
_OPEN_OTHER_ROUTES = ("VLLM_SERVER_DEV_MODE", "VLLM_USE_RUST_FRONTEND")
# Each process has its own middleware, which knows only of the sleep or wake that it was sent.
_START_SEVERAL_SERVERS = ("--api-server-count", "-asc", "--data-parallel-size", "-dp")


@dataclass(frozen=True)
class SleepSetup:
    """For the template."""

    arguments: tuple[str, ...]
    variables: Mapping[str, str]
    token_variable: str = sleep_middleware.TOKEN_VARIABLE
    source: Path = Path(sleep_middleware.__file__)
    target: str = f"{_FOLDER}/{_MODULE}.py"

    @classmethod
    def of(cls, settings: Settings, on_wsl: bool) -> "SleepSetup":
        arguments = ["--middleware", f"{_MODULE}.{sleep_middleware.SleepRoutes.__name__}"]
        if not settings.on_cpu:  # vLLM refuses the flag there, and only pauses its scheduler
            arguments.append("--enable-sleep-mode")
            if settings.cards == 1 and not on_wsl and _has_checkpoints(settings.image):
                arguments += ["--distributed-executor-backend", CHECKPOINT_EXECUTOR]
        python_path = ":".join(filter(None, (dict(settings.env).get("PYTHONPATH"), _FOLDER)))
        return cls(tuple(arguments), _ON_LOOPBACK | {"PYTHONPATH": python_path})


def _has_checkpoints(image: str) -> bool:
    version = re.search(r":v(\d+)\.(\d+)\.", image)
    return version is not None and (int(version[1]), int(version[2])) >= (0, _FIRST_KNOWN_WITH_CHECKPOINTS)


def sleep_conflicts(settings: Settings) -> list[Conflict]:
    if not settings.sleep:
        return []
    variables = dict(settings.env)
    return [
        Conflict("sleep", f"with {name}, anybody could put the engine to sleep.", f"Remove {name} from env.")
        for name in _OPEN_OTHER_ROUTES
        if variables.get(name, "0") != "0"
    ] + [
        Conflict("sleep", f"with {flag}, a wake may reach only one of vLLM's servers.", "Take that out of extra_args.")
        for flag in _START_SEVERAL_SERVERS
        if flag in settings.extra_flags
    ]
