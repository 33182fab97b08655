"""Which nodes may run a variant, and how many of its pods they have cards for. Pure."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from club.cluster.names import CARD_RESOURCE
from club.engines.base import Json

_NAME_LABEL = "kubernetes.io/hostname"
_VRAM_LABEL = "nvidia.com/gpu.memory"  # in MiB, where GPU feature discovery is installed


class NodeNeeds(msgspec.Struct, frozen=True):
    cards: int = 0
    vram_mib: int = 0  # on each card
    labels: dict[str, list[str]] = {}  # a node must have every key, with one of its values

    @classmethod
    def of(cls, cards: int, vram_mib: int, nodes: Sequence[str]) -> "NodeNeeds":
        labels: dict[str, list[str]] = {}
        for node in nodes:
            key, _, value = node.rpartition("=")
            labels.setdefault(key or _NAME_LABEL, []).append(value)
        return cls(cards, vram_mib, labels)

    def scheduling(self) -> Json:
        """The same needs, as fields of a pod."""
        wanted: list[Json] = [{"key": key, "operator": "In", "values": values} for key, values in self.labels.items()]
        alternatives = [wanted] if wanted else []
        if self.vram_mib:
            alternatives = [
                [*wanted, {"key": _VRAM_LABEL, "operator": "DoesNotExist"}],
                [*wanted, {"key": _VRAM_LABEL, "operator": "Gt", "values": [str(self.vram_mib - 1)]}],
            ]
        fields: Json = {}
        if alternatives:
            terms = {"nodeSelectorTerms": [{"matchExpressions": each} for each in alternatives]}
            fields["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        if self.cards:
            fields["tolerations"] = [{"key": CARD_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}]
        return fields

    def objection(self, node: Json) -> str | None:
        """Why this node is of no use, whatever runs on it. The words follow a node's name."""
        labels = node["metadata"].get("labels", {})
        taints = [each["key"] for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"]
        vram = labels.get(_VRAM_LABEL, "")
        if any(labels.get(key) not in values for key, values in self.labels.items()):
            return "not in the setting nodes"
        if not is_ready(node):
            return "not ready"
        if node["spec"].get("unschedulable"):
            return "cordoned"
        if barred := [key for key in taints if not (self.cards and key == CARD_RESOURCE)]:
            return f"tainted with {barred[0]}"
        if _cards_in(node["status"].get("allocatable", {})) < self.cards:
            return f"fewer than {self.cards} cards" if self.cards > 1 else "no card"
        if vram.isdecimal() and int(vram) < self.vram_mib:
            return f"less than {self.vram_mib:,} MiB of VRAM"
        return None

    def room(self, nodes: Sequence[Json], other_pods: Sequence[Json]) -> int:
        """How many pods that need cards fit beside `other_pods`."""
        taken: Counter[str] = Counter()
        for spec in (pod["spec"] for pod in other_pods):
            limits = (container.get("resources", {}).get("limits", {}) for container in spec["containers"])
            taken[spec.get("nodeName", "")] += sum(map(_cards_in, limits))
        usable = (node for node in nodes if self.objection(node) is None)
        free = (_cards_in(node["status"]["allocatable"]) - taken[node["metadata"]["name"]] for node in usable)
        return sum(max(0, cards) // self.cards for cards in free)


def is_ready(item: Json) -> bool:
    """Of a node or a pod."""
    return condition(item, "Ready").get("status") == "True"


def condition(item: Json, kind: str) -> Json:
    return next((each for each in item.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def _cards_in(resources: Json) -> int:
    return int(resources.get(CARD_RESOURCE, "0").replace("k", "000"))
