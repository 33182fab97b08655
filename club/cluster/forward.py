"""Reaches one pod from this machine, as `kubectl port-forward` does. The Service plays no part in it."""

import atexit
import select
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from club.cluster.pods import Pod
from club.cluster.session import ClusterSession
from club.engines import Engine
from club.engines.client import Client

_LIBRARY_THREAD = "Kubernetes port forward"  # how its names begin
_CLOSING_S = 4


class PodClient(Client):
    forward_failures: Sequence[str] = ()  # why the pod could not be reached, which says nothing about its engine


@contextmanager
def pod_client(session: ClusterSession, pod: Pod, engine: Engine, api_key: str | None) -> Iterator[PodClient]:
    """Warns at the end if the way to the pod was broken, which its client would take for a dead engine."""
    failures: list[str] = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            try:
                remote = session.cluster.open_port(pod.name, engine.container_port)
            except ConnectionError as error:
                failures.append(str(error))
                return
            with closing(remote):
                with suppress(OSError):
                    _relay(self.request, remote)
                with suppress(OSError):
                    _hang_up(remote)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        client = PodClient(f"http://127.0.0.1:{server.server_address[1]}", api_key, engine)
        client.forward_failures = failures
        try:
            yield client
        finally:
            server.shutdown()
            if failures:
                session.progress.warn(f"The port-forward to the pod on {pod.node} failed: {failures[0]}")


def _relay(local: socket.socket, remote: socket.socket) -> None:
    while True:
        for source in select.select([local, remote], [], [])[0]:
            data = source.recv(65536)
            if not data:
                return
            (remote if source is local else local).sendall(data)


def _hang_up(remote: socket.socket) -> None:
    """Closing it with data unread would reset the client library's end, whose thread then dies with a traceback."""
    remote.settimeout(_CLOSING_S)
    remote.shutdown(socket.SHUT_WR)
    while remote.recv(65536):
        pass


@atexit.register
def _wait_for_forwards_to_close() -> None:
    """The client library closes each in a daemon thread, and Python can abort if it exits under one."""
    for thread in threading.enumerate():
        if thread.name.startswith(_LIBRARY_THREAD):
            thread.join(_CLOSING_S)
