"""A socket of the test's own in front of the real Docker engine.

It can watch calls, fail them, and stand in for the NVIDIA runtime: device requests move into a label on their way to
the engine, which has no GPU, and move back in what it reports. It lists only club's containers and those labelled
for it, so that no test can take over a developer's own.
"""

import json
import re
import socket
import socketserver
import tempfile
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path

_DEVICES = "test.devices"


class DockerProxy:
    def __init__(self, endpoint):
        self._engine_socket = endpoint.removeprefix("unix://")
        self._folder = tempfile.TemporaryDirectory()  # pytest's paths are too long for a socket
        self.endpoint = f"unix://{self._folder.name}/docker.sock"
        self.has_gpu_runtime = False
        self.is_down = False
        self.refuses_next = False
        self.under_way = set()
        self.queries = []  # each call, with its query string
        self.before = self.after = lambda call: None  # a call reads "POST /containers/<id>/start"
        self.on_gpu_start = lambda inspected, devices: None
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                proxy.under_way.add(self)
                try:
                    with suppress(ConnectionError):
                        proxy._relay(self)
                finally:
                    proxy.under_way.discard(self)

            do_GET = do_POST = do_DELETE = do_HEAD = do_PUT = relay  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = socketserver.ThreadingUnixStreamServer(str(Path(self._folder.name, "docker.sock")), Handler)
        self._server.daemon_threads = True
        self._server.socket.listen(64)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def _ask(self, method, path, body=None, headers=()):
        connection = HTTPConnection("docker")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self._engine_socket)
        connection.request(method, path, body, {**dict(headers), "Connection": "close"})
        return connection.getresponse()

    def _relay(self, handler):
        call = f"{handler.command} {re.sub(r'^/v[0-9.]+', '', handler.path.partition('?')[0])}"
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.before(call)
        if self.is_down:
            return
        if self.refuses_next:
            self.refuses_next = False
            refusal = b'{"message": "device or resource busy"}'
            handler.wfile.write(b"HTTP/1.0 500 Error\r\nContent-Length: %d\r\n\r\n%s" % (len(refusal), refusal))
            return
        self.queries.append((call, handler.path.partition("?")[2]))
        if call == "POST /containers/create" and self.has_gpu_runtime:
            body = _devices_into_label(body)
        headers = [(name, value) for name, value in handler.headers.items() if name.lower() != "content-length"]
        with self._ask(handler.command, handler.path, body, headers) as response:
            is_inspection = response.status == 200 and re.fullmatch(r"GET /containers/[^/]+/json", call)
            whole = _devices_from_label(response.read()) if is_inspection else None
            if call == "GET /info" and self.has_gpu_runtime:
                whole = json.dumps(json.load(response) | {"Runtimes": {"nvidia": {}}}).encode()
            if call == "GET /containers/json":
                whole = json.dumps([entry for entry in json.load(response) if self._shows(entry["Labels"])]).encode()
            if call.endswith("/start") and response.status == 204:
                self._announce(call)
            self.after(call)
            handler.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                    handler.send_header(name, value)
            if call.endswith("/logs") or call == "POST /images/create":
                self._stream(handler, response)
                return
            whole = response.read() if whole is None else whole
            handler.send_header("Content-Length", str(len(whole)))
            handler.send_header("Connection", "close")
            handler.end_headers()
            handler.wfile.write(whole)

    def _shows(self, labels):
        return "club.home" in labels or labels.get("test.proxy") == self.endpoint

    @staticmethod
    def _stream(handler, response):
        handler.send_header("Transfer-Encoding", "chunked")
        handler.send_header("Connection", "close")
        handler.end_headers()
        while piece := response.read1(65536):
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        handler.wfile.write(b"0\r\n\r\n")

    def _announce(self, call):
        with self._ask("GET", call.split()[1].removesuffix("start") + "json") as response:
            inspected = json.load(response)
        requests = json.loads(inspected["Config"]["Labels"].get(_DEVICES, "[]"))
        if requests and inspected["State"]["Pid"] and "club.variant" in inspected["Config"]["Labels"]:
            self.on_gpu_start(inspected, requests[0]["DeviceIDs"])


def _devices_into_label(body):
    config = json.loads(body)
    if requests := config.get("HostConfig", {}).pop("DeviceRequests", None):
        config["Labels"] = {**(config.get("Labels") or {}), _DEVICES: json.dumps(requests)}
    return json.dumps(config).encode()


def _devices_from_label(body):
    inspected = json.loads(body)
    if requests := (inspected["Config"]["Labels"] or {}).get(_DEVICES):
        inspected["HostConfig"]["DeviceRequests"] = json.loads(requests)
    return json.dumps(inspected).encode()
