"""Embeddings through the gateway, beside the bare engine and Ollama, and the first answer of an unloaded model.

Both serve the same GGUF files with one thread, on builds that use this CPU's vector instructions.
"""

import json
import random
import socket
import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from http.client import HTTPConnection
from statistics import median, quantiles
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from benchmarks.gateway import running
from benchmarks.harness import CLUB, Bench, bench, report
from club.base.waiting import wait_until
from club.rig.host import free_port

from support import current_engine, minilm, ollama

QUERY_ROUNDS = 400
BATCH_ROUNDS = 30
COLD_ROUNDS = 7
BATCH = 16
QUERY_WORDS = 10
PASSAGE_WORDS = 100
_MODEL = "minilm"
_SEND_SOCKET = "import socket as s; new = s.socket(); s.send_fds(s.socket(fileno=0), [b'.'], [new.fileno()])"


class Server:
    """One kept connection, as the official clients have."""

    def __init__(self, port: int, new_socket: Callable[[], socket.socket] = socket.socket) -> None:
        self._port = port
        self._new_socket = new_socket
        self._connection = HTTPConnection("127.0.0.1", port)

    def connect(self) -> None:
        self._connection.close()
        self._connection.sock = self._new_socket()
        self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection.sock.connect(("127.0.0.1", self._port))

    def ask(self, path: str, body: dict[str, Any] | None = None) -> tuple[float, Any]:
        """The seconds to the reply's last byte, and the reply."""
        data = json.dumps(body).encode() if body else None
        began = time.perf_counter()
        self._connection.request("POST" if body else "GET", path, data, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        raw = response.read()
        took_s = time.perf_counter() - began
        if response.status != 200:
            raise RuntimeError(f"port {self._port} answered {response.status}: {raw[:500]!r}")
        return took_s, json.loads(raw)

    def embed(self, texts: list[str]) -> tuple[float, Any]:
        return self.ask("/v1/embeddings", {"model": _MODEL, "input": texts})


def _socket_beside(pid: int) -> socket.socket:
    """One that belongs to this process's network namespace, so that no relay adds to Ollama's times."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        enter = ["nsenter", "--target", str(pid), "--user", "--net", "--preserve-credentials"]
        subprocess.run([*enter, sys.executable, "-I", "-c", _SEND_SOCKET], stdin=theirs.fileno(), check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


class Texts:
    """Never the same twice, so that no cache can answer. Each word is one token."""

    def __init__(self) -> None:
        vocabulary = (minilm.folder(minilm.EMBEDDER) / "vocab.txt").read_text(encoding="utf-8").split()
        self._words = [word for word in vocabulary if word.isascii() and word.isalpha() and len(word) > 2]
        self._chance = random.Random(0)

    def take(self, count: int, words: int) -> list[str]:
        return [" ".join(self._chance.choices(self._words, k=words)) for _ in range(count)]


def _compare(title: str, servers: Mapping[str, Server], rounds: list[list[str]]) -> None:
    """Every server gets every round's texts, in an order that rotates. Their vectors must agree."""
    times: dict[str, list[float]] = defaultdict(list)
    order = deque(servers)
    for texts in rounds:
        vectors = {}
        for name in order:
            if len(texts) > 1 or not times[name]:  # llama-server closes a connection after 5 s of silence
                servers[name].connect()
            took_s, reply = servers[name].embed(texts)
            times[name].append(took_s * 1000)
            vectors[name] = np.array([entry["embedding"] for entry in reply["data"]])
        for name, found in vectors.items():
            if (similarity := (found * vectors["llama-server"]).sum(axis=1).min()) < 0.999:
                raise RuntimeError(f"{name} gave other vectors than the bare engine: a cosine of {similarity:.4f}")
        order.rotate()
    print(f"\n{title} (ms; {len(rounds)} interleaved rounds)")
    for name in servers:
        middle = median(times[name])
        ratio = median(np.divide(times[name], times["llama-server"]))  # round by round, against drift
        spread = f"median {middle:.2f}  p95 {quantiles(times[name], n=20)[-1]:.2f}"
        print(f"  {name:<14}{spread}  {1000 * len(rounds[0]) / middle:.1f} texts/s  {ratio:.2f}x")


def _first_answers(rig: Bench, gateway: Server, peer: Server, texts: Texts) -> None:
    """The weights are in the page cache for all three."""

    def unload_in_ollama() -> None:
        peer.ask("/api/generate", {"model": _MODEL, "keep_alive": 0})
        wait_until(lambda: not peer.ask("/api/ps")[1]["models"], 30)

    ways: dict[str, tuple[Server, Callable[[], None]]] = {
        "Ollama": (peer, unload_in_ollama),
        "club, from an idle stack": (gateway, lambda: rig.club("stop", "--idle", "--queue")),
        "club, on demand, with no container": (gateway, lambda: rig.club("down", "--queue")),
    }
    times = defaultdict(list)
    for name in [*ways] * COLD_ROUNDS:
        server, unload = ways[name]
        unload()
        server.connect()
        times[name].append(server.embed(texts.take(1, QUERY_WORDS))[0])
    report("The first answer of a model that is not loaded", times, "Ollama")


def main() -> None:
    texts = Texts()
    weights = minilm.embedder_gguf()
    with bench() as rig, ollama.serving(rig.folder / "ollama") as theirs:
        theirs.create(_MODEL, weights, "PARAMETER num_thread 1")
        rig.club("down")
        settings = {"cpu_image": current_engine.image(rig.daemon), "gpu": "none", "threads": 1, "served_names": _MODEL}
        rig.club("add", str(weights), "--name=my/minilm", *(f"--set={key}={value}" for key, value in settings.items()))
        rig.club("switch", "my/minilm")
        port = free_port()
        with running(rig, [CLUB, "gateway", "--port", str(port), "--on-demand"], port):
            servers = {
                "llama-server": Server(rig.port),
                "club gateway": Server(port),
                "Ollama": Server(urlsplit(theirs.url).port, lambda: _socket_beside(theirs.pid)),
            }
            for server in servers.values():
                server.connect()
                server.embed(texts.take(1, QUERY_WORDS))
            queries = [texts.take(1, QUERY_WORDS) for _ in range(QUERY_ROUNDS)]
            _compare(f"One query of {QUERY_WORDS} words", servers, queries)
            batches = [texts.take(BATCH, PASSAGE_WORDS) for _ in range(BATCH_ROUNDS)]
            _compare(f"{BATCH} passages of {PASSAGE_WORDS} words in one request", servers, batches)
            _first_answers(rig, servers["club gateway"], servers["Ollama"], texts)


if __name__ == "__main__":
    main()
