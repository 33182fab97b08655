"""A container as one inspection found it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any

CDI_PREFIX = "nvidia.com/gpu="
ALL_CARDS = "all"
NETWORK = "bridge"


@dataclass(frozen=True)
class Port:
    address: str
    number: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.number}" if ":" in self.address else f"{self.address}:{self.number}"

    @property
    def is_everywhere(self) -> bool:
        return self.address in ("0.0.0.0", "::")

    @property
    def url(self) -> str:
        """Where this machine reaches it."""
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.address, self.address)
        return f"http://{Port(address, self.number)}"

    def collides(self, other: "Port") -> bool:
        shared = self.address == other.address or self.is_everywhere or other.is_everywhere
        return shared and self.number == other.number


@dataclass(frozen=True)
class Mount:
    source: str  # on the host
    target: str
    volume: str | None = None  # its name, if it is one


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    image_id: str
    labels: Mapping[str, str]
    command: tuple[str, ...]
    variables: Mapping[str, str] = field(repr=False)
    ports: tuple[Port, ...]
    cards: tuple[str, ...]
    has_gpu: bool  # also when it names no card, and so gets them all
    bind_sources: tuple[str, ...]
    restart_policy: str
    status: str
    restarts: int
    exit_code: int
    out_of_memory: bool
    started_at: float  # seconds since 1970; 0 for never
    finished_at: float
    image: str = ""  # its name
    mounts: tuple[Mount, ...] = ()
    entrypoint: tuple[str, ...] = field(default=(), repr=False)
    working_dir: str = ""
    is_disconnected: bool = False  # from Docker's default network, so that its ports are not published

    @property
    def volumes(self) -> dict[str, str]:
        """The name of the volume at each path in it."""
        return {mount.target: mount.volume for mount in self.mounts if mount.volume}

    @property
    def is_up(self) -> bool:
        """Whether it has a process, or Docker is about to give it one again. For a stack, see `StackState`."""
        return self.status in ("running", "restarting", "paused")

    @property
    def is_asleep(self) -> bool:
        """As `Runtime.suspend` leaves it."""
        return self.status == "paused" and self.is_disconnected

    @property
    def log_begins_at(self) -> float:
        """With its latest boot, unless Docker has restarted it: the cause of that is in an earlier one."""
        # Docker stamps the start after the process has begun, so a quick engine's first lines are older than that.
        earlier_end = self.finished_at if self.finished_at < self.started_at else 0
        return 0 if self.restarts else max(self.started_at - 1, earlier_end)

    @classmethod
    def inspected(cls, found: Mapping[str, Any]) -> "Container":
        config = found["Config"]
        host = found["HostConfig"]
        state = found["State"]
        # A stopped container's NetworkSettings is empty, while a port that Docker chose is nowhere else.
        bindings = found["NetworkSettings"].get("Ports") or host.get("PortBindings") or {}
        ports = [binding for group in bindings.values() for binding in group or () if binding["HostPort"].isdigit()]
        devices = [device for request in host.get("DeviceRequests") or () for device in request["DeviceIDs"] or ()]
        return cls(
            id=found["Id"],
            name=found["Name"].lstrip("/"),
            image_id=found["Image"],
            labels=config.get("Labels") or {},
            command=tuple(config.get("Cmd") or ()),
            variables=parse_variables(config.get("Env")),
            ports=tuple(Port(port["HostIp"] or "0.0.0.0", int(port["HostPort"])) for port in ports),
            cards=tuple(device.removeprefix(CDI_PREFIX) for device in devices),
            has_gpu=bool(host.get("DeviceRequests")) or host.get("Runtime") == "nvidia",
            bind_sources=tuple(mount["Source"] for mount in found.get("Mounts") or () if mount["Type"] == "bind"),
            restart_policy=host["RestartPolicy"]["Name"] or "no",
            status=state["Status"],
            restarts=found["RestartCount"],
            exit_code=state["ExitCode"],
            out_of_memory=state["OOMKilled"],
            started_at=_seconds(state["StartedAt"]),
            finished_at=_seconds(state["FinishedAt"]),
            image=config.get("Image") or "",
            mounts=tuple(
                Mount(mount.get("Source") or "", mount["Destination"], mount.get("Name"))
                for mount in sorted(found.get("Mounts") or (), key=itemgetter("Destination"))  # Docker's order varies
            ),
            entrypoint=tuple(config.get("Entrypoint") or ()),
            working_dir=config.get("WorkingDir") or "",
            is_disconnected=host.get("NetworkMode") == NETWORK and not found["NetworkSettings"].get("Networks"),
        )


def parse_variables(pairs: list[str] | None) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in pairs or ())


def _seconds(stamp: str) -> float:
    whole, _, fraction = stamp.rstrip("Z").partition(".")  # Python 3.10 reads neither nanoseconds nor Z
    return max(0, datetime.fromisoformat(whole + "+00:00").timestamp() + float(f"0.{fraction or 0}"))
