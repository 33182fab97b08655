"""`club demo`. It has a home and a port of its own, and ignores the user's settings, so it is safe on a working rig."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from club.backend.labels import spec_of
from club.backend.options import SwitchOptions
from club.base.files import write_text
from club.base.paths import Home
from club.base.waiting import wait_until
from club.engines.client import Client
from club.errors import ClubError, RolledBack
from club.events import Heading
from club.gates.context import GateContext
from club.gates.grammar import obeyed, tightened
from club.gates.of_stack import gate_context
from club.gates.run import run_gates
from club.gates.verdicts import GateResult
from club.local.down import down
from club.local.switch import switch
from club.pull.demo import build, images
from club.rig.containers import Port
from club.rig.host import free_port
from club.settings.environment import Environment
from club.stacks.session import Session
from club.thinking.grammars import DEFAULT_GRAMMAR, load_built_in
from club.variants.overrides import Override
from club.variants.render import render
from club.variants.resolve import Resolver
from club.variants.resolved import ResolvedVariant

_GOOD = "demo/mtp"
_BROKEN = "demo/broken"
_BROKEN_FILE = """\
summary: Boots and answers 200, but no grammar can reach its thinking
extends: demo/mtp
settings:
  extra_args: [--reasoning, "off"]
"""


@dataclass(frozen=True)
class DemoResult:
    docker: bool
    gates: list[GateResult]
    broken_gates: list[GateResult]


class Tour:
    def __init__(self, session: Session) -> None:
        self._users_session = session
        self._progress = session.progress

    def run(self) -> DemoResult:
        with tempfile.TemporaryDirectory(prefix="club-demo-") as folder:
            home = replace(self._users_session.home, config=Path(folder, "config"), state=Path(folder, "state"))
            session = replace(self._users_session, home=home)
            write_text(home.config / "variants" / f"{_BROKEN}.yaml", _BROKEN_FILE)
            resolver = Resolver(home, Environment({}), [Override("port", str(free_port()), "the demo")])
            good = resolver.resolve(_GOOD)
            broken = resolver.resolve(_BROKEN)
            try:
                session.runtime.connect()
                _ = session.compose
            except ClubError as error:
                self._progress.warn(f"{error} The tour runs the same engine as a plain process, without the switch.")
                return _check(self._as_process(home, good, broken))
            try:
                return _check(self._on_docker(session, good, broken))
            finally:
                down(session, None, SwitchOptions(now=True))
                self._progress.done("Removed the tour's containers and files")

    def _heading(self, text: str) -> None:
        self._progress.emit(Heading(text))

    def _on_docker(self, session: Session, good: ResolvedVariant, broken: ResolvedVariant) -> DemoResult:
        self._heading(f"1. Switch to {_GOOD}: real llama.cpp, in Docker, on the CPU")
        build.make(good, session.runtime, session.home.cache, self._progress)
        gates = switch(session, good, SwitchOptions()).gates
        self._show_thinking(gate_context(session, session.read_stacks().select_one(None)), good)
        self._heading(f"3. Switch to {_BROKEN}, which looks healthy but has thinking turned off")
        try:
            switch(session, broken, SwitchOptions())
        except RolledBack as rolled_back:
            self._progress.note(f"Fix: {rolled_back.problem.hint}")
            self._progress.done(f"Rolled back: {rolled_back.details['outcome']}")
            self._heading("4. Clean up")
            return DemoResult(
                docker=True, gates=gates, broken_gates=[GateResult(**gate) for gate in rolled_back.details["gates"]]
            )
        return DemoResult(docker=True, gates=gates, broken_gates=[])

    def _as_process(self, home: Home, good: ResolvedVariant, broken: ResolvedVariant) -> DemoResult:
        self._heading(f"1. Run the gates on {_GOOD}: real llama.cpp, on the CPU")
        build.make(good, None, home.cache, self._progress)
        with self._serving(home, good) as context:
            gates = run_gates(context, good.variant.gates, self._progress)
            if all(gate.status == "pass" for gate in gates):
                self._show_thinking(context, good)
        self._heading(f"3. Run them on {_BROKEN}, which looks healthy but has thinking turned off")
        with self._serving(home, broken) as context:
            return DemoResult(
                docker=False, gates=gates, broken_gates=run_gates(context, broken.variant.gates, self._progress)
            )

    @contextmanager
    def _serving(self, home: Home, resolved: ResolvedVariant) -> Iterator[GateContext]:
        port = Port("127.0.0.1", free_port())
        weights = resolved.files["weights"]
        arguments = yaml.safe_load(render(resolved, home, ()))["services"]["engine"]["command"]
        on_host = {weights.in_container: str(weights.path), "0.0.0.0": port.address, "8080": str(port.number)}
        program = images.install(images.ENGINE, home.cache, self._progress) / "bin" / "llama-server"
        command = [str(program), *(on_host.get(argument, argument) for argument in arguments)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as engine:
            try:
                client = Client(port.url)
                wait_until(lambda: engine.poll() is not None or client.is_healthy(), resolved.settings.boot_timeout)
                yield GateContext(client, spec_of(resolved), load_built_in(DEFAULT_GRAMMAR))
            finally:
                engine.kill()

    def _show_thinking(self, context: GateContext, resolved: ResolvedVariant) -> None:
        self._heading("2. See its thinking held to the scratchpad grammar")
        self._progress.note(resolved.variant.notice or "")
        for line in obeyed(context, tightened(context)).reasoning.splitlines():
            self._progress.note(f"| {line}")


def _check(result: DemoResult) -> DemoResult:
    passed = all(gate.status == "pass" for gate in result.gates)
    if not (passed and any(gate.name == "fire" and gate.status == "fail" for gate in result.broken_gates)):
        raise ClubError("demo_failed", "The gates did not give the expected results.", "Please report the lines above.")
    return result
