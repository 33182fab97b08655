"""Which variants a button could start now. It asks the switch's own plan and checks, so that the two agree."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from club.backend.options import SwitchOptions
from club.commands.context import Context
from club.commands.launch import resolve_as_last_run
from club.commands.listing import RecipeSummary, list_variants
from club.errors import ClubError
from club.fit.placement import VramRequest
from club.fit.rig_facts import read_image, read_rig
from club.local.backend import on_cpu_without_driver
from club.local.checks import run_passive_checks
from club.local.plan import plan_switch
from club.local.preflight import blocking_problems
from club.pull.demo.build import makeable
from club.pull.variant import Puller
from club.stacks.last_run import last_run_of


@dataclass(frozen=True)
class Readiness:
    readiness: Literal["ready", "needs_download", "blocked"]
    obstacle: str | None = None  # why it is blocked
    replaces: list[str] = field(default_factory=list)  # the variants that would make way
    planned_context: int | None = None  # with the settings of its last run, and beside the stacks that stay


def variants_with_readiness(context: Context) -> dict[str, Any]:
    """The keys of `club list --json`, with those of Readiness in each variant and recipe. Blocks."""
    listed = list_variants(context, None, ())
    checker = _Checker(context)
    return asdict(listed) | {
        "variants": [asdict(each) | asdict(checker.check(each.name)) for each in listed.variants],
        "recipes": [asdict(each) | asdict(checker.check_recipe(each)) for each in listed.recipes],
    }


class _Checker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._session = context.session()
        self._resolver = context.resolver(quiet=True)
        self._rig = read_rig(self._session, pinned_variants=self._resolver.pinned_variants())

    def check(self, name: str) -> Readiness:
        try:
            return self._check(name)
        except ClubError as error:
            return self._blocked(str(error))

    def check_recipe(self, recipe: RecipeSummary) -> Readiness:
        """By its cards and its weights alone: there are dozens, and it takes a run of Compose to plan each one."""
        if recipe.cards > (cards := len(self._rig.gpus.working)):
            return self._blocked(f"It needs more cards than this rig's {cards}.")
        return Readiness("ready" if recipe.downloaded else "needs_download")

    def _check(self, name: str) -> Readiness:
        session = self._session
        rig = self._rig
        if last_run_of(session, rig.snapshot, name):
            resolver, resolved, _ = resolve_as_last_run(self._context, name, (), SwitchOptions(), ())
        else:
            resolver, resolved = self._resolver, self._resolver.resolve(name)
        if resolved.settings.cpu_image and not rig.gpus.cards:  # it changes its resolver, so it gets one of its own
            resolver, resolved, _ = resolve_as_last_run(self._context, name, (), SwitchOptions(), ())
            resolved = on_cpu_without_driver(session, resolver, resolved)
        options = SwitchOptions(keep=resolved.settings.task != "chat")
        request = VramRequest.of(resolved, rig.history, None, options.keep)
        plan = plan_switch(rig, resolved, request, read_image(session, rig, resolved.settings.image), options, ())
        problems = blocking_problems(plan, run_passive_checks(session, plan), force=False)
        problems = [problem for problem in problems if problem.code not in makeable(resolved)]
        downloadable = Puller(session, resolved, resolver.environment).solves()
        if lasting := [problem for problem in problems if problem.code not in downloadable]:
            return self._blocked(lasting[0].message)
        if problems:
            return Readiness("needs_download")
        context = plan.new.resolved.settings.context if plan.new else None
        return Readiness("ready", replaces=[stack.variant for stack in plan.outgoing], planned_context=context or None)

    def _blocked(self, why: str) -> Readiness:
        return Readiness("blocked", self._context.secrets.hide(why))
