"""Reads the cards through NVML."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from club.errors import ClubError
from club.rig.cards import MIB, BrokenCard, Card, Cards, Holder

_NO_DRIVER = "Install the NVIDIA driver (under WSL2: on Windows). With no GPU, try `club switch demo/mtp`."

_FAILURES = {  # by NVML's error code
    12: ("no_driver", "No NVIDIA driver is installed: libnvidia-ml.so.1 was not found.", _NO_DRIVER),
    9: ("driver_not_loaded", "The NVIDIA driver is installed but not loaded.", "Reboot, or `sudo modprobe nvidia`."),
    18: (
        "driver_mismatch",
        "The NVIDIA library and the loaded driver differ in version.",
        "Reboot to finish the upgrade.",
    ),
    4: ("no_gpu_permission", "This user may not open /dev/nvidia*.", "Join the group that owns those files."),
    15: ("card_lost", "A card has fallen off the bus.", "Reboot, and check its power cables and riser."),
}


def read_cards() -> Cards:
    import pynvml

    working = []
    broken = []
    with _session(pynvml):
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                working.append(_read_card(pynvml, index))
            except pynvml.NVMLError as error:
                broken.append(BrokenCard(index, _explain(error, f"Card {index}")))
        return Cards(tuple(working), tuple(broken), pynvml.nvmlSystemGetDriverVersion(), _cuda(pynvml))


@contextmanager
def _session(nvml: Any) -> Iterator[None]:
    try:
        nvml.nvmlInit()
        try:
            yield
        finally:
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise _explain(error, "A card") from None


def _explain(error: Any, subject: str) -> ClubError:
    other = ("gpu_unreadable", f"A card cannot be read through NVML: {error}.", "See whether `nvidia-smi` works.")
    code, message, hint = _FAILURES.get(error.value, other)
    return ClubError(code, message.replace("A card", subject), hint)


def _cuda(nvml: Any) -> tuple[int, int] | None:
    with suppress(nvml.NVMLError):
        version = nvml.nvmlSystemGetCudaDriverVersion_v2()
        return (version // 1000, version % 1000 // 10) if version else None
    return None


def _read_card(nvml: Any, index: int) -> Card:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    memory = nvml.nvmlDeviceGetMemoryInfo(handle)  # `free` means the same in every version of this call
    holders: dict[int, Holder] | None
    try:
        found = nvml.nvmlDeviceGetComputeRunningProcesses(handle) + nvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
        holders = {p.pid: Holder(p.pid, None if p.usedGpuMemory is None else p.usedGpuMemory // MIB) for p in found}
    except (nvml.NVMLError, nvml.NVMLLibraryMismatchError):
        holders = None
    power_w = temperature_c = None
    with suppress(nvml.NVMLError):
        power_w = nvml.nvmlDeviceGetPowerUsage(handle) / 1000
    with suppress(nvml.NVMLError):
        temperature_c = nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU)
    return Card(
        index=index,
        uuid=nvml.nvmlDeviceGetUUID(handle),
        name=nvml.nvmlDeviceGetName(handle),
        total_mib=memory.total // MIB,
        free_mib=memory.free // MIB,
        holders=None if holders is None else tuple(holders.values()),
        power_w=power_w,
        temperature_c=temperature_c,
    )
