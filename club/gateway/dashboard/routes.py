"""The routes under /club/. None of them waits for a switch, or reaches an engine's own routes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from club.base.progress import Progress
from club.commands.context import Context
from club.engines.base import Json
from club.errors import ClubError
from club.gateway.background import in_background
from club.gateway.config import GatewayConfig
from club.gateway.dashboard.buttons import STACK_VERBS, VARIANT_VERBS, Buttons
from club.gateway.dashboard.clients import client_setups
from club.gateway.dashboard.metrics import Metrics
from club.gateway.dashboard.monitor import Monitor
from club.gateway.dashboard.readiness import variants_with_readiness
from club.gateway.refusal import Refusal
from club.gateway.supervisor.supervisor import Supervisor
from club.gateway.usage import Usage
from club.stacks.records import Records

PREFIX = "/club"
_STATIC = Path(__file__).with_name("static")
_FILES = {"/club/": _STATIC / "index.html"} | {f"/club/{path.name}": path for path in _STATIC.iterdir()}
OPEN_PATHS = frozenset({PREFIX, *_FILES})  # they hold no data, and the page must load to ask for the key
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_EVENTS = 15
_LOG_LINES = 100
_LOG_NOISE = "all slots are idle"  # llama-server's answer to being asked how it is


class Dashboard:
    def __init__(
        self,
        context: Context,
        config: GatewayConfig,
        usage: Usage,
        supervisor: Supervisor,
        list_models: Callable[[], Awaitable[dict[str, Json]]],
    ) -> None:
        self._context = Context(context.home, context.env_file, Progress())
        self._context.use(context.runtime, context.host)
        self._config = config
        self._usage = usage
        self._list_models = list_models
        self._monitor = Monitor(self._context.session())
        self._records = Records(context.home)
        self._buttons = Buttons(self._context, supervisor, self._monitor, are_on=config.allows_actions)

    def add_to(self, app: web.Application) -> None:
        app.on_shutdown.append(lambda _: self._buttons.downloads.close())
        router = app.router
        router.add_get(PREFIX, _redirect)
        for path in _FILES:
            router.add_get(path, _static)
        router.add_get("/club/metrics", self._metrics)
        router.add_get("/club/api/status", self._status)
        router.add_get("/club/api/variants", self._variants)
        router.add_get("/club/api/log", self._log)
        router.add_get("/club/api/clients", self._clients)
        router.add_post("/club/api/{verb:" + "|".join((*STACK_VERBS, *VARIANT_VERBS)) + "}", self._press)
        router.add_route("*", "/club/{path:.*}", _not_found)

    async def _status(self, _: web.Request) -> web.Response:
        status = await self._monitor.status()
        events: list[Any] = []
        with suppress(ClubError):
            events = await in_background(lambda: self._records.events(_EVENTS))
        return _json(
            asdict(status)
            | {
                "problem": self._monitor.problem,
                "samples": list(self._monitor.samples),
                "requests": list(self._usage.recent),
                "events": events,
                "allows_actions": self._config.allows_actions,
                "action": self._buttons.latest(),
                "downloads": self._buttons.downloads.recent,
            }
        )

    async def _metrics(self, _: web.Request) -> web.Response:
        status = await self._monitor.status()
        counts = []
        with suppress(ClubError):
            counts = await in_background(self._records.counts)
        page = Metrics(status, counts, self._usage.totals).page()
        return web.Response(body=page, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _variants(self, _: web.Request) -> web.Response:
        try:
            return _json(await in_background(lambda: variants_with_readiness(self._context)))
        except ClubError as error:
            raise Refusal(500, error.problem.code, f"{error} {error.problem.hint}") from None

    async def _log(self, request: web.Request) -> web.Response:
        def read() -> list[str]:
            with suppress(ClubError):
                log = self._context.backend().logs(request.query.get("stack"), 10 * _LOG_LINES, follow=False)
                return [line for line in log.lines if _LOG_NOISE not in line][-_LOG_LINES:]
            return []

        return _json({"lines": await in_background(read)})

    async def _clients(self, request: web.Request) -> web.Response:
        rig = await in_background(self._context.session().read_stacks)
        setups = client_setups(
            await self._list_models(),
            request.query.get("model", ""),
            request.query.get("url") or f"http://{request.host}",
            self._config,
            rig.existing(rig.state.current),
        )
        return _json({"clients": setups})

    async def _press(self, request: web.Request) -> web.Response:
        verb = request.match_info["verb"]
        return _json({"action": verb, "target": await self._buttons.press(verb, request)}, status=202)


def _json(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body, enc_hook=str)
    return web.Response(body=encoded, status=status, content_type="application/json", headers=_HEADERS)


async def _static(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_FILES[request.path], headers=_HEADERS)


async def _redirect(_: web.Request) -> web.Response:
    return web.Response(status=308, headers={"Location": "club/"})


async def _not_found(_: web.Request) -> web.Response:
    raise Refusal(404, "not_found", "The gateway has no such route. Its dashboard is at /club/.")
