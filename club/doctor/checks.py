"""Each check gives what it found and, unless that is fine, the fix."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from club.base.paths import Home
from club.base.progress import Progress, amount
from club.engines.failures import recognise
from club.errors import ClubError, Problem
from club.fit import choice
from club.fit.driver import cuda_problem, image_cuda
from club.fit.facts import weights_bytes
from club.fit.outlook import Outlook
from club.fit.report import fit_report
from club.pull.image import ROOM_BYTES, docker_free_bytes
from club.pull.weights import free_bytes
from club.rig.cards import Cards
from club.rig.compose import Compose
from club.rig.containers import Port
from club.rig.docker import DockerRuntime
from club.rig.host import host_memory, process_name
from club.stacks import club3090
from club.stacks.diagnosis import signatures_for
from club.stacks.logs import log_lines
from club.stacks.session import Session
from club.switching import preflight
from club.switching.ports import port_problem
from club.variants.card_variables import SKIP_CUDA_CHECK
from club.variants.file_checks import DOWNLOADABLE, looks_downloaded, weights_problems
from club.variants.resolved import ResolvedVariant

CheckStatus = Literal["ok", "warn", "fail", "skip"]
_LEAST_RAM_BYTES = 15 * 10**9


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    fix: str = ""

    @classmethod
    def of(cls, name: str, problem: Problem | None, if_fine: str, status: CheckStatus = "fail") -> "Check":
        return cls(name, status, problem.message, problem.hint) if problem else cls(name, "ok", if_fine)


class Examination:
    """It changes nothing: at most it starts and removes one container, to see whether Docker can hand over a card."""

    def __init__(self, home: Home, resolved: ResolvedVariant, compose_bin: str | None) -> None:
        self._home, self._blueprint, self._compose_bin = home, resolved, compose_bin
        self._runtime: DockerRuntime | None = None
        self._outlook = Outlook(home)

    def checks(self) -> Iterator[Check]:
        yield self._docker()
        yield self._compose()
        if self._blueprint.settings.on_cpu:
            yield Check("cards", "skip", f"{self._blueprint.variant.name} runs on the CPU")
        else:
            yield from self._gpu()
        yield from self._files()
        yield from self._host()
        if self._runtime:
            yield from self._logs(self._runtime)

    def _docker(self) -> Check:
        try:
            self._runtime = DockerRuntime()
            return Check("docker", "ok", f"Engine {self._runtime.info()['ServerVersion']} at {self._runtime.endpoint}")
        except ClubError as error:
            self._runtime = None
            return Check.of("docker", error.problem, "")

    def _compose(self) -> Check:
        try:
            compose = Compose.find(self._compose_bin)
        except ClubError as error:
            return Check.of("compose", error.problem, "")
        return Check("compose", "ok", f"{compose.version}, as `{' '.join(compose.command)}`")

    def _gpu(self) -> Iterator[Check]:
        survey = self._outlook.survey
        cards = survey.cards
        yield Check.of("driver", survey.problem, cards.driver if cards else "")
        if cards:
            yield self._cuda(cards)
            yield from self._cards(cards)
        if self._runtime is None:
            yield Check("runtime", "skip", "it takes Docker to tell")
            return
        settings = self._blueprint.settings
        tried = self._outlook.placement(self._blueprint).uuids if self._runtime.image(settings.image) else []
        # A driver that is too old has its own check above.
        session = Session(self._home, self._runtime, Progress())
        problem = preflight.gpu_problem(session, self._blueprint, tried, SKIP_CUDA_CHECK)
        found = "a container was handed the card" if tried else "installed; it is tried once the image is here"
        yield Check.of("runtime", problem, f"{settings.gpu_driver}: {found}")

    def _cuda(self, cards: Cards) -> Check:
        needed = image_cuda(self._runtime, self._blueprint)
        if not (needed and cards.cuda):
            return Check("cuda", "skip", f"the {'driver' if needed else 'image'} does not tell its CUDA version")
        fine = "the driver runs up to {}.{}, and the image needs {}.{}".format(*cards.cuda, *needed)
        return Check.of("cuda", cuda_problem(self._runtime, self._blueprint, cards), fine)

    def _cards(self, cards: Cards) -> Iterator[Check]:
        for card in cards.working:
            held = choice.holders(card, (), process_name)
            yield Check(
                "cards",
                "ok",
                f"{card}: {card.free_mib:,} of {card.total_mib:,} MiB free{f'; held by {held}' if held else ''}",
            )
        for broken in cards.broken:
            yield Check.of("cards", broken.error.problem, "")
        try:
            found = fit_report(self._blueprint, self._outlook, None)
        except ClubError as error:
            yield Check.of("fit", error.problem, "")
            return
        fix = "" if found.verdict == "fits" else f"Add {found.remedy}" if found.remedy else "Choose from `club list`."
        status: CheckStatus = "ok" if found.verdict == "fits" else "warn" if found.verdict == "tight" else "fail"
        yield Check("fit", status, found.reason, fix)

    def _files(self) -> Iterator[Check]:
        resolved = self._blueprint
        has_image = self._runtime is not None and self._runtime.image(resolved.settings.image) is not None
        if self._runtime:
            yield Check.of(
                "image", None if has_image else preflight.no_image(resolved), resolved.settings.image, "warn"
            )
        problems = weights_problems(resolved)
        for problem in problems:
            yield Check.of("weights", problem, "", "warn" if problem.code == "no_weights" else "fail")
        if not problems:
            yield Check("weights", "ok", str(resolved.files["weights"].path))
        lacking = [file for file in resolved.files.values() if not looks_downloaded(resolved, file)]
        to_come = sum(map(weights_bytes, lacking)) if any(p.code in DOWNLOADABLE for p in problems) else 0
        folder = resolved.settings.model_dir
        try:
            free = free_bytes(folder)
        except ClubError as error:
            yield Check.of("disk", error.problem, "")
            return
        detail = f"{amount(free)} free for {folder}" + (f", with {amount(to_come)} to download" if to_come else "")
        yield (
            Check("disk", "ok", detail)
            if free > to_come
            else Check("disk", "fail", detail, "Free some space, or set model_dir to a larger disk.")
        )
        free_for_docker = docker_free_bytes(self._runtime) if self._runtime else None
        if (
            free_for_docker is not None
            and not has_image
            and not resolved.settings.on_cpu
            and free_for_docker < ROOM_BYTES
        ):
            detail = f"Docker has {amount(free_for_docker)} free, which may be too little for the image."
            yield Check("disk", "warn", detail, "`docker system df` shows what it holds.")

    def _host(self) -> Iterator[Check]:
        resolved, settings = self._blueprint, self._blueprint.settings
        total, available = host_memory()
        detail = f"{amount(total)}, of which {amount(available)} are available"
        if total < min(_LEAST_RAM_BYTES, weights_bytes(resolved.files["weights"])):
            yield Check("ram", "warn", f"{detail}: less than the weights.", "Add RAM or swap if a boot gets killed.")
        else:
            yield Check("ram", "ok", detail)
        if resolved.on_wsl:
            fine = "enough RAM; Windows takes about 1.3 GiB more of the card than it shows"
            yield Check.of("wsl2", preflight.wsl_ram_problem(resolved), fine, "warn")
        else:
            yield Check("wsl2", "skip", f"this is {platform.system()} itself")
        port = Port(settings.bind, settings.port)
        running = self._runtime.containers(stopped_too=False) if self._runtime else []
        stacks = [*self._outlook.running, *filter(None, map(club3090.recognised, running))]
        holder = next((stack.variant for stack in stacks if any(map(port.collides, stack.container.ports))), None)
        fine = f"{port} is held by {holder}, which a switch replaces" if holder else f"{port} is free"
        yield Check.of("port", port_problem(port, running, [stack.container for stack in stacks]), fine)

    def _logs(self, runtime: DockerRuntime) -> Iterator[Check]:
        """Some faults come long after the boot, as when a container loses its card."""
        for stack in self._outlook.running:
            log = "\n".join(log_lines(runtime.log(stack.container, tail=300), stack.api_key))
            problem = recognise(log, signatures_for(stack), stack.variant)
            if stack.container.status == "restarting":
                yield Check(
                    "stack", "fail", f"{stack.variant} keeps crashing.", "See `club logs`, then run `club rollback`."
                )
            yield Check.of("log", problem, f"no known fault in the last lines from {stack.variant}", "warn")
