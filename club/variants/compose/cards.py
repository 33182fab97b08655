"""The cards that a service of a compose file asks for, in each of the ways that Docker and CUDA have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from club.rig.containers import CDI_PREFIX
from club.variants.compose.flatten import Document

CUDA_MASK = "CUDA_VISIBLE_DEVICES"
HOOK_MASK = "NVIDIA_VISIBLE_DEVICES"  # tells NVIDIA's container runtime which cards to hand over
_CAPABILITIES = frozenset({"gpu", "nvidia", "compute", "utility"})


@dataclass(frozen=True)
class ServiceCards:
    definition: Document
    variables: Mapping[str, str]

    @property
    def requests(self) -> list[Document]:
        """Empty if the engine gets no card."""
        if self.variables.get(CUDA_MASK, "").strip() == "-1":
            return []
        reserved = ((self.definition.get("deploy") or {}).get("resources") or {}).get("reservations") or {}
        requests = [each for each in reserved.get("devices") or () if _CAPABILITIES & set(each.get("capabilities", ()))]
        requests += self.definition.get("gpus") or ()
        if by_cdi := [name for device in self.definition.get("devices") or () if (name := cdi_name(device))]:
            requests.append({"driver": "cdi", "device_ids": by_cdi})
        by_runtime = self.definition.get("runtime") == "nvidia" and self.variables.get(HOOK_MASK) not in (
            "void",
            "none",
        )
        return requests or ([{}] if by_runtime else [])

    @property
    def is_privileged(self) -> bool:
        """If so, it sees every card, whichever it was given."""
        return bool(self.definition.get("privileged"))

    @property
    def device_files(self) -> list[int]:
        """The numbers of the /dev/nvidiaN that it lists. It sees these cards besides those that it was given."""
        found = (re.fullmatch("/dev/nvidia([0-9]+)", _source(each)) for each in self.definition.get("devices") or ())
        return [int(match[1]) for match in found if match]

    @property
    def mask(self) -> list[str]:
        return _names(self.variables.get(CUDA_MASK, ""))

    @property
    def named(self) -> list[str]:
        """As the host names them, in the order of the mask. Empty for any card."""
        ids = ",".join(str(name) for request in self.requests for name in request.get("device_ids") or ())
        given = _names(ids.replace(CDI_PREFIX, "")) or _names(self.variables.get(HOOK_MASK, ""))
        if self.is_privileged or not given or not all(name.isdigit() for name in self.mask):
            return self.mask or given
        visible = given
        if all(name.isdigit() for name in given):
            visible = [str(index) for index in sorted({*map(int, given), *self.device_files})]
        if any(int(position) >= len(visible) for position in self.mask):  # it can only mean the host's numbers
            return self.mask if set(self.mask) <= set(given) else given
        return [visible[int(position)] for position in self.mask] or given

    def count(self, in_the_rig: int) -> int:
        counts = [str(request.get("count")) for request in self.requests]
        return len(self.named) or sum(int(count) for count in counts if count.isdigit()) or max(1, in_the_rig)


def cdi_name(device: Any) -> str | None:
    name = _source(device)
    return name if name.startswith(CDI_PREFIX) else None


def _source(device: Any) -> str:
    return str(device.get("source") if isinstance(device, dict) else device).partition(":")[0]


def _names(listed: str) -> list[str]:
    names = [name for name in re.split(r"[\s,]+", listed) if name]
    return [] if {"all", "void", "none"} & set(names) else list(dict.fromkeys(names))
