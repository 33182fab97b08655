"""What the gateway adds to a request, with its dashboard open, beside direct requests and nginx."""

import json
import shlex
import shutil
import subprocess
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from statistics import median, quantiles
from typing import Any
from urllib.request import urlopen

import psutil

from benchmarks.harness import CLUB, Bench, bench
from club.base.waiting import wait_until
from club.engines.client import Client
from club.gateway.proxy.relay import IDLE_S
from club.rig.host import free_port

ROUNDS = 600
PAUSED_ROUNDS = 30
STREAMS = 20
MANY = 10_000
_NGINX = """daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .; keepalive_requests 1000000;
  server {{ listen 127.0.0.1:{0}; location / {{ proxy_pass http://127.0.0.1:{1}; proxy_http_version 1.1;
    proxy_buffering off; }} }} }}
"""
_BODY = {"model": "tiny-mtp", "messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": 2}


@contextmanager
def running(rig: Bench, command: list[str], port: int) -> Iterator[int]:
    with subprocess.Popen(command, env=rig.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(Client(f"http://127.0.0.1:{port}").is_healthy, 30)
            yield process.pid
        finally:
            process.terminate()


def _arrivals(port: int, body: dict[str, Any], kept: HTTPConnection | None = None) -> list[float]:
    """When each piece of the reply came."""
    data = json.dumps(body).encode()
    connection = kept or HTTPConnection("127.0.0.1", port)
    began = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", data, {"Content-Type": "application/json"})
    response = connection.getresponse()
    times = []
    while response.read1():
        times.append(time.perf_counter() - began)
    response.close()
    if not kept:
        connection.close()
    if response.status != 200:
        raise RuntimeError(f"port {port} answered {response.status}")
    return times


def _latency(title: str, requests: dict[str, tuple[int, dict[str, Any]]], reuses: bool = True) -> None:
    """The official clients keep their connection."""
    times = defaultdict(list)
    kept = {name: HTTPConnection("127.0.0.1", port) for name, (port, _) in requests.items() if reuses}
    for name in [*requests] * ROUNDS:
        times[name].append(_arrivals(*requests[name], kept.get(name))[-1] * 1000)
    _report(title, times)


def _after_a_pause(ports: dict[str, int]) -> None:
    """The gateway's connections to the engine have expired by then. A direct request wakes the engine first."""
    times = defaultdict(list)
    order = deque(ports)
    for _ in range(PAUSED_ROUNDS):
        time.sleep(IDLE_S + 0.1)
        _arrivals(ports["direct"], _BODY)
        for name in order:
            times[name].append(_arrivals(ports[name], _BODY | {"stream": True})[-1] * 1000)
        order.rotate()
    _report("The same after a pause", times)


def _report(title: str, times: dict[str, list[float]]) -> None:
    print(f"\n{title} (ms; {len(times['direct'])} interleaved rounds)")
    for name, taken in times.items():
        slow = quantiles(taken, n=20)[-1]
        added = median(taken) - median(times["direct"])
        ratio = median(taken) / median(times["direct"])
        print(f"  {name:<9}median {median(taken):.2f}  p95 {slow:.2f}  added {added:.2f}  {ratio:.2f}x")


def _streaming(ports: dict[str, int]) -> None:
    streams = defaultdict(list)
    for name in [*ports] * STREAMS:
        streams[name].append(_arrivals(ports[name], _BODY | {"max_tokens": 500, "ignore_eos": True, "stream": True}))
    print(f"\nWhen the pieces of a 500-token stream come (ms; medians of {STREAMS})")
    for name, found in streams.items():
        first, middle, last = (
            median(times[int(share * (len(times) - 1))] for times in found) * 1000 for share in (0, 0.5, 1)
        )
        print(f"  {name:<9}first {first:.1f}  middle {middle:.1f}  last {last:.1f}  of {median(map(len, found)):.0f}")


def _memory(port: int, pid: int) -> None:
    print("\nThe gateway's memory (MB), with every other request streamed")
    for number in range(MANY + 1):
        if number % (MANY // 5) == 0:
            print(f"  after {number:>6} more requests: {psutil.Process(pid).memory_info().rss / 1e6:.1f}")
        _arrivals(port, _BODY | {"model": "tiny-mtp:no-think", "stream": number % 2 == 0})


def _keep_dashboard_open(port: int) -> None:
    """Asks for what the page's overview does, as often, until the gateway is gone."""
    with suppress(OSError):
        while True:
            urlopen(f"http://127.0.0.1:{port}/club/api/status").read()
            time.sleep(2)


def main() -> None:
    with bench() as rig:
        ports = {"direct": rig.port, "nginx": free_port(), "gateway": free_port()}
        (rig.folder / "nginx.conf").write_text(_NGINX.format(ports["nginx"], rig.port))
        nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", str(rig.folder), "-c", "nginx.conf"]
        gateway = [CLUB, "gateway", "--port", str(ports["gateway"])]
        with running(rig, nginx, ports["nginx"]), running(rig, gateway, ports["gateway"]) as pid:
            threading.Thread(target=_keep_dashboard_open, args=(ports["gateway"],), daemon=True).start()
            _latency("A reply of two tokens", {name: (port, _BODY) for name, port in ports.items()})
            streamed = {name: (port, _BODY | {"stream": True}) for name, port in ports.items()}
            _latency("Streamed, on a new connection each time", streamed, reuses=False)
            _after_a_pause(ports)
            shown = subprocess.run(
                [CLUB, "grammar", "show", "scratchpad", "--json"], env=rig.env, capture_output=True, check=True
            )
            by_hand = json.loads(shlex.split(json.loads(shown.stdout)["curl"])[-1]) | {
                "max_tokens": 2,
                "temperature": 0,
            }
            by_name = _BODY | {"model": "tiny-mtp:scratchpad", "messages": by_hand["messages"][1:]}
            _latency(
                "A reply of two tokens under scratchpad",
                {name: (port, by_name if name == "gateway" else by_hand) for name, port in ports.items()},
            )
            _streaming(ports)
            _memory(ports["gateway"], pid)


if __name__ == "__main__":
    main()
