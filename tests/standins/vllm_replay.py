"""Stands in for `vllm serve`: picks a recording by its arguments, and replays what real vLLM answered.

A request that real vLLM was never asked gets a 500, so a gate cannot change without a new recording.
Standard library only, since it also runs in an image that holds nothing but Python.
"""

import argparse
import importlib
import json
import os
import re
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

NONCE = re.compile(r"Z[bcdfghjkmnpqrstvwxz]{7}|(?<=harbour master is )[a-z]+ [a-z]+")


def scenario(arguments):
    """The name of the recording that a command line calls for."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--structured-outputs-config.enable_in_reasoning", dest="in_reasoning")
    parser.add_argument("--speculative-config")
    parser.add_argument("--default-chat-template-kwargs", type=json.loads, default={})
    given, _ = parser.parse_known_args(arguments)
    if "--enable-prefix-caching" in arguments and not given.speculative_config:
        return "caching"
    thinks = given.default_chat_template_kwargs.get("enable_thinking", True)
    return "-".join(
        [
            "in-reasoning" if given.in_reasoning == "true" else "thinking" if thinks else "no-thinking",
            "drafting" if given.speculative_config else "no-drafting",
        ]
    )


def key(path, request):
    """The same for requests that differ only in their nonces and the model's name."""
    fields = {name: value for name, value in (request or {}).items() if name != "model"}
    return NONCE.sub("NONCE", f"{path} {json.dumps(fields, sort_keys=True)}")


class Replay(BaseHTTPRequestHandler):
    recording = model = metrics = middleware = None

    def parse_request(self):
        return super().parse_request() and not (self.middleware and self.is_answered_by_middleware())

    def is_answered_by_middleware(self):
        """It is the real one, in front of an engine that sleeps and wakes at once."""
        import asyncio  # slow, and most tests do without it

        sent = []

        async def send(message):
            sent.append(message)

        engine = SimpleNamespace(sleep=do_nothing, wake_up=do_nothing)
        scope = {
            "type": "http",
            "path": self.path,
            "headers": [(name.lower().encode(), value.encode()) for name, value in self.headers.items()],
            "app": SimpleNamespace(state=SimpleNamespace(engine_client=engine)),
        }
        asyncio.run(self.middleware(scope, None, send))
        if sent:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.answer(sent[0]["status"], sent[1]["body"].decode())
        return bool(sent)

    def do_GET(self):
        if self.path == "/health":
            self.answer(503 if fault("never-healthy") else 200, "")
        elif self.path == "/metrics":
            self.answer(200, Replay.metrics)
        else:
            self.replay(None)

    def do_POST(self):
        if "completions" in self.path and fault("never-generates"):
            time.sleep(3600)
        if "completions" in self.path and fault("dies-in-gates"):
            os._exit(3)
        self.replay(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def replay(self, request):
        wanted = key(self.path, request)
        found = next((e for e in self.recording["exchanges"] if key(e["path"], e["request"]) == wanted), None)
        if found is None:
            self.answer(500, json.dumps({"error": {"message": f"not recorded, run make record-vllm: {wanted}"}}))
            return
        body = found["body"].replace(json.dumps(self.recording["model"]), json.dumps(self.model))
        nonces = zip(NONCE.findall(json.dumps(found["request"])), NONCE.findall(json.dumps(request)), strict=True)
        for recorded, sent in nonces:
            body = body.replace(recorded, "!" * 30 if fault("corrupt") and " " in sent else sent)
        Replay.metrics = found.get("metrics_after", Replay.metrics)
        self.answer(found["status"], body)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if body.startswith("data:") else "application/json")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


async def do_nothing(*_):
    pass


def fault(name):
    return os.environ.get("FAULT") == name


def worsen():
    """A container's first boot works, its second crashes, and the later ones never end."""
    with Path("/boots").open("a") as boots:
        boots.write("x")
        number = boots.tell()
    if number > 2:
        time.sleep(3600)
    if number == 2:
        print("CUDA out of memory", flush=True)
        time.sleep(1)
        sys.exit(1)


def main():
    if "--version" in sys.argv:
        return
    if fault("worsens"):
        worsen()
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--served-model-name", nargs="+", default=["qwen3.6-27b"])
    parser.add_argument("--middleware")
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    given, _ = parser.parse_known_args()
    print(os.environ.get("SAYS", ""), flush=True)
    for _ in range(int(os.environ.get("FLOOD_MB", 0)) * 128):
        print("x" * 8191)
    if fault("crashes"):
        sys.exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_IGN if fault("ignores-sigterm") else signal.SIG_DFL)
    path = Path(__file__).parents[1] / "recordings" / f"vllm-{scenario(sys.argv[1:])}.json"
    Replay.recording, Replay.model = json.loads(path.read_text()), given.served_model_name[0]
    Replay.metrics = Replay.recording["metrics"]
    if given.middleware:
        module, _, name = given.middleware.rpartition(".")
        Replay.middleware = getattr(importlib.import_module(module), name)(do_nothing)
    ThreadingHTTPServer((given.host, given.port), Replay).serve_forever()


if __name__ == "__main__":
    main()
