"""Runs a third party's program with an empty environment and home, in a network namespace that has only loopback.

One port of the test's own loopback is bridged through a Unix socket. This file is also the program that does that
inside the namespace.
"""

import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress


def run_isolated(command, variables, home, port, timeout=300):
    """A client, which reaches `port` and nothing else."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket
        path = f"{folder}/bridge"
        with _bridge(socketserver.ThreadingUnixStreamServer, path, socket.AF_INET, ("127.0.0.1", port)):
            options = _in_namespace(["client", path, port, *command], variables, home)
            return subprocess.run(**options, capture_output=True, text=True, timeout=timeout)


@contextmanager
def serving_isolated(command, variables, home, port, log):
    """A server, which is reached at `port` and reaches nothing. Yields its process."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _bridge(socketserver.ThreadingTCPServer, ("127.0.0.1", port), socket.AF_UNIX, f"{folder}/bridge"),
    ):
        options = _in_namespace(["server", f"{folder}/bridge", port, *command], variables, home)
        with subprocess.Popen(**options, stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.kill()


def _in_namespace(arguments, variables, home):
    inside = [sys.executable, "-I", __file__, *map(str, arguments)]
    return {
        "args": ["unshare", "--net", "--map-root-user", "--pid", "--kill-child", *inside],
        "env": {"HOME": str(home), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **variables},
        "cwd": home,
        "stdin": subprocess.DEVNULL,
    }


@contextmanager
def _bridge(server_class, address, family, target):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(family) as other, suppress(ConnectionRefusedError, FileNotFoundError):
                other.connect(target)
                threading.Thread(target=_copy, args=(self.request, other), daemon=True).start()
                _copy(other, self.request)

    server = server_class(address, Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def _copy(source, sink):
    with suppress(OSError):
        while piece := source.recv(65536):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    role, path, port, *command = sys.argv[1:]
    loopback = ("127.0.0.1", int(port))
    if role == "client":
        bridge = _bridge(socketserver.ThreadingTCPServer, loopback, socket.AF_UNIX, path)
    else:
        bridge = _bridge(socketserver.ThreadingUnixStreamServer, path, socket.AF_INET, loopback)
    with bridge:
        code = subprocess.run(command).returncode
    sys.exit(code)
