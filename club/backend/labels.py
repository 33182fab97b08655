"""The labels of a new container: which home it belongs to, and what its gates expect."""

import shlex
from collections.abc import Sequence

import msgspec

from club.base.paths import Home
from club.fit.facts import forecast_of
from club.rig.containers import ALL_CARDS, CDI_PREFIX
from club.stacks.spec import CARDS_LABEL, HOME_LABEL, LABEL_FORMAT, LABEL_PREFIX, StackSpec
from club.variants.card_variables import device_ids
from club.variants.resolved import ResolvedVariant


def labels_for(resolved: ResolvedVariant, home: Home, cards: Sequence[str]) -> dict[str, str]:
    labels = {LABEL_PREFIX + "format": str(LABEL_FORMAT), HOME_LABEL: home.label, **spec_of(resolved).labels()}
    if device_ids(resolved, cards) == [CDI_PREFIX + ALL_CARDS]:
        labels[CARDS_LABEL] = " ".join(cards)
    return labels


def spec_of(resolved: ResolvedVariant) -> StackSpec:
    settings = resolved.settings
    spec = StackSpec(
        variant=resolved.variant.name,
        engine=resolved.engine.name,
        gates=" ".join(resolved.gates),
        model=next(iter(settings.served_names), None),
        weights=str(resolved.weights.path) if resolved.weights else None,
        task=settings.task,
        think_tags=shlex.join(settings.think_tags or ()),
        skip_gates=" ".join(settings.skip_gates or ()),
        card_weights_mib=_card_weights_mib(resolved),
        restart=settings.restart,
        pin=settings.pin,
        idle=settings.idle,
        read_ahead=settings.read_ahead,
        boot_timeout=settings.boot_timeout,
        gate_timeout=settings.gate_timeout,
        drain_timeout=settings.drain_timeout,
        release_timeout=settings.release_timeout,
    )
    if not settings.on_cpu:
        forecast = forecast_of(resolved)
        spec = msgspec.structs.replace(
            spec,
            vram_mib=forecast.least_free_mib,
            need_mib=forecast.need_mib,
            cache_mib=forecast.need_mib - forecast.but(context=0).need_mib,
            load_peak_mib=forecast.load_peak_mib,
            ram_mib=forecast.ram_mib,
            is_encoder=forecast.load.architecture.is_encoder,
            vram_share=forecast.share,
        )
    if service := resolved.service:  # how the engine runs is the file's affair, and unknown here
        return msgspec.structs.replace(spec, budget=service.number("--reasoning-budget") or None, port=settings.port)
    return msgspec.structs.replace(
        spec,
        context=settings.context,
        reasoning=settings.reasoning,
        draft=settings.draft,
        drafter=settings.drafter if settings.draft else None,
        budget=settings.reasoning_budget,
        budget_message=settings.reasoning_budget_message,
        batch=settings.batch,
        vision=settings.vision,
        sleep=settings.sleep,
        sleep_timeout=settings.sleep_timeout,
        keep_cache=settings.keep_cache,
    )


def _card_weights_mib(resolved: ResolvedVariant) -> int | None:
    """For the gpu gate. Part of the weights may stay in RAM, and vLLM loads 32-bit weights at half their size."""
    forecast = forecast_of(resolved)
    if resolved.settings.offload or forecast.load.architecture.is_float32:
        return round(forecast.use.weights * resolved.settings.cards)
    return None
