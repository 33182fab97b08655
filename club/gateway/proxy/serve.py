"""Runs the gateway until it is told to stop."""

import asyncio
import logging
import os
import resource
import signal
from collections.abc import Callable

import uvloop
from aiohttp import web

from club.commands.context import Context
from club.errors import ClubError
from club.gateway.config import GatewayConfig
from club.gateway.proxy.routes import Gateway
from club.stacks.gateways import RunningGateway, announced

_OPEN_FILES = 65536


def serve(context: Context, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]) -> None:
    logging.disable()  # aiohttp would quote a malformed request, prompt and all
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    uvloop.run(_serve(context, config, on_ready, log))


async def _serve(
    context: Context, config: GatewayConfig, on_ready: Callable[[], None], log: Callable[[str], None]
) -> None:
    # Cancelling the handler of a client that hangs up closes the connection to the engine, which then stops.
    runner = web.AppRunner(
        Gateway(context, config, log).application(), handler_cancellation=True, access_log=None, shutdown_timeout=1
    )
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    address = config.address
    try:
        await web.TCPSite(runner, address.address, address.number).start()
    except OSError as error:
        await runner.cleanup()
        message = f"The gateway cannot listen on {address}: {os.strerror(error.errno or 0)}."
        raise ClubError("port_taken", message, "Choose another with --port or --bind.") from None
    with announced(
        context.home, RunningGateway(address=address.address, port=address.number, has_key=bool(config.api_key))
    ):
        on_ready()
        await stop.wait()
    await runner.cleanup()
