"""Servers as plain processes or threads on loopback."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryFile

import requests

from club.base.waiting import wait_until
from club.engines.client import Client

from support.ports import reserve_port

MTP = ("--spec-type", "draft-mtp", "--spec-draft-n-max", "2")


@contextmanager
def serving(command, boot_s=60, **options):
    """Yields the URL of a process that takes --host and --port."""
    port = reserve_port()
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    client = Client(f"http://127.0.0.1:{port}")
    with TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or client.is_healthy(), boot_s)
            if not client.is_healthy():
                log.seek(0)
                raise AssertionError(log.read().decode(errors="replace")[-6000:])
            yield client.url
        finally:
            process.terminate()
            if not wait_until(lambda: process.poll() is not None, 10 if boot_s > 60 else 0.5):
                process.kill()


@contextmanager
def answering(answer, port=0, tls=None, address="127.0.0.1"):
    """A server in a thread. `answer(handler, body)` returns a status and text or JSON, or None once it has written."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                answered = answer(self, json.loads(raw) if raw else None)
                if answered:
                    status, body = answered
                    data = (body if isinstance(body, str) else json.dumps(body)).encode()
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)
            except ConnectionError:
                pass

        do_GET = do_POST = do_HEAD = handle_request  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://{address}:{server.server_port}"
        finally:
            server.shutdown()


def forward(url, handler, body):
    """Passes one request on to a real server, for an `answer` that only watches or tampers."""
    response = requests.request(handler.command, url + handler.path, json=body, timeout=900)
    return response.status_code, response.content.decode()


def chat(url, text="Hello", **fields):
    body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 8, **fields}
    return requests.post(f"{url}/v1/chat/completions", json=body, timeout=120, stream=bool(fields.get("stream")))


@contextmanager
def slot_held(url):
    """A client whose reply does not end, or is asked for again at once."""
    responses = []
    done = threading.Event()

    def hold():
        while not done.is_set():
            try:
                with chat(url, stream=True, max_tokens=-1, ignore_eos=True) as response:
                    responses.append(response)
                    for _ in response.iter_lines():
                        if done.is_set():
                            return
            except requests.RequestException:
                return

    thread = threading.Thread(target=hold, daemon=True)
    thread.start()
    assert wait_until(lambda: bool(responses), 30)
    try:
        yield
    finally:
        done.set()
        thread.join(30)
