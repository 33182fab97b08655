"""The machine itself: its cards, ports, processes and RAM."""

import errno
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from club.errors import ClubError
from club.rig import nvml
from club.rig.cards import Card, Cards
from club.rig.containers import Port


@dataclass(frozen=True)
class Ram:
    total_bytes: int
    available_bytes: int  # without swapping


class Host(Protocol):
    def read_cards(self) -> Cards:
        """Raises ClubError if the driver cannot be used at all. One bad card does not hide the others."""

    def bind_error(self, port: Port) -> int | None:
        """The errno that Docker would get when it publishes this port."""

    def listeners(self, port: Port) -> list[tuple[Port, int | None]]:
        """Each listening socket that collides with `port`, with its process id where this user may see that."""

    def process_name(self, pid: int | None) -> str: ...

    def ram(self) -> Ram: ...


class LocalHost(Host):
    def read_cards(self) -> Cards:
        return nvml.read_cards()

    def bind_error(self, port: Port) -> int | None:
        try:
            with socket.socket(socket.AF_INET6 if ":" in port.address else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((port.address, port.number))
        except OSError as error:
            if error.errno == errno.EACCES:  # a low port, which Docker may use because it is root
                return errno.EADDRINUSE if self.listeners(port) else None
            return error.errno
        return None

    def listeners(self, port: Port) -> list[tuple[Port, int | None]]:
        import psutil

        sockets = [found for found in psutil.net_connections() if found.status == "LISTEN"]
        listening = [(Port(*found.laddr), found.pid) for found in sockets if found.laddr]
        return [(taken, pid) for taken, pid in listening if taken.collides(port)]

    def process_name(self, pid: int | None) -> str:
        import psutil

        if pid is None:
            return "another user's program"
        with suppress(psutil.Error):
            return f"{psutil.Process(pid).name()} (pid {pid})"
        return f"pid {pid}"

    def ram(self) -> Ram:
        import psutil

        memory = psutil.virtual_memory()
        return Ram(memory.total, memory.available)


def working_cards(host: Host) -> tuple[Card, ...]:
    """Empty without a driver."""
    with suppress(ClubError):
        return host.read_cards().working
    return ()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
