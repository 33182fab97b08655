"""Gathers what a forecast is computed from."""

from club.engines.memory import MIB, Architecture, ModelLoad
from club.fit.forecast import Forecast
from club.settings.values import MAX_CONTEXT
from club.variants.resolved import ModelFile, ResolvedVariant
from club.weights.files import size_on_disk


def forecast_of(resolved: ResolvedVariant, correction_mib: float | None = None) -> Forecast:
    model = resolved.variant.model
    files = resolved.files
    architecture = model.architecture or Architecture(1, 1, 1, 1)
    load = ModelLoad(_mib(files["weights"]), _mib(files["projector"]) if "projector" in files else 0, architecture)
    limit = model.max_context or MAX_CONTEXT
    return Forecast(resolved.engine.memory, load, resolved.settings, limit, bool(model.architecture), correction_mib)


def weights_bytes(file: ModelFile) -> int:
    """The catalog's figure comes first: it holds before the download, and during it."""
    return (file.known and file.known.size_bytes) or size_on_disk(file.path)


def _mib(file: ModelFile) -> float:
    return max(0, weights_bytes(file) / MIB - (file.known.host_mib if file.known else 0))
