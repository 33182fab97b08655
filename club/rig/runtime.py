"""What club needs from a container engine. Every method raises ClubError, with a cause and a fix."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from club.errors import ClubError
from club.rig.compose import Compose
from club.rig.containers import Container

JOB_FOLDER = "/job"


class DockerLost(ClubError):
    """Docker does not answer at all, as opposed to refusing a call."""


@dataclass(frozen=True)
class Image:
    id: str
    variables: Mapping[str, str]
    size_bytes: int = 0
    volumes: tuple[str, ...] = ()  # the paths at which its containers get an anonymous volume


@dataclass(frozen=True)
class Confinement:
    """The limits of a container that runs untrusted code."""

    image: str
    memory_mib: int
    processes: int
    seconds: float
    variables: Mapping[str, str]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class ConfinedResult:
    output: str  # the last lines
    timed_out: bool
    out_of_memory: bool


class Runtime(Protocol):
    def connect(self) -> str:
        """Returns the engine's address. Other methods connect by themselves."""

    def answers(self) -> bool: ...

    def info(self) -> dict[str, Any]:
        """As `docker info`."""

    def containers(self, label: str | None = None, stopped_too: bool = True) -> list[Container]:
        """`label` is KEY=VALUE."""

    def inspect(self, container_id: str) -> Container | None: ...

    def events(self, label: str) -> Iterator[tuple[str, str]]:
        """Connects, then yields a container's id with `start`, `die`, `pause`, `unpause` or `destroy`."""

    def find_compose(self, chosen: str | None) -> Compose:
        """`chosen` is COMPOSE_BIN."""

    def create(self, compose: Compose, file: Path, secrets: Mapping[str, str], keep_open: Sequence[int]) -> None:
        """Creates the file's containers without starting them, as a project named after the file's folder."""

    def start(self, container: Container) -> None:
        """With its ports, even if it was suspended when it stopped."""

    def suspend(self, container: Container) -> None:
        """Takes it off the network, which frees its ports, and pauses it."""

    def resume(self, container: Container) -> None:
        """Undoes `suspend`."""

    def stop(self, container: Container, grace_s: int) -> None:
        """Does nothing if it is stopped or gone."""

    def remove(self, container_id: str) -> None:
        """Kills it first, if it runs. Does nothing if it is gone. Its volumes stay, anonymous ones too."""

    def set_restart_policy(self, container: Container, policy: str) -> None: ...

    def pids(self, container: Container) -> set[int]:
        """Of all its processes: under `init`, the engine is not the first one."""

    def ram_bytes(self, container: Container) -> int:
        """What its processes hold, without the files that the kernel has cached for them."""

    def log(
        self, container: Container, tail: int | None = None, follow: bool = False, since: float | None = None
    ) -> Iterator[bytes]:
        """In pieces of bounded size. By default, from the latest boot."""

    def image(self, name: str) -> Image | None: ...

    def pull(self, name: str) -> Iterator[tuple[int, int]]:
        """Yields the bytes downloaded, and the total size of the layers that have begun."""

    def remove_image(self, name: str) -> None: ...

    def volumes(self, prefix: str) -> dict[str, int]:
        """The size of each volume whose name begins so."""

    def has_volume(self, name: str) -> bool: ...

    def volume_folders(self) -> dict[str, str]:
        """By name, the host folder of each volume that stands for one, as with the options `o=bind,device=FOLDER`."""

    def remove_volume(self, name: str) -> None: ...

    def import_image(self, archive: Path, name: str, changes: Sequence[str]) -> None: ...

    def try_cards(
        self, image: str, devices: Sequence[str], driver: str, variables: Mapping[str, str], labels: Mapping[str, str]
    ) -> str | None:
        """Starts the image with these cards. Returns Docker's error if that fails."""

    def run_confined(
        self, limits: Confinement, folder: Path, command: Sequence[str], give_up: Callable[[], bool]
    ) -> ConfinedResult:
        """With no network and no root. `folder` appears as JOB_FOLDER, and only a small /tmp is writable."""
