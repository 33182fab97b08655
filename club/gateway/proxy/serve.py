"""Runs the gateway until it is told to stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable

import uvloop
from aiohttp import web

from club.errors import ClubError
from club.gateway.config import GatewayConfig
from club.gateway.proxy.routes import Gateway
from club.stacks.session import Session

_LAST_REPLIES_S = 5


def serve(session: Session, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]) -> None:
    logging.disable()  # aiohttp would quote a malformed request, prompt and all
    uvloop.run(_serve(session, config, on_ready, log))


async def _serve(
    session: Session, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]
) -> None:
    app = Gateway(session, config, log).application()
    stop = asyncio.Event()
    # Cancelling the handler of a client that hangs up closes the connection to the engine, which then stops.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=_LAST_REPLIES_S)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    try:
        await web.TCPSite(runner, config.address.address, config.address.number).start()
    except OSError as error:
        await runner.cleanup()
        message = f"The gateway cannot listen on {config.address}: {os.strerror(error.errno or 0)}."
        raise ClubError("port_taken", message, "Choose another with --port or --bind.") from None
    on_ready()
    await stop.wait()
    await runner.cleanup()
