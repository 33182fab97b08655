"""What an API may ask about the models: the gateway's list of them, with what their stacks and variants tell."""

from dataclasses import replace
from pathlib import Path

from aiohttp import web

from club.commands.presets import requires_gate
from club.engines.base import Json
from club.errors import shorten, suggest
from club.gateway.apis.catalog import LoadedModel, Model
from club.gateway.chat.target import ModelSelector
from club.gateway.guard import sent_keys
from club.gateway.proxy.admission import Admission
from club.gateway.proxy.listing import Listing
from club.gateway.proxy.models import Models
from club.gateway.proxy.peers import FROM_PEER
from club.gateway.refusal import Refusal
from club.gateway.upstreams.stacks import UpstreamSnapshot
from club.gateway.upstreams.upstream import Upstream
from club.stacks.spec import StackSpec
from club.thinking.presets import THINK
from club.variants.file_checks import looks_downloaded
from club.variants.resolved import ResolvedVariant


class GatewayCatalog:
    """For one request."""

    def __init__(self, admission: Admission, models: Models, listing: Listing, request: web.Request) -> None:
        self._admission = admission
        self._models = models
        self._listing = listing
        self._request = request

    async def models(self) -> list[Model]:
        """A variant that a request can start is also listed under its model's name, which clients have saved.

        Ollama lists what is on the disk, so a demo whose weights have yet to be made is left out.
        """
        entries = await self._entries()
        snapshot = await self._admission.current()
        variants = self._models.variants.resolved
        unmade = {name for name in entries.keys() & variants.keys() if _is_unmade(variants[name])}
        listed = [name for name in entries if name not in unmade]
        served = [name for entry in listed if entry in variants for name in variants[entry].settings.served_names[:1]]
        return [self._describe(name, entries, snapshot) for name in dict.fromkeys([*listed, *served])]

    async def loaded(self) -> list[LoadedModel]:
        entries = await self._listing.entries(with_peers=False)
        snapshot = await self._admission.current()
        return [
            LoadedModel(
                _of_upstream(upstream.names[0], upstream, entries),
                vram_bytes=_vram_bytes(upstream, snapshot),
                unload_at=self._admission.supervisor.unload_at(upstream),
            )
            for upstream in reversed(snapshot.serving.values())
        ]

    async def find(self, name: str) -> Model:
        entries = await self._entries()
        snapshot = await self._admission.current()
        selector = self._select(name, entries, snapshot)
        if snapshot.is_unowned(selector) and _entry_for(selector.base, entries) is None:
            hint = suggest(name, entries) if entries else "Start one with `club switch VARIANT`."
            raise Refusal(404, "model_not_found", f"The model {shorten(name)} was not found. {hint}", "model")
        return self._describe(name, entries, snapshot)

    async def unload(self, name: str) -> None:
        await self.find(name)  # for a name that nobody owns, the main stack must not be stopped
        entries = await self._entries()
        snapshot = await self._admission.current()
        selector = self._select(name, entries, snapshot)
        if snapshot.is_unowned(selector):
            message = f"{selector.base} runs on a peer. Run `club stop --idle` there."
            raise Refusal(400, "unsupported", message, "model")
        upstream = snapshot.choose(selector)
        if upstream and not self._admission.supervisor.keep_for(upstream, 0, sent_keys(self._request.headers)):
            raise _must_stay(upstream)

    async def _entries(self) -> dict[str, Json]:
        return await self._listing.entries(with_peers=FROM_PEER not in self._request.headers)

    def _select(self, name: str, entries: dict[str, Json], snapshot: UpstreamSnapshot) -> ModelSelector:
        of_peers = {each for entry in entries.values() if "peer" in entry for each in _names(entry)}
        return self._models.read(name, {*snapshot.names, *of_peers}, may_switch=False, tasks=())

    def _describe(self, name: str, entries: dict[str, Json], snapshot: UpstreamSnapshot) -> Model:
        try:
            selector = self._select(name, entries, snapshot)
        except Refusal:  # a preset whose grammar has a fault, which a request for it will be told
            selector = self._select(name.rpartition(":")[0], entries, snapshot)
        is_unowned = snapshot.is_unowned(selector)
        if not is_unowned and (upstream := snapshot.choose(selector)):
            return _of_upstream(name, upstream, entries)
        entry = _entry_for(selector.base, entries) or {}
        model = Model(name, thinks=_thinks(entry, entries))
        if is_unowned:
            task = entry.get("task", "chat")
            return replace(model, task=task, context=entry.get("max_model_len"), has_vision=bool(entry.get("vision")))
        if absent := snapshot.awaited(selector):
            return _with_spec(model, absent[-1].spec)
        return self._with_variant(model, selector.variant or selector.variants_with_name[0])

    def _with_variant(self, model: Model, name: str) -> Model:
        variant = self._models.variants.resolved.get(name)
        if variant is None:  # its file has an error
            return model
        return replace(
            model,
            task=variant.settings.task,
            context=None if variant.has_auto_context else variant.settings.context,
            has_vision=variant.settings.vision,
            weights=variant.weights.path if variant.weights else None,
        )


def _is_unmade(variant: ResolvedVariant) -> bool:
    weights = variant.weights
    return bool(weights and weights.known and weights.known.recipe and not looks_downloaded(weights))


def _of_upstream(name: str, upstream: Upstream, entries: dict[str, Json]) -> Model:
    model = _with_spec(Model(name, thinks=_thinks(entries.get(upstream.names[0], {}), entries)), upstream.spec)
    return replace(model, context=upstream.context)


def _vram_bytes(upstream: Upstream, snapshot: UpstreamSnapshot) -> int | None:
    if not any(stack.container.has_gpu for stack in snapshot.rig.existing([upstream.key])):
        return 0
    spec = upstream.spec
    is_offloaded = spec.engine == "llamacpp" and spec.card_weights_mib is not None
    return (spec.card_weights_mib or 0) << 20 if is_offloaded else None


def _thinks(entry: Json, entries: dict[str, Json]) -> bool:
    return f"{entry.get('id')}:{THINK}" in entries


def _with_spec(model: Model, spec: StackSpec) -> Model:
    return replace(
        model,
        task=spec.task,
        context=spec.context,
        has_vision=bool(spec.vision),
        has_passed_tools_gate=requires_gate(spec, "tools"),
        weights=Path(spec.weights) if spec.weights else None,
    )


def _names(entry: Json) -> list[str]:
    return [str(name).lower() for name in (entry["id"], *(entry.get("aliases") or ()))]


def _entry_for(name: str, entries: dict[str, Json]) -> Json | None:
    return next((entry for entry in entries.values() if name in _names(entry)), None)


def _must_stay(upstream: Upstream) -> Refusal:
    if upstream.use.must_stay:
        message = f"{upstream.spec.variant} is set to stay loaded. Run `club stop {upstream.spec.variant}` on the rig."
        return Refusal(409, "stack_pinned", message, "keep_alive")
    return Refusal(401, "invalid_api_key", "Send the stack's key as `Authorization: Bearer KEY`.")
