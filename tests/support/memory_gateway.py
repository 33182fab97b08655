"""The real gateway in a thread, in front of the in-memory rig."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryFile

from aiohttp import web

from club.base.progress import Progress
from club.commands.context import Context
from club.errors import ClubError
from club.gateway.apis.chat import THINKING_NAMES
from club.gateway.config import GatewayConfig
from club.gateway.proxy import routes
from club.gateway.supervisor.policy import Failure
from club.rig.containers import Port
from club.thinking.effort import DEFAULT_PRESETS

from support.gateway import Gateway
from support.ports import reserve_port


def add_variant(memory, name, **settings):
    """`my/NAME`, which serves the model NAME on the rig's port."""
    usual = {"image": "engine", "weights": str(memory.weights), "served_names": name, "port": memory.port}
    path = memory.home.config / "variants" / "my" / f"{name}.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"engine": "llamacpp", "settings": usual | {"gpu": "none"} | settings}))


def change_container(memory, port=None, **changes):
    """As Docker would, behind club's back."""
    container = memory.runtime.serving_on(port or memory.port)
    memory.runtime.by_id[container.id] = replace(container, **changes)


class InProcess:
    """Runs the gateway's actions through `Club`, as its own processes do through the command line."""

    def __init__(self, memory):
        self._club = memory.club

    def run(self, action, settings, terms, on_line):
        for_request = action.cause == "request"
        try:
            if action.verb == "switch":
                flags = {"keep": for_request, "queue": for_request}
                self._club.switch(action.target, settings=settings, gateway_terms=terms, **flags)
            else:
                getattr(self._club, action.verb)(action.target, queue=for_request, idle=action.cause != "dashboard")
        except ClubError as error:
            return Failure(error.problem.code, f"{error} {error.problem.hint}", error.exit_code in (2, 3))
        return None


@contextmanager
def memory_gateway(memory, **options):
    """`options` are fields of GatewayConfig."""
    context = Context(memory.home, None, Progress())
    context.use(memory.runtime, memory.host)
    address = Port("127.0.0.1", reserve_port())
    usual = GatewayConfig(address, None, frozenset(), False, (), 0, 30, 64, 32, DEFAULT_PRESETS, THINKING_NAMES)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start():
        config = replace(usual, **options)
        gateway = routes.Gateway(context, config, lambda line: log.write(f"{line}\n".encode()), InProcess(memory))
        runner = web.AppRunner(gateway.application(), handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, address.address, address.number).start()
        return runner

    with TemporaryFile("a+b") as log:
        runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            yield Gateway(address.number, None, log)
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
