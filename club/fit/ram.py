"""Whether the part of a model that `offload` keeps off the cards fits in RAM."""

from club.engines.memory import MIB
from club.errors import Problem
from club.fit.forecast import Forecast
from club.rig.host import Ram

_FOR_THE_SYSTEM_MIB = 2048


def ram_shortage(kept_mib: int, ram: Ram | None, subject: str = "It keeps") -> Problem | None:
    """llama.cpp maps its weights, so it would boot. It would then read them from disk for every token."""
    if ram is None or not kept_mib or kept_mib + _FOR_THE_SYSTEM_MIB <= ram.total_bytes // MIB:
        return None
    message = f"{subject} about {kept_mib:,} MiB in RAM, and this machine has {ram.total_bytes // MIB:,} in all."
    return Problem("not_enough_ram", message, "Choose a smaller quantisation, or try anyway with --force.")


def ram_warning(forecast: Forecast, ram: Ram | None) -> Problem | None:
    if ram is None or forecast.ram_mib <= ram.available_bytes // MIB:
        return None
    message = f"It keeps about {forecast.ram_mib:,} MiB in RAM, and only {ram.available_bytes // MIB:,} are available."
    return Problem("tight_ram", message, "Close other programs, or it will be very slow.")


def describe_offload(forecast: Forecast) -> str:
    """Empty if nothing stays in RAM. For a forecast that has been sized."""
    offload = forecast.settings.offload
    if not (forecast.load.layers and offload and isinstance(offload, int)):
        return ""
    return f"offload={offload} keeps {forecast.load.layers.describe(offload)} in about {forecast.ram_mib:,} MiB of RAM."
