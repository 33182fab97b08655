"""A forecast in words."""

from club.engines.memory import GpuMemory
from club.fit.forecast import Forecast
from club.settings.command import SwitchCommand


def reason(forecast: Forecast, memory: GpuMemory) -> str:
    """Why the verdict is what it is."""
    headroom = forecast.headroom(memory)
    when_full = forecast.headroom_when_full(memory)
    if forecast.verdict(memory) == "unknown":
        return " ".join(caveats(forecast))
    if not forecast.can_load(memory):
        return f"It will not boot: {load_peak(forecast)}, and {memory.free_mib:,} are free."
    if not forecast.has_room(memory):
        return f"It needs about {forecast.claim_mib(memory):,} MiB, and the other stacks leave {memory.free_mib:,}."
    if headroom < 0:
        outlook = "It will not boot" if forecast.verdict(memory) == "no" else "It may not boot"
        return f"{outlook}: it is about {-headroom:,.0f} MiB short.{ceiling(forecast, memory)}"
    if forecast.barely_loads(memory):
        return f"It may not boot: {load_peak(forecast)}, and only {memory.free_mib:,} are free."
    if when_full < 0:
        return f"It should boot, but may run out of memory past {forecast.largest_filled(memory):,} tokens."
    if forecast.verdict(memory) == "tight":
        return f"It should boot and fill its context, but with only about {when_full:,.0f} MiB to spare."
    return "It has room to boot, and to fill its context."


def load_peak(forecast: Forecast) -> str:
    each = " on each card" if forecast.settings.cards > 1 else ""
    return f"loading the MTP drafter briefly takes about {forecast.load_peak_mib:,} MiB{each}, whatever the context"


def fitting_command(forecast: Forecast, memory: GpuMemory, typed: SwitchCommand) -> str | None:
    settings = forecast.fitting_settings(memory)
    return str(typed.with_settings(settings)) if settings else None


def without_drafter(command: str) -> str:
    """The way out, for a drafter that cannot load."""
    return f"Run `{command}`. Without the drafter it writes more slowly; bounded thinking still works."


def ceiling(forecast: Forecast, memory: GpuMemory) -> str:
    """Empty unless the setting, and not the free memory, is the limit."""
    share = forecast.settings.gpu_memory_utilization
    room = forecast.rule.room(forecast.settings, memory)
    if not share or room == max(0, memory.free_mib - forecast.rule.reserve_mib):
        return ""
    return f" gpu_memory_utilization={share:g} " + (
        f"allows {room:,.0f} MiB." if room else "asks for more than is free."
    )


def caveats(forecast: Forecast) -> list[str]:
    found = [f"The estimate does not count {name}, from extra_args." for name in forecast.unknown_arguments]
    found += [f"The estimate does not count the setting {key}." for key in forecast.unknown_settings]
    if not forecast.load.weights_mib and not forecast.knows_cache:
        found.append("club cannot tell how much of the model goes on the card: it is missing, or may stay in RAM.")
    elif not forecast.knows_cache:
        found.append("Only the weights are counted: club cannot compute this cache.")
    if fill := forecast.fill:
        deeper = ", and it failed on a longer prompt" if fill.failed_deeper else ""
        found.append(f"`club speed` filled {fill.tokens:,} tokens here{deeper}.")
    return found
