"""The `Backend` for this machine's Docker. Its methods import their code when called, so `status` starts quickly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from club.backend.interface import DownResult, Log
from club.base.optional import optional_step
from club.stacks import club3090
from club.stacks.logs import stack_log
from club.stacks.overrides import load_overrides
from club.stacks.session import Session
from club.stacks.status import RigStatus, read_status

if TYPE_CHECKING:
    from club.backend.options import SwitchOptions, SwitchResult
    from club.backend.verification import GateRequest, Verification
    from club.variants.resolve import Resolver
    from club.variants.resolved import ResolvedVariant


@dataclass(frozen=True)
class LocalBackend:
    session: Session

    def adapt(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> ResolvedVariant:
        resolved.refuse_cluster_settings()
        return on_cpu_without_driver(self.session, resolver, resolved)

    def switch(self, resolver: Resolver, resolved: ResolvedVariant, options: SwitchOptions) -> SwitchResult:
        from club.local.run_variant import download_and_switch

        session = replace(self.session, compose_bin=resolver.environment.get("COMPOSE_BIN"))
        return download_and_switch(session, resolver, resolved, options)

    def rollback(self, stack: str | None, options: SwitchOptions) -> SwitchResult:
        from club.local.rollback import rollback
        from club.local.run_variant import require_conclusive

        self.session.runtime.connect()
        return require_conclusive(rollback(self.session, stack, options))

    def down(self, stack: str | None, options: SwitchOptions) -> DownResult:
        from club.local.down import down

        stopped, removed = down(self.session, stack, options)
        return DownResult(stopped, club3090.names(self.session.runtime), removed)

    def status(self, stack: str | None) -> RigStatus:
        return read_status(self.session, stack)

    def logs(self, stack: str | None, tail: int | None, follow: bool) -> Log:
        chosen = self.session.read_stacks().select_one(stack, must_run=False)
        return Log(chosen.variant, stack_log(self.session, chosen, tail, follow))

    def verify(self, stack: str | None, request: GateRequest) -> Verification:
        from club.backend.verification import verify_server
        from club.gates.of_stack import gate_context

        chosen = self.session.read_stacks().select_one(stack)
        client = chosen.client(request.api_key)
        container = gate_context(self.session, chosen).container
        return verify_server(client, chosen.spec, request, self.session.progress, container)

    def history_settings(self, variants: Sequence[str]) -> dict[str, str]:
        settings: dict[str, str] = {}
        with optional_step():
            for key, entry in self.session.read_stacks().state.current.items() if variants else ():
                if entry.variant in variants:
                    settings |= load_overrides(self.session.folder(key))
        return settings


def on_cpu_without_driver(session: Session, resolver: Resolver, resolved: ResolvedVariant) -> ResolvedVariant:
    """On the CPU, if the variant allows that and this machine has no NVIDIA driver at all."""
    from club.fit.gpus import GpuSnapshot
    from club.variants.overrides import Override

    if not resolved.settings.cpu_image or resolved.sources["gpu"] != "default":
        return resolved
    problem = GpuSnapshot.read(session.host).problem
    if problem is None or problem.code != "no_driver":
        return resolved
    session.progress.warn("No NVIDIA driver is installed, so the model runs on the CPU.")
    resolver.add_flag(Override("gpu", "none", "this machine"))
    return resolver.resolve(resolved.asked_as)
