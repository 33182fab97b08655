"""Connections to one boot of an engine, kept for a moment so that the next request need not wait for one."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from club.gateway.proxy.connection import Connection, Lost

IDLE_S = 2  # both engines close an idle connection after 5
_CONNECT_S = 5


class Pool:
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self.host_header = address.netloc.encode()
        self._host, self._port = address.hostname or "", address.port or 80
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        self._opening: asyncio.Task[None] | None = None

    async def take(self) -> Connection:
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            if connection.is_open:
                return connection
        return await self._connect()

    def give_back(self, connection: Connection, may_reuse: bool) -> None:
        """Closing an unfinished exchange is what ends its generation. Another connection is opened in its place."""
        if may_reuse and connection.is_whole and connection.may_be_reused:
            self._keep(connection)
            return
        connection.close()
        if not self._idle and (self._opening is None or self._opening.done()):
            self._opening = asyncio.create_task(self._open_ahead())

    async def _open_ahead(self) -> None:
        with suppress(Lost):
            self._keep(await self._connect())

    def _keep(self, connection: Connection) -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(IDLE_S, self._expire, connection)

    def _expire(self, connection: Connection) -> None:
        del self._idle[connection]
        connection.close()

    async def _connect(self) -> Connection:
        connecting = asyncio.get_running_loop().create_connection(Connection, self._host, self._port)
        try:
            return (await asyncio.wait_for(connecting, _CONNECT_S))[1]
        except (OSError, asyncio.TimeoutError):
            raise Lost from None
