"""Runs a third party's program with an empty environment and home, in a network namespace that has only loopback.

One port of the test's own loopback is bridged in through a Unix socket. This file is also the program that does that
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
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket
        path = f"{folder}/bridge"
        with _bridge(socketserver.ThreadingUnixStreamServer, path, socket.AF_INET, ("127.0.0.1", port)):
            inside = [sys.executable, "-I", __file__, path, str(port), *map(str, command)]
            return subprocess.run(
                ["unshare", "--net", "--map-root-user", "--pid", "--kill-child", *inside],
                env={"HOME": str(home), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **variables},
                cwd=home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
            )


@contextmanager
def _bridge(server_class, address, family, target):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(family) as other:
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
    with _bridge(socketserver.ThreadingTCPServer, ("127.0.0.1", int(sys.argv[2])), socket.AF_UNIX, sys.argv[1]):
        code = subprocess.run(sys.argv[3:]).returncode
    sys.exit(code)
