"""The routes under /club/. None of them waits for a switch, or reaches an engine's own routes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import msgspec
from aiohttp import web

from club.base.progress import Progress
from club.commands.context import Context
from club.commands.listing import list_variants
from club.errors import ClubError
from club.gateway.background import in_background
from club.gateway.chat.fields import read_object
from club.gateway.dashboard.metrics import Metrics
from club.gateway.dashboard.monitor import Monitor
from club.gateway.guard import sent_keys
from club.gateway.refusal import Refusal
from club.gateway.supervisor.policy import Action, Verb
from club.gateway.supervisor.supervisor import Supervisor, Ticket
from club.gateway.usage import Usage
from club.stacks.records import Records

PREFIX = "/club"
_STATIC = Path(__file__).with_name("static")
_FILES = {"/club/": "index.html", "/club/app.js": "app.js", "/club/style.css": "style.css"}
OPEN_PATHS = frozenset({PREFIX, *_FILES})  # they hold no data, and the page must load to ask for the key
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_EVENTS = 15
_LOG_LINES = 100
_LOG_NOISE = "all slots are idle"  # llama-server's answer to being asked how it is


class Dashboard:
    def __init__(self, context: Context, usage: Usage, supervisor: Supervisor, allows_actions: bool) -> None:
        self._context = Context(context.home, context.env_file, Progress())
        self._context.use(context.runtime, context.host)
        self._usage = usage
        self._allows_actions = allows_actions
        self._monitor = Monitor(self._context.session())
        self._records = Records(context.home)
        self._supervisor = supervisor
        self._latest: Ticket | None = None  # of the buttons
        self._pressing = asyncio.Lock()

    def add_routes(self, router: web.UrlDispatcher) -> None:
        router.add_get(PREFIX, _redirect)
        for path in _FILES:
            router.add_get(path, _static)
        router.add_get("/club/metrics", self._metrics)
        router.add_get("/club/api/status", self._status)
        router.add_get("/club/api/variants", self._variants)
        router.add_get("/club/api/log", self._log)
        router.add_post("/club/api/{action:switch|stop|start}", self._act)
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
                "allows_actions": self._allows_actions,
                "action": self._latest and _describe(self._latest),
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
            return _json(asdict(await in_background(lambda: list_variants(self._context, None, ()))))
        except ClubError as error:
            raise Refusal(500, error.problem.code, f"{error} {error.problem.hint}") from None

    async def _log(self, request: web.Request) -> web.Response:
        def read() -> list[str]:
            with suppress(ClubError):
                log = self._context.backend().logs(request.query.get("stack"), 10 * _LOG_LINES, follow=False)
                return [line for line in log.lines if _LOG_NOISE not in line][-_LOG_LINES:]
            return []

        return _json({"lines": await in_background(read)})

    async def _act(self, request: web.Request) -> web.Response:
        if not self._allows_actions:
            raise Refusal(
                403, "actions_off", "To switch, stop and start from here, start the gateway with --allow-actions."
            )
        # Even a page that --allow-origin lets chat may not change the rig. No HTML form can send JSON's type.
        origin = request.headers.get("Origin")
        if (origin and origin.partition("://")[2] != request.host) or request.content_type != "application/json":
            raise Refusal(403, "foreign_origin", "Actions are taken only as JSON, and from the dashboard's own origin.")
        verb = cast(Verb, request.match_info["action"])
        body = read_object(await request.read())
        target = str(body.get("variant" if verb == "switch" else "stack", ""))
        if not await self._is_listed(verb, target):
            raise Refusal(404, "unknown_variant", "Name a `variant` to switch to, or a `stack` to stop or start.")
        async with self._pressing:
            if (latest := self._latest) and not latest.is_done:
                raise Refusal(409, "busy", f"The {latest.action.verb} of {latest.action.target} is still under way.")
            action = Action(verb, target, "dashboard")
            self._latest = await self._supervisor.ask(action, sent_keys(request.headers), time.monotonic())
        return _json({"action": verb, "target": target}, status=202)

    async def _is_listed(self, verb: Verb, target: str) -> bool:
        """A path or a repository would let a client run anything."""
        if verb != "switch":
            stacks = (await self._monitor.status()).stacks
            return any(target in (stack.variant, stack.port) for stack in stacks)
        with suppress(ClubError):
            return await in_background(lambda: self._context.resolver().is_known(target))
        return False


def _describe(ticket: Ticket) -> dict[str, object]:
    return {
        "action": ticket.action.verb,
        "target": ticket.action.target,
        "lines": list(ticket.lines),
        "is_running": not ticket.is_done,
        "failure": ticket.failure.message if ticket.failure else "",
    }


def _json(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body, enc_hook=str)
    return web.Response(body=encoded, status=status, content_type="application/json", headers=_HEADERS)


async def _static(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / _FILES[request.path], headers=_HEADERS)


async def _redirect(_: web.Request) -> web.Response:
    return web.Response(status=308, headers={"Location": "club/"})


async def _not_found(_: web.Request) -> web.Response:
    raise Refusal(404, "not_found", "The gateway has no such route. Its dashboard is at /club/.")
