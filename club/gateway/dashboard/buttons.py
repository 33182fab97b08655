"""What the dashboard's buttons ask of the supervisor, and who may press them."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from aiohttp import web

from club.commands.context import Context
from club.commands.launch import canonical_name
from club.errors import ClubError
from club.gateway.background import in_background
from club.gateway.chat.fields import read_object
from club.gateway.dashboard.monitor import Monitor
from club.gateway.guard import sent_keys
from club.gateway.refusal import Refusal
from club.gateway.supervisor.downloads import Downloads
from club.gateway.supervisor.policy import Action, Verb
from club.gateway.supervisor.supervisor import Supervisor, Ticket

STACK_VERBS = ("stop", "start", "rollback")
VARIANT_VERBS = ("switch", "pull", "cancel")


@dataclass(frozen=True)
class _Press:
    ticket: Ticket
    variant: str
    began_at: float


class Buttons:
    def __init__(self, context: Context, supervisor: Supervisor, monitor: Monitor, *, are_on: bool) -> None:
        self.downloads = Downloads(context)
        self._context = context
        self._supervisor = supervisor
        self._monitor = monitor
        self._are_on = are_on
        self._latest: _Press | None = None
        self._pressing = asyncio.Lock()

    def latest(self) -> dict[str, object] | None:
        if self._latest is None:
            return None
        ticket = self._latest.ticket
        return {
            "action": ticket.action.verb,
            "target": ticket.action.target,
            "variant": self._latest.variant,
            "began_at": self._latest.began_at,
            "lines": list(ticket.lines),
            "is_running": not ticket.is_done,
            "failure": ticket.failure.message if ticket.failure else "",
        }

    async def press(self, verb: str, request: web.Request) -> str:
        """Returns the target that the request named. Raises Refusal."""
        self._check_sender(request)
        body = read_object(await request.read())
        keys = sent_keys(request.headers)
        target = str(body.get("stack" if verb in STACK_VERBS else "variant", ""))
        if verb in STACK_VERBS:
            await self._ask(Action(cast(Verb, verb), target, "dashboard"), await self._variant_of(target), keys)
            return target
        variant = await in_background(lambda: self._known_variant(target))
        if verb == "switch":
            task = await self._supervisor.task_of(variant)
            await self._ask(Action("switch", target, "dashboard", task), variant, keys)
            return target
        await self._supervisor.require_key_for(variant, keys)
        if verb == "pull":
            self.downloads.start(variant)
        else:
            self.downloads.cancel(variant)
        return target

    def _check_sender(self, request: web.Request) -> None:
        if not self._are_on:
            raise Refusal(403, "actions_off", "To change the rig from here, start the gateway with --allow-actions.")
        # Even a page that --allow-origin lets chat may not change the rig. No HTML form can send JSON's type.
        origin = request.headers.get("Origin")
        if (origin and origin.partition("://")[2] != request.host) or request.content_type != "application/json":
            raise Refusal(403, "foreign_origin", "Actions are taken only as JSON, and from the dashboard's own origin.")

    async def _ask(self, action: Action, variant: str, keys: Sequence[str]) -> None:
        async with self._pressing:
            if (latest := self._latest) and not latest.ticket.is_done:
                raise Refusal(409, "busy", f"The {latest.ticket.action.verb} of {latest.variant} is still under way.")
            if ticket := await self._supervisor.ask(action, keys, time.monotonic()):
                self._latest = _Press(ticket, variant, time.time())

    async def _variant_of(self, stack_name: str) -> str:
        for stack in (await self._monitor.status()).stacks:
            if stack_name in (stack.variant, stack.port) and not stack.is_replaced:
                return stack.variant
        raise Refusal(404, "unknown_variant", "Name a current `stack`, by its variant or its port.")

    def _known_variant(self, name: str) -> str:
        """A path or a repository would let a client run anything. Blocks."""
        with suppress(ClubError):
            resolver = self._context.resolver()
            if resolver.is_known(name):
                return canonical_name(resolver, name)
        raise Refusal(404, "unknown_variant", "Name a `variant` that `club list` shows.")
