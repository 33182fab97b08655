"""Drafts the variant for a model: chooses among its quantisations, and sizes it for the cards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from club.base import yamlfile
from club.base.progress import amount
from club.commands.context import Context
from club.commands.sources import choose, variant_file
from club.commands.sources.candidates import Candidate
from club.engines.memory import GpuMemory
from club.errors import BadInput, shorten
from club.fit.facts import forecast_of
from club.fit.forecast import USEFUL_CONTEXT, Verdict
from club.fit.named_cards import named_cards
from club.fit.rig_facts import read_rig
from club.settings.values import LEAST_CONTEXT
from club.variants.file_checks import task_problem
from club.variants.metadata.description import Description
from club.variants.other_weights import model_slug
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant
from club.variants.tasks import usual_context

ASSUMED_CARD = "RTX 3090"
_FITS = {"fits": "fits", "tight": "tight", "no": "does not fit", "unknown": "unknown"}


@dataclass(frozen=True)
class Quantisation:
    name: str
    size_bytes: int
    fits: Verdict
    chosen: bool


@dataclass(frozen=True)
class Draft:
    slug: str
    content: dict[str, Any]
    quantisations: list[Quantisation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fits: Verdict = "unknown"
    left_out: Mapping[str, str] = field(default_factory=dict)  # of what another tool had set for it: why, by name


class Drafter:
    def __init__(self, context: Context, resolver: Resolver, card: str | None) -> None:
        """`card` stands in for this rig's cards."""
        self.context = context
        self.resolver = resolver
        self._card = card or resolver.environment.get("CLUB3090_CARD")

    @cached_property
    def memories(self) -> list[GpuMemory]:
        """Empty if no card can be read."""
        return named_cards(self._card) if self._card else read_rig(self.context.session()).gpus_for().memories

    def adopt(self, name: str, content: Mapping[str, Any], typed: str) -> str:
        """Makes a variant that is not saved reachable by this name, and returns the name."""
        document = yamlfile.parse(variant_file.as_text(content), Path(typed))
        self.resolver.catalog.adopt(name, replace(document, lines={}), typed)  # they are not those of the source
        return name

    def trial(self, content: Mapping[str, Any], origin: str) -> ResolvedVariant:
        """With the user's own settings applied."""
        return self.resolver.resolve(self.adopt("candidate", content, origin))

    def model(self, candidates: Sequence[Candidate], origin: str) -> Draft:
        sample = self._described(candidates[0], origin)  # quantisations of one model share an architecture
        sizings = [self._size(candidate, sample, origin) for candidate in candidates]
        chosen = candidates[choose.best(sizings)]
        found = self._described(chosen, origin)
        sizing = self._size(chosen, found, origin) if candidates[1:] else sizings[0]
        content = _content(chosen, found, origin)
        content["settings"] |= sizing.settings
        quantisations = [
            Quantisation(each.quant, each.weights.size_bytes or 0, its.verdict, each is chosen)
            for each, its in zip(candidates, sizings, strict=True)
            if each.quant and len(candidates) > 1
        ]
        tokens = min(USEFUL_CONTEXT, usual_context(str(found.task), found.max_context or USEFUL_CONTEXT))
        notes = [*_table(quantisations, tokens, assumed=not self.memories), *variant_file.caveats(found, chosen.engine)]
        if problem := task_problem(origin, found, self.trial(content, origin).settings):
            notes.append(f"{problem.message} {problem.hint}")
        if sizing.verdict == "no":
            notes.append(f"It does not fit {'these cards' if self.memories else f'an {ASSUMED_CARD}'}.")
        return Draft(model_slug(chosen.name), content, quantisations, notes, sizing.verdict)

    def _described(self, candidate: Candidate, origin: str) -> Description:
        """A task that the user names outranks the one that the model's files suggest."""
        found = candidate.describe()
        task = self.resolver.flag_value("task") or candidate.settings.get("task") or found.task
        if task is None:
            message = f"{origin} is a {shorten(found.kind)} model, which does not chat, embed, rerank or complete code."
            hint = "Name the language model. A projector beside it is found by itself."
            raise BadInput("not_a_chat_model", message, hint)
        return replace(found, task=task)

    def _size(self, candidate: Candidate, found: Description, origin: str) -> choose.Sizing:
        content = _content(candidate, found, origin)
        content["settings"]["context"] = candidate.settings.get("context", LEAST_CONTEXT)
        resolved = self.trial(content, origin)
        given = {*resolved.overridden, *candidate.settings}
        on = self.memories or named_cards(ASSUMED_CARD)
        sizing = choose.size(forecast_of(resolved), on, resolved.engine, given)
        is_for_known_cards = self.memories and not resolved.settings.on_cpu
        return sizing if is_for_known_cards or "context" in candidate.settings else choose.capped(sizing)


def _content(candidate: Candidate, found: Description, origin: str) -> dict[str, Any]:
    content = variant_file.model_variant(candidate, found, origin)
    content["settings"] |= candidate.settings
    return content


def _table(quantisations: Sequence[Quantisation], tokens: int, *, assumed: bool) -> list[str]:
    if not quantisations:
        return []
    cards = f"one {ASSUMED_CARD} (no card was found; --card names others)" if assumed else "these cards"
    rows = [
        f"{'*' if each.chosen else ' '} {each.name:<14} {amount(each.size_bytes):>8}  {_FITS[each.fits]}"
        for each in quantisations
    ]
    return ["\n".join([f"On {cards}, with {tokens:,} tokens; * is chosen:", *rows])]
