"""One method for each command. Each imports its code when it is called, so that short commands start quickly."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from club.base.paths import Home
from club.base.progress import Progress
from club.commands.context import Context, SettingsArgument, as_flags
from club.errors import ClubError, system_error
from club.events import Event

if TYPE_CHECKING:
    from club import results
    from club.backend.options import GatewayTerms

StrPath = str | os.PathLike[str]
MAIN_VARIANT = "vllm/bounded-thinking"
Method = TypeVar("Method", bound=Callable[..., Any])


def _command(verbatim: bool = False) -> Callable[[Method], Method]:
    """Turns a method's failures into club's errors, and hides secrets in what it gives.

    A `verbatim` result is a file's content or a model's words, which hiding would damage.
    """

    def decorate(method: Method) -> Method:
        @wraps(method)
        def run(club: Any, *arguments: Any, **options: Any) -> Any:
            secrets = club._context.secrets
            try:
                try:
                    result = method(club, *arguments, **options)
                except OSError as failure:
                    raise system_error(failure) from failure
            except ClubError as error:
                secrets.hide_in_error(error)
                raise
            return result if verbatim else secrets.hide_in(result)

        return cast(Method, run)

    return decorate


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

    @_command()
    def list(self, *, card: str | None = None, settings: SettingsArgument = ()) -> results.VariantList:
        from club.commands.listing import list_variants

        return list_variants(self._context, card, settings)

    @_command()
    def find(self, *, card: str | None = None, settings: SettingsArgument = ()) -> results.FoundModels:
        from club.commands.sources.find import find

        return find(self._context, card, settings)

    @_command()
    def add(
        self,
        source: StrPath,
        *,
        name: str | None = None,
        card: str | None = None,
        force: bool = False,
        settings: SettingsArgument = (),
    ) -> results.Added:
        from club.commands.sources.command import add

        return add(self._context, os.fspath(source), name, card, force, settings)

    @_command()
    def show(self, variant: str, *, settings: SettingsArgument = ()) -> results.VariantSettings:
        from club.commands.show import show

        return show(self._context, variant, settings)

    @_command(verbatim=True)
    def render(
        self,
        variant: str,
        *,
        target: Literal["compose", "kubernetes"] = "compose",
        output: StrPath | None = None,
        settings: SettingsArgument = (),
    ) -> results.Rendered:
        """`output` is a folder to write compose.yaml or kubernetes.yaml to."""
        from club.commands.show import render

        return render(self._context, variant, target, None if output is None else Path(output), settings)

    @overload
    def fit(self, variant: str, *, card: str | None = None, settings: SettingsArgument = ()) -> results.FitReport: ...

    @overload
    def fit(
        self, variant: str, other: str, /, *others: str, card: str | None = None, settings: SettingsArgument = ()
    ) -> results.JointFit: ...

    @_command()
    def fit(
        self, variant: str, *others: str, card: str | None = None, settings: SettingsArgument = ()
    ) -> results.FitReport | results.JointFit:
        """With several variants, it makes one plan in which they all run."""
        from club.commands.fit import fit, fit_several

        if others:
            return fit_several(self._context, [variant, *others], card, settings)
        return fit(self._context, variant, card, settings)

    @_command()
    def doctor(
        self, variant: str = MAIN_VARIANT, *, report: bool = False, settings: SettingsArgument = ()
    ) -> results.Checkup:
        """With `report`, the result includes Markdown for a bug report."""
        from club.commands.setup import doctor

        return doctor(self._context, variant, report, settings)

    @_command()
    def pull(
        self,
        variant: str,
        *,
        only: Literal["weights", "image"] | None = None,
        verify: bool = False,
        latest: bool = False,
        settings: SettingsArgument = (),
    ) -> results.PullResult:
        from club.commands.setup import pull

        return pull(self._context, variant, only, verify, latest, settings)

    # Stacks

    @_command()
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
        from club.backend.options import SwitchOptions
        from club.commands.switch import switch

        options = SwitchOptions(
            dry_run=dry_run,
            force=force,
            keep=keep,
            now=now,
            queue=queue,
            wait=wait,
            rollback=rollback,
            pull=pull,
            gateway_terms=gateway_terms,
        )
        settings = (*as_flags(settings), *(() if replicas is None else (f"replicas={replicas}",)))
        return switch(self._context, self._context.backend(kube, settings), variant, settings, options, save)

    @_command()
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
        from club.backend.options import SwitchOptions
        from club.commands.switch import rollback

        options = SwitchOptions(force=force, now=now, queue=queue)
        return rollback(self._context, self._context.backend(kube), _name(stack), options)

    @_command()
    def stop(
        self, stack: str | int | None = None, *, now: bool = False, queue: bool = False, idle: bool = False
    ) -> results.StopResult:
        from club.backend.options import SwitchOptions
        from club.commands.stop_start import stop

        return stop(self._context, _name(stack), SwitchOptions(now=now, queue=queue), idle)

    @_command()
    def start(
        self, stack: str | int | None = None, *, force: bool = False, queue: bool = False, idle: bool = False
    ) -> results.SwitchResult:
        from club.backend.options import SwitchOptions
        from club.commands.stop_start import start

        return start(self._context, _name(stack), SwitchOptions(force=force, queue=queue), idle)

    @_command()
    def history(self, *, limit: int = 20, days: int = 7) -> results.History:
        from club.commands.history import history

        return history(self._context, limit, days)

    @_command()
    def disk(self) -> results.DiskUse:
        from club.commands.storage.command import disk

        return disk(self._context)

    @_command()
    def rm(self, *targets: StrPath, yes: bool = False, dry_run: bool = False, forget: bool = False) -> results.Removal:
        """Without `yes`, it deletes only if `confirm` agrees."""
        from club.commands.storage.command import rm

        return rm(self._context, [os.fspath(target) for target in targets], yes, dry_run, forget)

    @_command()
    def status(self, stack: str | int | None = None, *, kube: str | None = None) -> results.RigStatus:
        return self._context.backend(kube).status(_name(stack))

    @_command()
    def logs(
        self, stack: str | int | None = None, *, tail: int | None = None, follow: bool = False, kube: str | None = None
    ) -> results.Log:
        return self._context.backend(kube).logs(_name(stack), tail, follow)

    @_command()
    def down(
        self, stack: str | int | None = None, *, now: bool = False, queue: bool = False, kube: str | None = None
    ) -> results.DownResult:
        from club.backend.options import SwitchOptions
        from club.commands.switch import down

        return down(self._context, self._context.backend(kube), _name(stack), SwitchOptions(now=now, queue=queue))

    @_command()
    def demo(self) -> results.DemoResult:
        from club.commands.demo.tour import Tour
        from club.settings.environment import Environment

        return Tour(self._context.session(Environment(os.environ))).run()

    # Talking to a server: a stack of club's, or any vLLM or llama.cpp at `url`

    @_command()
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
        from club.commands.grammar_choice import GrammarChoice
        from club.commands.target import Server
        from club.commands.verify import verify

        choice = GrammarChoice.of(grammar, as_published, line_limit)
        server = Server(_name(stack), url, api_key)
        return verify(self._context, server, kube, gates, choice, timeout)

    @_command(verbatim=True)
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
        from club.commands.ask import Question, ask, thinking_mode
        from club.commands.grammar_choice import GrammarChoice
        from club.commands.target import Server

        choice = GrammarChoice.of(grammar, as_published, line_limit)
        mode = thinking_mode(self._context, choice, budget, think, schema, compare)
        question = Question(text, system, max_tokens, temperature)
        return ask(self._context, Server(_name(stack), url, api_key), question, mode, compare)

    @_command(verbatim=True)
    def chat(
        self,
        *,
        preset: str = "default",
        system: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        stack: str | int | None = None,
        url: str | None = None,
        api_key: str | None = None,
        model: str | None = None,
    ) -> results.Conversation:
        """Starts a conversation. Its `say` sends a message, and its `use_preset` changes how the model thinks."""
        from club.commands.chat import ChatOptions, Conversation
        from club.commands.target import Server

        options = ChatOptions(model, max_tokens, temperature)
        return Conversation(self._context, Server(_name(stack), url, api_key), options, preset, system)

    @_command(verbatim=True)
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
        from club.commands.connect.command import connect

        return connect(self._context, client, preset, _name(stack), url, write)

    # The gateway as a systemd user service

    @_command()
    def service_install(
        self,
        *,
        port: int = 8008,
        bind: str = "127.0.0.1",
        api_key: str | None = None,
        options: Sequence[str] = (),
        force: bool = False,
    ) -> results.Service:
        """`options` are further arguments of `club gateway`, such as ["--on-demand"]."""
        from club.commands.service.command import install

        return install(self._context, port, bind, api_key, _several(options), force)

    @_command()
    def service_remove(self) -> results.Service:
        from club.commands.service.command import remove

        return remove(self._context.home)

    @_command()
    def service_status(self) -> results.Service:
        from club.commands.service.command import status

        return status(self._context.home)

    # Grammars: `grammar` is a name or a path

    @_command()
    def grammar_list(self) -> Sequence[results.GrammarSummary]:
        from club.commands.grammars import list_grammars

        return list_grammars(self._context)

    @_command(verbatim=True)
    def grammar_show(
        self, grammar: StrPath, *, engine: str | None = None, as_published: bool = False, line_limit: int | None = None
    ) -> results.GrammarDetails:
        from club.commands.grammar_choice import GrammarChoice
        from club.commands.grammars import show

        return show(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine)

    @_command()
    def grammar_check(
        self, grammar: StrPath, *, engine: str | None = None, as_published: bool = False, line_limit: int | None = None
    ) -> results.GrammarCheck:
        from club.commands.grammar_choice import GrammarChoice
        from club.commands.grammars import check

        return check(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine)

    @_command(verbatim=True)
    def grammar_convert(
        self,
        grammar: StrPath,
        *,
        engine: str,
        output: StrPath | None = None,
        as_published: bool = False,
        line_limit: int | None = None,
    ) -> results.ConvertedGrammar:
        from club.commands.grammar_choice import GrammarChoice
        from club.commands.grammars import convert

        path = None if output is None else Path(output)
        return convert(self._context, GrammarChoice.of(grammar, as_published, line_limit), engine, path)

    # Speed

    @_command()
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
        from club.commands.speed.command import SpeedOptions, speed
        from club.commands.target import Server

        return speed(
            self._context, Server(_name(stack), url, api_key), SpeedOptions(depths, streams, soak, rounds, tokens)
        )

    @_command()
    def return_speed(self, first: str, second: str, *, rounds: int = 3) -> results.ReturnReport:
        """Switches back and forth between two variants, and then brings back what served before."""
        from club.commands.speed.returns import speed_of_return

        return speed_of_return(self._context, (first, second), rounds)

    @_command()
    def saved_speeds(self, *runs: str) -> results.SpeedReport:
        """Each is an id, or a variant for its latest run. Without any, all of them."""
        from club.commands.speed.command import saved_report

        return saved_report(self._context, runs)

    @_command()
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
        from club.commands.speed.tune_command import TuneOptions, tune

        return tune(self._context, variant, tries, settings, TuneOptions(rounds, tokens, save, dry_run, yes, queue))

    # The benchmark

    @_command(verbatim=True)
    def bench_run(
        self,
        output: StrPath,
        *,
        problems: Sequence[str] = (),
        prompts: StrPath | Sequence[StrPath] = (),
        arms: Sequence[str] = ("free", "no-think", "scratchpad"),
        as_published: bool = False,
        limit: int | None = None,
        max_tokens: int | None = None,
        temperature: float = 0,
        parallel: int = 1,
        time_limit: int | None = None,
        sandbox_image: str | None = None,
        unsafe_on_host: bool = False,
        stack: str | int | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> results.BenchReport:
        from club.commands.bench.command import Questions, Scoring, run
        from club.commands.target import Server

        files = [os.fspath(file) for file in ([prompts] if isinstance(prompts, str | os.PathLike) else prompts)]
        questions = Questions(
            _several(problems), files, _several(arms), as_published, limit, max_tokens, temperature, parallel
        )
        scoring = Scoring(time_limit, sandbox_image, unsafe_on_host)
        return run(self._context, Path(output), Server(_name(stack), url, api_key), questions, scoring)

    @_command(verbatim=True)
    def bench_report(self, *runs: StrPath, baseline: str | None = None, lenient: bool = False) -> results.BenchReport:
        from club.commands.bench.report import BenchReport
        from club.commands.bench.results import read_results

        return BenchReport(read_results([Path(run) for run in runs]), baseline, lenient)

    # The other flags of club-3090's switch.sh

    @_command()
    def explain(self, variant: str, *, settings: SettingsArgument = ()) -> results.Explanation:
        from club.commands.defaults import explain

        return explain(self._context, variant, settings)

    @_command()
    def defaults(self) -> Sequence[results.Default]:
        from club.commands.defaults import list_defaults

        return list_defaults(self._context)

    @_command()
    def set_default(self, variant: str) -> results.Pin:
        from club.commands.defaults import set_default

        return set_default(self._context, variant)

    @_command()
    def clear_default(self, model: str) -> results.Pin:
        from club.commands.defaults import clear_default

        return clear_default(self._context, model)


def _name(stack: str | int | None) -> str | None:
    return None if stack is None else str(stack)


def _several(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
