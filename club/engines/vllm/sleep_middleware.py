"""Runs inside vLLM's server, as `--middleware`, so it imports only the standard library.

vLLM's own routes for sleeping need its development mode, which opens others that no API key guards. These two need a
token that only the container's environment holds. To anyone without it, they do not exist.
"""

import hmac
import json
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any

SLEEP_PATH = "/club/sleep"
WAKE_PATH = "/club/wake"
TOKEN_HEADER = "x-club-sleep-token"
TOKEN_VARIABLE = "CLUB_SLEEP_TOKEN"
# --enable-sleep-mode opens /checkpoint/* to everybody. Under --root-path, a prefix comes before each of these.
_CLOSED = re.compile(r"/(checkpoint/\w+|sleep|wake_up|club/wake)/*$")
_LEVEL = 1  # level 2 drops the weights, and loses the MTP head with them

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
Receive = Callable[[], Awaitable[Message]]


class SleepRoutes:
    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app
        self._token = os.environ.get(TOKEN_VARIABLE, "").encode()
        self._is_asleep = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif scope["path"] in (SLEEP_PATH, WAKE_PATH) and self._has_token(scope):
            await self._control(scope["app"].state.engine_client, scope["path"])
            await _answer(send, 200, {})
        elif _CLOSED.search(scope["path"]):
            await _answer(send, 404, {"detail": "Not Found"})
        elif self._is_asleep:  # vLLM would call itself healthy, and let a request wait for ever
            await _answer(send, 503, {"error": {"message": "The engine is asleep.", "code": 503}})
        else:
            await self._app(scope, receive, send)

    def _has_token(self, scope: Message) -> bool:
        sent = dict(scope["headers"]).get(TOKEN_HEADER.encode(), b"")
        return bool(self._token) and hmac.compare_digest(sent, self._token)

    async def _control(self, engine: Any, path: str) -> None:
        if path == SLEEP_PATH:
            self._is_asleep = True
            await engine.sleep(_LEVEL, "wait")
        else:
            await engine.wake_up()
            self._is_asleep = False


async def _answer(send: Send, status: int, body: Message) -> None:
    content = json.dumps(body).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})
