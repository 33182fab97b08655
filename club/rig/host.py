"""Ports, processes and RAM of this machine."""

import errno
import socket
from contextlib import suppress

from club.rig.containers import Port


def process_name(pid: int | None) -> str:
    import psutil

    if pid is None:
        return "another user's program"
    with suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} (pid {pid})"
    return f"pid {pid}"


def listeners(port: Port) -> list[tuple[Port, int | None]]:
    """Each listening socket that collides with `port`, with its process where that may be seen."""
    import psutil

    found = [
        (Port(c.laddr[0], c.laddr[1]), c.pid) for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr
    ]
    return [(taken, pid) for taken, pid in found if taken.collides(port)]


def bind_error(port: Port) -> int | None:
    """The errno that Docker would meet in publishing this port."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in port.address else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((port.address, port.number))
    except OSError as error:
        if error.errno == errno.EACCES:  # a low port: Docker, being root, may have it if nobody else does
            return errno.EADDRINUSE if listeners(port) else None
        return error.errno
    return None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def host_memory() -> tuple[int, int]:
    """Bytes of RAM: all of it, and what can be had without swapping."""
    import psutil

    memory = psutil.virtual_memory()
    return memory.total, memory.available
