"""Gathers what a forecast is computed from."""

from dataclasses import replace

from club.engines.memory import MIB, Architecture, ModelLoad
from club.fit.forecast import Forecast
from club.fit.history import History
from club.settings.values import MAX_CONTEXT
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.files import size_on_disk


def forecast_of(resolved: ResolvedVariant, correction_mib: float | None = None) -> Forecast:
    model = resolved.variant.model
    weights = resolved.weights
    may_stay_in_ram = resolved.service is not None and resolved.service.may_offload
    weights_mib = 0 if weights is None or may_stay_in_ram else _mib(weights, model.host_mib)
    projector = None if may_stay_in_ram else resolved.files.get("projector")
    # A compose file sets the cache by flags of its own.
    architecture = model.architecture if weights_bytes(weights) and not resolved.service else None
    load = ModelLoad(
        weights_mib,
        projector_mib=_mib(projector, 0) if projector else 0,
        architecture=architecture or Architecture(1, 1, 1, 1),
        layers=None if resolved.service else model.layers,
        host_mib=weights.known.host_mib if weights and weights.known else model.host_mib,
    )
    limit = min(model.max_context or MAX_CONTEXT, MAX_CONTEXT)
    rule = resolved.engine.memory.for_encoder() if load.architecture.is_encoder else resolved.engine.memory
    forecast = Forecast(rule, load, resolved.settings, limit, bool(architecture), correction_mib)
    return replace(forecast, fixed_share=_fixed_share(resolved))


def _fixed_share(resolved: ResolvedVariant) -> float | None:
    rule = resolved.engine.memory
    share = rule.share_in(resolved.settings.extra_args)
    if resolved.service and rule.caches_in_spare_memory:
        return share or rule.share_in(resolved.service.words) or 1
    return share


def measured_forecast(resolved: ResolvedVariant, history: History) -> Forecast:
    """With what earlier runs on this rig have shown."""
    forecast = forecast_of(resolved, history.correction_mib(resolved))
    return replace(forecast, fill=history.fill(resolved), loaded_with_mib=history.least_load_mib(resolved))


def weights_bytes(file: ModelFile | None) -> int:
    """The catalog's figure comes first: it holds before the download, and during it."""
    return ((file.known and file.known.size_bytes) or size_on_disk(file.path)) if file else 0


def _mib(file: ModelFile, host_mib: int) -> float:
    return max(0, weights_bytes(file) / MIB - (file.known.host_mib if file.known else host_mib))
