"""`club gateway` as a process, with the official client pointed at it."""

import asyncio
import threading
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryFile

import anthropic
import openai
import requests
from aiohttp import web

from club.base.paths import Home
from club.base.progress import Progress
from club.commands.context import Context
from club.gateway.apis.chat import THINKING_NAMES
from club.gateway.config import GatewayConfig
from club.gateway.proxy import routes
from club.rig.containers import Port
from club.stacks.spec import HOME_LABEL, StackSpec
from club.thinking.effort import DEFAULT_PRESETS

from support.memory_runtime import MemoryHost, MemoryRuntime
from support.ports import reserve_port

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}]
SCHEMA = {"type": "object", "properties": {"sum": {"enum": [2, 3]}}, "required": ["sum"], "additionalProperties": False}
FORMAT = {"type": "json_schema", "json_schema": {"name": "sum", "schema": SCHEMA}}
# Each engine refuses or ignores this as written: llama.cpp for the underscore, vLLM for the dot.
MINE = 'root ::= "MINE: " a_word "\\n</think>\\n\\n" "ok"\na_word ::= [a-z]{3} ("?" .)?'
SHORT = '#: system: Think in one word.\nroot ::= "SHORT: " [a-z]{3} "\\n</think>\\n\\n" [a-z]{2}'


class Gateway:
    def __init__(self, port, process, log):
        self.url, self.process, self._log = f"http://127.0.0.1:{port}", process, log
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=120)
        self.anthropic = anthropic.Anthropic(base_url=self.url, api_key="unused", max_retries=0, timeout=120)

    def chat(self, model="tiny-mtp", headers=None, **fields):
        body = {"model": model, "messages": HELLO, "temperature": 0, "max_tokens": 60, **fields}
        return requests.post(
            f"{self.url}/v1/chat/completions",
            json=body,
            headers=headers,
            timeout=120,
            stream=bool(fields.get("stream")),
        )

    def embed(self, model, headers=None, **fields):
        return self._post("/v1/embeddings", {"model": model, "input": "Hello", **fields}, headers)

    def rerank(self, model, **fields):
        return self._post("/v1/rerank", {"model": model, "query": "Hello", "documents": ["Hi", "Rain"], **fields})

    def infill(self, model):
        return self._post("/infill", {"model": model, "input_prefix": "def add(a, b):", "input_suffix": ""})

    def _post(self, path, body, headers=None):
        sent = {key: value for key, value in body.items() if value is not None}
        return requests.post(self.url + path, json=sent, headers=headers, timeout=120)

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read().decode()


@contextmanager
def gateway(club, *flags, **options):
    port = reserve_port()
    with TemporaryFile("a+b") as log:
        process = club.start("gateway", "--port", port, *flags, stderr=log, **options)
        running = Gateway(port, process, log)
        assert f"{running.url}/v1" in process.stdout.readline(), running.log
        try:
            yield running
        finally:
            process.terminate()
        club.finish(process)
        assert "Traceback" not in running.log
        assert "internal_error" not in running.log, running.log


def message(response):
    assert response.ok, response.text
    return response.json()["choices"][0]["message"]


def thinking(response):
    return response.headers["X-Club-Thinking"]


def refusal(response):
    """The status and the code of an error in OpenAI's shape."""
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}, response.text
    return response.status_code, response.json()["error"]["code"]


def gateway_for(url, engine, folder, options=None, **spec):
    """The real gateway in a thread, in front of a server that is a plain process. `options` are GatewayConfig's."""
    runtime = MemoryRuntime()
    home = Home.locate({"CLUB_HOME": str(folder)})
    labels = {HOME_LABEL: home.label, **StackSpec("test/served", engine, **spec).labels()}
    runtime.adopt(labels, int(url.rpartition(":")[2]))
    return gateway_in_thread(home, runtime, MemoryHost(runtime), **(options or {}))


@contextmanager
def gateway_in_thread(home, runtime, host, executor=None, **options):
    """The real gateway, on this runtime and host. `options` are fields of GatewayConfig."""
    context = Context(home, None, Progress())
    context.use(runtime, host)
    address = Port("127.0.0.1", reserve_port())
    config = GatewayConfig(address, None, frozenset(), False, (), 0, 60, 64, 32, DEFAULT_PRESETS, THINKING_NAMES)
    config = replace(config, **options)

    async def start():
        served = routes.Gateway(context, config, lambda line: log.write(f"{line}\n".encode()), executor)
        runner = web.AppRunner(served.application(), handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, address.address, address.number).start()
        return runner

    with TemporaryFile("a+b") as log, _loop_in_thread() as loop:
        runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            yield Gateway(address.number, None, log)
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()


@contextmanager
def _loop_in_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
