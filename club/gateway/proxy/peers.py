"""Other rigs' gateways and engines, and which of them should get a request."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256

import msgspec

from club.engines import GENERIC
from club.engines.base import Json
from club.engines.client import Client
from club.errors import ClubError
from club.gateway.config import PeerAddress
from club.gateway.proxy.background import in_background
from club.gateway.proxy.upstream import Upstream
from club.stacks.spec import StackSpec

FROM_PEER = "X-Club-From-Peer"  # such a request is never passed on again, so no loop can form
NO_WAIT = "X-Club-No-Wait"  # another rig can answer, so it must not wait for a switch here
_FRESH_S = 2
_FIRST_ANSWER_S = 3


@dataclass(eq=False)
class Peer:
    address: PeerAddress
    models: list[Json] = field(default_factory=list)  # its latest list, also while it is down
    engine: Upstream | None = None  # where it is a bare engine, for which this gateway applies the presets
    is_up: bool | None = None

    def serves(self, model: str) -> bool:
        return any(model == name or model.rpartition(":")[0] == name for name in self._names)

    @property
    def _names(self) -> list[str]:
        return [str(entry["id"]).lower() for entry in self.models]


class Peers:
    def __init__(self, addresses: Sequence[PeerAddress], log: Callable[[str], None]) -> None:
        self.all = [Peer(address) for address in addresses]
        self._log = log
        self._reads: dict[Peer, tuple[asyncio.Future[None], float]] = {}

    async def refresh(self, wait: bool) -> None:
        """It does not wait for a peer that is known to be down."""
        now = time.monotonic()
        for peer in self.all:
            read, began = self._reads.get(peer, (None, 0))
            if read is None or (read.done() and now - began > _FRESH_S):
                self._reads[peer] = in_background(partial(self._read, peer)), now
        awaited = [self._reads[peer][0] for peer in self.all if peer.is_up is None or (wait and peer.is_up)]
        if awaited:
            await asyncio.wait(awaited, timeout=_FIRST_ANSWER_S)

    def _read(self, peer: Peer) -> None:
        client = Client(peer.address.url, peer.address.api_key, GENERIC)
        client.headers[FROM_PEER] = "1"
        try:
            names = [entry["id"] for entry in client.models]
            if not client.models or client.is_gateway:
                peer.engine = None
            elif peer.engine is None or not peer.is_up or names != [entry["id"] for entry in peer.models]:
                peer.engine = Upstream(client, StackSpec(variant=peer.address.name), is_peer=True)
            peer.models, peer.is_up = client.models, True
        except ClubError as error:
            if peer.is_up is not False:
                self._log(f"The peer {peer.address.name} cannot be used. {error}")
            peer.is_up = False

    def in_order(self, body: Json, ready_here: Collection[str], known_here: Collection[str]) -> list[Peer | None]:
        """Who to try, where None is this rig. A conversation always gets the same order, for its prompt cache."""
        model = str(body.get("model") or "").lower()
        spellings = {model, model.rpartition(":")[0]}
        candidates: list[Peer | None] = [peer for peer in self.all if peer.serves(model)]
        if not candidates or spellings & set(known_here):
            candidates.append(None)
        opening = _opening(body) if candidates[1:] else b""

        def rank(peer: Peer | None) -> tuple[bool, bytes]:
            is_ready = peer.is_up if peer else spellings & set(ready_here)
            return not is_ready, sha256((peer.address.name if peer else "").encode() + opening).digest()

        return sorted(candidates, key=rank)


def _opening(body: Json) -> bytes:
    """The text of the first user message, which every turn of a conversation repeats."""
    turns = body.get("messages") or body.get("input") or body.get("prompt")
    if isinstance(turns, list):
        turns = next(
            (turn.get("content") for turn in turns if isinstance(turn, dict) and turn.get("role") == "user"), ""
        )
    if isinstance(turns, list):  # clients move their cache markers from turn to turn
        turns = "".join(str(part.get("text", "")) for part in turns if isinstance(part, dict))
    return sha256(msgspec.json.encode(turns)).digest()
