"""What a stack is meant to be. It travels in the container's labels, so it holds however the catalog changes."""

from collections.abc import Mapping

import msgspec

from club.blueprint import Blueprint
from club.fit.facts import forecast_of

LABEL_PREFIX = "club."
HOME_LABEL = LABEL_PREFIX + "home"
CARDS_LABEL = LABEL_PREFIX + "cards"  # only where Docker's own record says "all"


class Expectation(msgspec.Struct, frozen=True, omit_defaults=True):
    """None means unknown, as on a server that club did not start."""

    variant: str = ""
    engine: str = ""
    gates: str = "serves parse fire mtp"
    model: str | None = None
    weights: str | None = None  # on the host
    context: int | None = None
    reasoning: bool | None = None
    draft: int | None = None
    drafter: str | None = None
    budget: int | None = None
    budget_message: str | None = None
    batch: int | None = None
    vision: bool | None = None
    skip_gates: str = ""
    vram_mib: int = 0  # the least that must be free on each card
    restart: str = "unless-stopped"
    boot_timeout: int = 600
    gate_timeout: int = 180
    drain_timeout: int = 60
    release_timeout: int = 30

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Expectation":
        settings = blueprint.settings
        return cls(
            variant=blueprint.variant.name,
            engine=blueprint.engine.name,
            gates=" ".join(blueprint.variant.gates),
            model=settings.served_names[0],
            weights=str(blueprint.files["weights"].path),
            context=settings.context,
            reasoning=settings.reasoning,
            draft=settings.draft,
            drafter=settings.drafter if settings.draft else None,
            budget=settings.reasoning_budget,
            budget_message=settings.reasoning_budget_message,
            batch=settings.batch,
            vision=settings.vision,
            skip_gates=" ".join(settings.skip_gates or ()),
            vram_mib=0 if settings.on_cpu else forecast_of(blueprint).least_free_mib,
            restart=settings.restart,
            boot_timeout=settings.boot_timeout,
            gate_timeout=settings.gate_timeout,
            drain_timeout=settings.drain_timeout,
            release_timeout=settings.release_timeout,
        )

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "Expectation":
        """A label that was edited into nonsense counts as absent: the stack must stay manageable."""
        values = {}
        for field in msgspec.structs.fields(cls):
            try:
                values[field.name] = msgspec.convert(labels[LABEL_PREFIX + field.name], field.type, strict=False)
            except (KeyError, msgspec.ValidationError):
                continue
        return cls(**values)

    def labels(self) -> dict[str, str]:
        return {
            LABEL_PREFIX + key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in msgspec.to_builtins(self).items()
        }
