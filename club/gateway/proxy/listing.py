"""What /v1/models lists: each model, and each with the presets that can apply to it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from club.commands.presets import can_think, has_thinking_gate, usable_presets
from club.engines.base import Json
from club.engines.client import GATEWAY_OWNER
from club.gateway.background import in_background
from club.gateway.chat.target import ModelSelector
from club.gateway.config import GatewayConfig
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.models import Models
from club.gateway.proxy.peers import Peer, Peers
from club.gateway.upstreams.stacks import UpstreamSnapshot
from club.gateway.upstreams.upstream import Upstream


class Listing:
    def __init__(self, admission: Admission, models: Models, peers: Peers, config: GatewayConfig) -> None:
        self._admission = admission
        self._models = models
        self._peers = peers
        self._config = config
        self._thinks: WeakKeyDictionary[Upstream, bool] = WeakKeyDictionary()
        self._thought_by_variant: dict[str, bool] = {}  # for a stack that is idle, and cannot be asked

    async def entries(self, *, with_peers: bool) -> dict[str, Json]:
        """By id, the main stack first. It never waits for a switch, since clients give up on this route quickly."""
        self._admission.stacks.refresh_soon()
        snapshot = await self._admission.current()
        found = await self._of_stacks(snapshot)
        if self._config.on_demand:
            variants = self._models.variants
            await in_background(variants.refresh)
            startable = await in_background(partial(variants.startable, variants.names))
            found += [_entry(name) | {"task": variants.tasks[name]} for name in startable]
        if with_peers:
            self._peers.refresh_soon()
            await self._peers.wait_for([peer for peer in self._peers.all if peer.is_up is not False])
            for peer in self._peers.all:
                found += [entry | {"peer": peer.address.name} for entry in await self._of_peer(peer)]
        entries: dict[str, Json] = {}
        for entry in sorted(found, key=self._rank):
            entries.setdefault(entry["id"], entry)
        return entries

    def _rank(self, entry: Json) -> tuple[bool, bool]:
        """Clients take the first model for their chats."""
        names = {str(name).lower() for name in (entry["id"], *(entry.get("aliases") or ()))}
        return entry.get("task", "chat") != "chat", names.isdisjoint(self._config.defaults)

    async def _of_stacks(self, snapshot: UpstreamSnapshot) -> list[Json]:
        main: list[Json] = []
        others: list[Json] = []
        rivals = Counter(upstream.spec.task for upstream in snapshot.serving.values())
        for upstream in reversed(snapshot.serving.values()):
            presets = await self._presets(upstream)
            facts = _facts(upstream, upstream.context) | {"task": upstream.spec.task}
            group = others if upstream.added_by_keep else main
            if snapshot.choose(ModelSelector(upstream.names[0].lower(), tasks=())) is upstream:
                group += _with_presets(upstream.names, presets, facts)
            if rivals[upstream.spec.task] > 1 or upstream.spec.variant in self._config.defaults:
                group += _with_presets([upstream.spec.variant], presets, facts)
        for stack in reversed(snapshot.absent):
            if stack.state == "idle":
                thinks = self._thought_by_variant.get(stack.variant, has_thinking_gate(stack.spec))
                presets = usable_presets(stack.spec, self._models.presets.grammar_names, thinks=thinks)
                group = others if stack.added_by_keep else main
                facts = {"engine": stack.engine, "task": stack.spec.task}
                group += _with_presets(stack.names or [stack.variant], presets, facts)
        return main + others

    async def _of_peer(self, peer: Peer) -> list[Json]:
        if not peer.is_up:
            return []
        if not (engine := peer.engine):
            return peer.models
        presets = await self._presets(engine)
        return [
            entry
            for model in peer.models
            for entry in _with_presets([model["id"]], presets, _facts(engine, engine.engine.read_context(model)))
        ]

    async def _presets(self, upstream: Upstream) -> list[str]:
        if upstream.spec.task != "chat":
            return []
        if upstream not in self._thinks:
            self._thinks[upstream] = await in_background(partial(can_think, upstream.client, upstream.spec))
        thinks = self._thinks[upstream] or bool(upstream.fires)
        if not upstream.is_peer:
            self._thought_by_variant[upstream.spec.variant] = thinks
        return usable_presets(upstream.spec, self._models.presets.grammar_names, thinks=thinks, fires=upstream.fires)


def _entry(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": GATEWAY_OWNER, "max_model_len": None}


def _facts(upstream: Upstream, context: int | None) -> Json:
    return {
        "engine": upstream.engine.name,
        "max_model_len": context,
        "meta": {"n_ctx": context},
        "vision": bool(upstream.spec.vision),
    }


def _with_presets(names: Sequence[str], presets: Sequence[str], facts: Json) -> Iterator[Json]:
    """The other names are aliases, so that a peer knows them too."""
    name, *aliases = names
    yield _entry(name) | facts | ({"aliases": aliases} if aliases else {})
    for preset in presets:
        yield _entry(f"{name}:{preset}") | facts
