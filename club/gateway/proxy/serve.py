"""Runs the gateway until it is told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable

import uvloop
from aiohttp import web

from club.base.paths import Home
from club.errors import ClubError
from club.gateway.config import GatewayConfig
from club.gateway.proxy.routes import Gateway

_LAST_REPLIES_S = 5


def serve(home: Home, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]) -> None:
    logging.disable()  # aiohttp would quote a malformed request, prompt and all
    uvloop.run(_serve(home, config, on_ready, log))


async def _serve(home: Home, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]) -> None:
    gateway, stop = Gateway(home, config, log), asyncio.Event()
    app = web.Application(client_max_size=(config.max_body_mib << 20) + 1)
    app.router.add_route("*", "/{path:.*}", gateway.handle)
    app.on_response_prepare.append(gateway.on_prepare)
    # Cancelling the handler of a client that hangs up closes the connection to the engine, which then stops.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=_LAST_REPLIES_S)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    try:
        await web.TCPSite(runner, config.address.address, config.address.number).start()
    except OSError as error:
        message = f"The gateway cannot listen on {config.address}: {os.strerror(error.errno or 0)}."
        raise ClubError("port_taken", message, "Choose another with --port or --bind.") from None
    on_ready()
    await stop.wait()
    await runner.cleanup()
