"""One method for each command. Each imports its code when it is called, so that short commands start quickly."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from club.api.command import command
from club.api.context import Context, SettingsArgument, as_flags
from club.base.paths import Home
from club.base.progress import Progress
from club.events import Event

if TYPE_CHECKING:
    from club import results
    from club.switching.gateway_terms import GatewayTerms

StrPath = str | os.PathLike[str]
MAIN_VARIANT = "vllm/bounded-thinking"


class Club:
    """Every method raises the errors of `club.errors`, prints nothing, and works in any thread.

    `home` has the effect of CLUB_HOME, and `env_file` that of --env-file. `on_event` gets the events of
    `club.events`. `confirm` gets a question and the suggested answer; without it, club behaves as it does in a script.
    """

    def __init__(
        self,
        home: StrPath | None = None,
        *,
        env_file: StrPath | None = None,
        on_event: Callable[[Event], object] | None = None,
        confirm: Callable[[str, bool], bool] | None = None,
    ) -> None:
        located = Home.locate(os.environ if home is None else {**os.environ, "CLUB_HOME": os.fspath(home)})
        self._context = Context(located, None if env_file is None else Path(env_file), Progress(on_event, confirm))

    # Variants

    @command()
    def list(self, *, card: str | None = None, settings: SettingsArgument = ()) -> results.VariantList:
        from club.api.listing import list_variants

        return list_variants(self._context, card, settings)

    @command()
    def add(
        self,
        source: StrPath,
        *,
        name: str | None = None,
        card: str | None = None,
        force: bool = False,
        settings: SettingsArgument = (),
    ) -> results.Added:
        from club.api.sources import add

        return add(self._context, os.fspath(source), name, card, force, settings)

    @command()
    def show(self, variant: str, *, settings: SettingsArgument = ()) -> results.VariantSettings:
        from club.api.show import show

        return show(self._context, variant, settings)

    @command(verbatim=True)
    def render(
        self,
        variant: str,
        *,
        target: Literal["compose", "kubernetes"] = "compose",
        output: StrPath | None = None,
        settings: SettingsArgument = (),
    ) -> results.Rendered:
        """`output` is a folder to write compose.yaml or kubernetes.yaml to."""
        from club.api.show import render

        return render(self._context, variant, target, None if output is None else Path(output), settings)

    @command()
    def fit(self, variant: str, *, card: str | None = None, settings: SettingsArgument = ()) -> results.FitReport:
        from club.api.setup import fit

        return fit(self._context, variant, card, settings)

    @command()
    def doctor(
        self, variant: str = MAIN_VARIANT, *, report: bool = False, settings: SettingsArgument = ()
    ) -> results.Checkup:
        """With `report`, the result includes Markdown for a bug report."""
        from club.api.setup import doctor

        return doctor(self._context, variant, report, settings)

    @command()
    def pull(
        self,
        variant: str,
        *,
        only: Literal["weights", "image"] | None = None,
        verify: bool = False,
        latest: bool = False,
        settings: SettingsArgument = (),
    ) -> results.PullResult:
        from club.api.setup import pull

        return pull(self._context, variant, only, verify, latest, settings)

    # Stacks

    @command()
    def switch(
        self,
        variant: str,
        *,
        settings: SettingsArgument = (),
        dry_run: bool = False,
        force: bool = False,
        keep: bool = False,
        now: bool = False,
        pull: bool = False,
        queue: bool = False,
        rollback: bool = True,
        wait: bool = True,
        save: bool = False,
        kube: str | None = None,
        replicas: int | None = None,
        gateway_terms: GatewayTerms | None = None,
    ) -> results.SwitchResult:
        """`kube` is a Kubernetes context, or CONTEXT/NAMESPACE, here and below. `gateway_terms` is not public."""
        from club.api.switch import switch
        from club.switching.options import SwitchOptions

        options = SwitchOptions(dry_run, force, keep, now, queue, wait, rollback, gateway_terms=gateway_terms)
        settings = (*as_flags(settings), *(() if replicas is None else (f"replicas={replicas}",)))
        if kube is not None:
            from club.api import cluster

            return cluster.switch(self._context, kube, variant, settings, options, pull, save)
        return switch(self._context, variant, settings, options, pull, save)

    @command()
    def rollback(
        self,
        stack: str | int | None = None,
        *,
        force: bool = False,
        now: bool = False,
        queue: bool = False,
        kube: str | None = None,
    ) -> results.SwitchResult:
        """`stack` is a variant name or a port, here and below."""
        from club.api.switch import rollback
        from club.switching.options import SwitchOptions

        options = SwitchOptions(force=force, now=now, queue=queue)
        if kube is not None:
            from club.api import cluster

            return cluster.rollback(self._context, kube, _name(stack), options)
        return rollback(self._context, _name(stack), options)

    @command()
    def stop(
        self, stack: str | int | None = None, *, now: bool = False, queue: bool = False, idle: bool = False
    ) -> results.StopResult:
        from club.api.switch import stop
        from club.switching.options import SwitchOptions

        return stop(self._context, _name(stack), SwitchOptions(now=now, queue=queue), idle)

    @command()
    def start(
        self, stack: str | int | None = None, *, force: bool = False, queue: bool = False, idle: bool = False
    ) -> results.SwitchResult:
        from club.api.switch import start
        from club.switching.options import SwitchOptions

        return start(self._context, _name(stack), SwitchOptions(force=force, queue=queue), idle)

    @command()
    def history(self, *, limit: int = 20, days: int = 7) -> results.History:
        from club.api.history import history

        return history(self._context, limit, days)

    @command()
    def disk(self) -> results.DiskUse:
        from club.api.storage import disk

        return disk(self._context)

    @command()
    def rm(self, *targets: StrPath, yes: bool = False, dry_run: bool = False) -> results.Removal:
        """Without `yes`, it deletes only if `confirm` agrees."""
        from club.api.storage import rm

        return rm(self._context, [os.fspath(target) for target in targets], yes, dry_run)

    @command()
    def status(self, stack: str | int | None = None, *, kube: str | None = None) -> results.RigStatus:
        from club.stacks.status import read_status

        if kube is not None:
            from club.api import cluster

            return cluster.status(self._context, kube, _name(stack))
        return read_status(self._context.session(), _name(stack))

    @command()
    def logs(
        self, stack: str | int | None = None, *, tail: int | None = None, follow: bool = False, kube: str | None = None
    ) -> results.Log:
        from club.api.stacks import logs

        if kube is not None:
            from club.api import cluster

            return cluster.logs(self._context, kube, _name(stack), tail, follow)
        return logs(self._context, _name(stack), tail, follow)

    @command()
    def down(
        self, stack: str | int | None = None, *, now: bool = False, queue: bool = False, kube: str | None = None
    ) -> results.DownResult:
        from club.api.stacks import down

        if kube is not None:
            from club.api import cluster

            return cluster.down(self._context, kube, _name(stack), now, queue)
        return down(self._context, _name(stack), now, queue)

    @command()
    def demo(self) -> results.DemoResult:
        from club.demo.tour import Tour
        from club.settings.environment import Environment

        return Tour(self._context.session(Environment(os.environ))).run()

    # Talking to a server: a stack of club's, or any vLLM or llama.cpp at `url`

    @command()
    def verify(
        self,
        stack: str | int | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        gates: Sequence[str] | None = None,
        grammar: StrPath | None = None,
        as_published: bool = False,
        line_limit: int | None = None,
        timeout: int | None = None,
        kube: str | None = None,
    ) -> results.Verification:
        from club.api.grammar_choice import GrammarChoice
        from club.api.target import Server
        from club.api.verify import verify

        choice = GrammarChoice.of(grammar, as_published, line_limit)
        server = Server(_name(stack), url, api_key)
        if kube is not None:
            from club.api import cluster

            return cluster.verify(self._context, kube, server, gates, choice, timeout)
        return verify(self._context, server, gates, choice, timeout)

    @command(verbatim=True)
    def ask(
        self,
        text: str,
        *,
        grammar: StrPath | None = None,
        as_published: bool = False,
        line_limit: int | None = None,
        budget: int | None = None,
        think: bool = True,
        schema: StrPath | dict[str, Any] | None = None,
        system: str | None = None,
        compare: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        stack: str | int | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> results.AskResult:
        """The reply streams as `Generated` events, except with `compare`."""
        from club.api.ask import Question, ask, thinking_mode
        from club.api.grammar_choice import GrammarChoice
        from club.api.target import Server

        choice = GrammarChoice.of(grammar, as_published, line_limit)
        mode = thinking_mode(self._context, choice, budget, think, schema, compare)
        question = Question(text, system, max_tokens, temperature)
        return ask(self._context, Server(_name(stack), url, api_key), question, mode, compare)

    @command(verbatim=True)
    def connect(
        self,
        client: str,
        *,
        preset: str | None = None,
        stack: str | int | None = None,
        url: str | None = None,
        write: bool = False,
    ) -> results.Connection:
        """With `write`, it changes the client's config file and keeps a copy."""
        from club.api.connect import connect

        return connect(self._context, client, preset, _name(stack), url, write)

    # Grammars: `grammar` is a name or a path

    @command()
    def grammar_list(self) -> Sequence[results.GrammarSummary]:
        from club.api.grammars import list_grammars

        return list_grammars(self._context)

    @command(verbatim=True)
    def grammar_show(
        self, grammar: StrPath, *, engine: str | None = None, as_published: bool = False, line_limit: int | None = None
    ) -> results.GrammarDetails:
        from club.api.grammar_choice import GrammarChoice
        from club.api.grammars import show

        return show(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine)

    @command()
    def grammar_check(
        self, grammar: StrPath, *, engine: str | None = None, as_published: bool = False, line_limit: int | None = None
    ) -> results.GrammarCheck:
        from club.api.grammar_choice import GrammarChoice
        from club.api.grammars import check

        return check(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine)

    @command(verbatim=True)
    def grammar_convert(
        self,
        grammar: StrPath,
        *,
        engine: str,
        output: StrPath | None = None,
        as_published: bool = False,
        line_limit: int | None = None,
    ) -> results.ConvertedGrammar:
        from club.api.grammar_choice import GrammarChoice
        from club.api.grammars import convert

        path = None if output is None else Path(output)
        return convert(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine, path)

    # Speed

    @command()
    def speed(
        self,
        stack: str | int | None = None,
        *,
        depths: Sequence[int] | bool = False,
        streams: int = 1,
        soak: int = 0,
        rounds: int = 3,
        tokens: int = 384,
        url: str | None = None,
        api_key: str | None = None,
    ) -> results.SpeedReport:
        """`depths=True` rises to 90% of the context."""
        from club.api.speed import SpeedOptions, speed
        from club.api.target import Server

        return speed(
            self._context, Server(_name(stack), url, api_key), SpeedOptions(depths, streams, soak, rounds, tokens)
        )

    @command()
    def saved_speeds(self, *runs: str) -> results.SpeedReport:
        """Each is an id, or a variant for its latest run. Without any, all of them."""
        from club.api.speed import saved_report

        return saved_report(self._context, runs)

    @command()
    def tune(
        self,
        variant: str,
        *,
        tries: Mapping[str, Sequence[object]] | Sequence[str] = (),
        settings: SettingsArgument = (),
        rounds: int = 3,
        tokens: int = 256,
        save: bool = False,
        dry_run: bool = False,
        yes: bool = False,
        queue: bool = False,
    ) -> results.Tuned:
        """`tries` is {"draft": [2, 3]}, or as after --try: ["draft=2,3"]."""
        from club.api.tune import TuneOptions, tune

        return tune(self._context, variant, tries, settings, TuneOptions(rounds, tokens, save, dry_run, yes, queue))

    # The benchmark

    @command(verbatim=True)
    def bench_run(
        self,
        output: StrPath,
        *,
        problems: Sequence[str] = ("builtin",),
        arms: Sequence[str] = ("free", "no-think", "scratchpad"),
        as_published: bool = False,
        limit: int | None = None,
        max_tokens: int | None = None,
        temperature: float = 0,
        time_limit: int = 30,
        sandbox_image: str | None = None,
        unsafe_on_host: bool = False,
        stack: str | int | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> results.BenchReport:
        from club.api.bench import Questions, Scoring, run
        from club.api.target import Server

        questions = Questions(_several(problems), _several(arms), as_published, limit, max_tokens, temperature)
        scoring = Scoring(time_limit, sandbox_image, unsafe_on_host)
        return run(self._context, Path(output), Server(_name(stack), url, api_key), questions, scoring)

    @command(verbatim=True)
    def bench_report(self, *runs: StrPath, baseline: str | None = None, lenient: bool = False) -> results.BenchReport:
        from club.bench.report import BenchReport
        from club.bench.results import read_results

        return BenchReport(read_results([Path(run) for run in runs]), baseline, lenient)

    # The other flags of club-3090's switch.sh

    @command()
    def explain(self, variant: str, *, settings: SettingsArgument = ()) -> results.Explanation:
        from club.api.defaults import explain

        return explain(self._context, variant, settings)

    @command()
    def defaults(self) -> Sequence[results.Default]:
        from club.api.defaults import list_defaults

        return list_defaults(self._context)

    @command()
    def set_default(self, variant: str) -> results.Pin:
        from club.api.defaults import set_default

        return set_default(self._context, variant)

    @command()
    def clear_default(self, model: str) -> results.Pin:
        from club.api.defaults import clear_default

        return clear_default(self._context, model)


def _name(stack: str | int | None) -> str | None:
    return None if stack is None else str(stack)


def _several(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
