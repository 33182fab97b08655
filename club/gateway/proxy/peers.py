"""Other rigs' gateways and engines: whether each is up, which models it serves, and which it has ever served."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from club.base import stored
from club.base.paths import Home
from club.engines import GENERIC
from club.engines.base import Json
from club.engines.client import Client, ServerError
from club.errors import ClubError, Refused
from club.gateway.background import in_background
from club.gateway.config import PeerAddress
from club.gateway.proxy.models import MAX_NAME_CHARS
from club.gateway.upstreams.upstream import Upstream
from club.stacks.spec import StackSpec

FROM_PEER = "X-Club-From-Peer"  # such a request is never passed on again, so no loop can form
NO_WAIT = "X-Club-No-Wait"  # another rig can answer, so it must not wait for a switch here
FRESH_S = 2.0
LIST_WAIT_S = 3.0
_KEPT_NAMES = 5000


class PeerRecord(msgspec.Struct, kw_only=True):
    format: int = stored.FORMAT
    names: list[str]  # every model that the peer has served, the latest last


@dataclass(eq=False)
class Peer:
    address: PeerAddress
    record_path: Path
    saved: PeerRecord | None
    models: list[Json] = field(default_factory=list)  # its latest list
    names: dict[str, str] = field(default_factory=dict)  # each model's id by each name for it, all in lower case
    past_names: dict[str, None] = field(default_factory=dict)  # these and the earlier ones, the latest last
    engine: Upstream | None = None  # where it is a bare engine, for which this gateway applies the presets
    is_up: bool | None = None
    has_ever_answered: bool = False
    heard_at: float = float("-inf")  # its latest sign of life

    def serves(self, name: str | None) -> bool:
        return bool(self.is_up) and name in self.names

    @property
    def tasks(self) -> dict[str, str]:
        """By each of `names`. Only a gateway tells them."""
        by_id = {model["id"].lower(): str(model.get("task", "chat")) for model in self.models}
        return {name: by_id.get(own, "chat") for name, own in self.names.items()}

    def may_own(self, name: str | None) -> bool:
        """None stands for a name that nobody is known to have."""
        return name in self.past_names if name else not self.has_ever_answered


def name_among(model: str, *groups: Collection[str]) -> str | None:
    """The longest known start of a request's `model`, which leaves its tags and its preset off."""
    parts = [part.strip() for part in model[:MAX_NAME_CHARS].lower().split(":")]
    starts = (":".join(parts[:end]) for end in range(len(parts), 0, -1))
    return next((start for start in starts if any(start in group for group in groups)), None)


class Peers:
    def __init__(self, addresses: Sequence[PeerAddress], home: Home, log: Callable[[str], None]) -> None:
        self.all = [_remembered(address, home) for address in addresses]
        self._log = log
        self._reads: dict[Peer, asyncio.Future[None]] = {}
        self._asked_at: dict[Peer, float] = {}

    def ask(self, peer: Peer) -> None:
        """Reads its list in the background, unless that is under way."""
        if peer not in self._reads or self._reads[peer].done():
            self._reads[peer] = in_background(partial(self._read, peer))
            self._asked_at[peer] = time.monotonic()

    def refresh_soon(self) -> None:
        for peer in self.all:
            if peer not in self._asked_at or time.monotonic() - self._asked_at[peer] > FRESH_S:
                self.ask(peer)

    async def wait_for(self, peers: Iterable[Peer], *, in_full: bool = False) -> None:
        """For the reads that are under way: until they are LIST_WAIT_S old, or else until they time out."""
        for peer in peers:
            left_s = self._asked_at[peer] + LIST_WAIT_S - time.monotonic()
            if not self._reads[peer].done() and (in_full or left_s > 0):
                await asyncio.wait([self._reads[peer]], timeout=None if in_full else left_s)

    def mark_down(self, peer: Peer, reason: str) -> None:
        if peer.is_up is not False:
            self._log(f"The peer {peer.address.name} cannot be used. {reason}")
        peer.is_up = False

    def _read(self, peer: Peer) -> None:
        client = Client(peer.address.url, peer.address.api_key, GENERIC)
        client.headers[FROM_PEER] = "1"
        try:
            names = _names(client)
            peer.heard_at = time.monotonic()
            if not client.models or client.is_gateway:
                peer.engine = None
            elif peer.engine is None or not peer.is_up or names != peer.names:
                peer.engine = Upstream(client, StackSpec(variant=peer.address.name), is_peer=True)
        except ClubError as error:
            if isinstance(error, ServerError) and error.status:
                peer.heard_at = time.monotonic()
            self.mark_down(peer, str(error))
            return
        earlier = [name for name in peer.past_names if name not in names][-_KEPT_NAMES:]
        peer.past_names = dict.fromkeys([*earlier, *names])
        peer.models = client.models
        peer.names = names
        peer.is_up = peer.has_ever_answered = True
        _remember(peer)


def _names(client: Client) -> dict[str, str]:
    """A gateway also lists each model with each preset. Those are left out."""
    ids = {model["id"].lower() for model in client.models}
    names: dict[str, str] = {}
    for model in client.models:
        own = model["id"].lower()
        if client.is_gateway and name_among(own.rpartition(":")[0], ids):
            continue
        for name in (own.removesuffix(":latest"), *(model.get("aliases") or ())):  # Ollama lets that tag be left off
            names.setdefault(str(name).lower(), own)
        names[own] = own
    return names


def _remembered(address: PeerAddress, home: Home) -> Peer:
    path = home.state / "peers" / f"{address.name}.json"
    record = stored.load_if_possible(path, PeerRecord)
    if record is None:
        return Peer(address, path, saved=None)
    return Peer(address, path, record, past_names=dict.fromkeys(record.names), has_ever_answered=True)


def _remember(peer: Peer) -> None:
    """On a full disk this is tried again after the next read. A newer club's file is left alone."""
    record = PeerRecord(names=list(peer.past_names))
    if record != peer.saved:
        with suppress(OSError, Refused):
            stored.decode(stored.read(peer.record_path), PeerRecord, peer.record_path)
            stored.save(peer.record_path, record)
            peer.saved = record
