"""`club tune`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path

from club.base.progress import Progress, duration
from club.commands.context import Context, SettingsArgument, as_flags
from club.commands.history import PendingEvent, recorded
from club.commands.resolving import resolve_for_this_machine
from club.commands.speed.command import check_limit
from club.commands.speed.runs import latest_speeds
from club.commands.speed.tune import Candidate, Changes, Tuner, best
from club.errors import BadInput, Refused, shorten
from club.fit.history import History
from club.rig.host import free_port
from club.variants.overrides import from_flags
from club.variants.resolved import ResolvedVariant
from club.variants.saved import save_settings, storable
from club.variants.tasks import does_not_chat

MOST_CANDIDATES = 64
_DRAFT_DEPTHS = range(6)
_GUESSED_BOOT_S = 120
_GUESSED_TPS = 50  # about what owners report for a 27B model on an RTX 3090
_NOT_FOR_TUNING = ("api_key", "port", "bind", "skip_gates")

Tries = Mapping[str, Sequence[object]] | Sequence[str]  # {"draft": [2, 3]}, or as after --try: ["draft=2,3"]


@dataclass(frozen=True)
class TuneOptions:
    rounds: int
    tokens: int
    save: bool
    dry_run: bool
    yes: bool
    queue: bool

    def __post_init__(self) -> None:
        check_limit("rounds", self.rounds)
        check_limit("tokens", self.tokens)


@dataclass(frozen=True)
class Tuned:
    variant: str
    candidates: list[Candidate]  # the baseline first
    best: dict[str, str] | None  # None if nothing beats the baseline by more than the noise
    saved_in: Path | None = None


def tune(context: Context, variant: str, tries: Tries, settings: SettingsArgument, options: TuneOptions) -> Tuned:
    resolver = context.resolver(settings, quiet=True)
    if not resolver.is_known(variant):
        raise BadInput("unknown_variant", f"There is no variant {shorten(variant)}.", "See `club list` and `club add`.")
    resolved = resolve_for_this_machine(context, resolver, variant)
    name = resolved.variant.name
    if resolved.settings.task != "chat":
        raise does_not_chat(name, resolved.settings.task)
    flags = as_flags(settings)
    kept = storable(from_flags(flags)) if options.save else {}
    tried = _combinations(tries, resolved)
    context.progress.warn(_forecast(context, resolved, len(tried), options))
    if options.dry_run:
        return Tuned(name, [Candidate(dict(changes), "planned") for changes in ({}, *tried)], None)
    if not (options.yes or context.progress.confirm("Go on?", default=True, if_unattended=True)):
        raise Refused("not_confirmed", "Nothing was tried.", "")
    quiet = Context(context.home, context.env_file, Progress())
    quiet.use(context.runtime, context.host)

    def resolve(changes: Changes) -> ResolvedVariant:
        """On a port of its own, so that no client gets an untested candidate or disturbs it."""
        own = [*flags, *as_flags(changes), "bind=127.0.0.1", f"port={free_port()}"]
        return resolve_for_this_machine(quiet, quiet.resolver(own), variant)

    facts = (name, sorted(vars(resolved.settings).items()), tried, options.rounds, options.tokens)
    tuner = Tuner(context.session(resolver.environment, settings), resolve, options.rounds, options.tokens)
    with recorded(context, "tune", PendingEvent(name)) as entry:
        candidates = tuner.run(name, tried, sha256(repr(facts).encode()).hexdigest(), options.queue)
        winner = best(candidates)
        entry.settings = winner.settings if winner else {}
    result = Tuned(name, candidates, winner.settings if winner else None)
    if winner and options.save:
        values = kept | storable(from_flags(as_flags(winner.settings)))
        return replace(result, saved_in=save_settings(context.home, name, values))
    return result


def _combinations(tries: Tries, resolved: ResolvedVariant) -> list[Changes]:
    choices: dict[str, list[str]] = {}
    for key, values in tries.items() if isinstance(tries, Mapping) else map(_parsed, as_flags(tries)):
        for override in from_flags(tuple(flag for value in values for flag in as_flags({key: value}))):
            override.value()
            if override.key in _NOT_FOR_TUNING or override.key not in resolved.sources:
                hint = f"`club show {resolved.variant.name}` lists its settings."
                raise BadInput("bad_setting", f"--try: {override.key} cannot be tuned for this variant.", hint)
            choices.setdefault(override.key, []).append(str(override.raw))
    if not choices and not resolved.settings.draft:
        message = f"{resolved.variant.name} does not draft, so there is no depth to try."
        raise BadInput("usage", message, "Name what to try, as in --try batch=1024,4096.")
    choices = choices or {"draft": [str(depth) for depth in _DRAFT_DEPTHS if depth != resolved.settings.draft]}
    if (count := prod(map(len, choices.values()))) > MOST_CANDIDATES:
        raise BadInput(
            "usage", f"That is {count:,} combinations; the limit is {MOST_CANDIDATES}.", "Try fewer at once."
        )
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def _parsed(typed: str) -> tuple[str, Sequence[object]]:
    key, equals, values = typed.partition("=")
    if not equals:
        raise BadInput("usage", f"--try {shorten(key)} has no values.", "Write --try KEY=A,B.")
    return key, values.split(",")


def _forecast(context: Context, resolved: ResolvedVariant, candidates: int, options: TuneOptions) -> str:
    name = resolved.variant.name
    boots = candidates + 3  # the baseline twice, and the winner again
    boot_s = History.load(context.home).usual_boot_s(name) or _GUESSED_BOOT_S
    requests = (options.rounds + 1) * (4 if "fire" in resolved.gates else 2)
    measure_s = requests * options.tokens / latest_speeds(context.home).get(name, _GUESSED_TPS)
    total = duration((boots + 1) * boot_s + boots * measure_s)
    return f"This takes {boots} boots and about {total}. The rig serves no client until then."
