"""Tries everything that can be tried while the running stack still serves, and reports every problem at once."""

import shutil
from collections.abc import Sequence

from club.blueprint import Blueprint
from club.engines.logs import HOST_FAILURES
from club.errors import ClubError, Problem
from club.render.compose import HOME_LABEL
from club.rig.compose import Compose
from club.rig.containers import Port
from club.switching.diagnosis import recognise
from club.switching.ports import port_problem
from club.switching.rig import Rig
from club.switching.stack import Stack
from club.switching.vram import Demand


def demand_of(blueprint: Blueprint) -> Demand:
    settings, vram = blueprint.settings, blueprint.variant.vram
    advice = f"A smaller context needs less: --set context={settings.context // 2}."
    return Demand(
        blueprint.variant.name, settings.gpu, settings.cards, vram.refuse_below_mib, vram.warn_below_mib, advice
    )


def find_compose(chosen: str | None, problems: list[Problem]) -> Compose | None:
    try:
        return Compose.find(chosen)
    except ClubError as error:
        problems.append(error.problem)
        return None


def docker_problems(rig: Rig, blueprint: Blueprint, cards: Sequence[str], outgoing: Sequence[Stack]) -> list[Problem]:
    settings = blueprint.settings
    has_image = rig.daemon.image(settings.image) is not None
    running = rig.daemon.containers(stopped_too=False)
    found = [
        None if has_image else _no_image(settings.image),
        None if settings.on_cpu else _gpu_problem(rig, blueprint, cards if has_image else ()),
        port_problem(Port(settings.bind, settings.port), running, [stack.container for stack in outgoing]),
    ]
    return [problem for problem in found if problem]


def _no_image(image: str) -> Problem:
    return Problem("no_image", f"The image {image} is not on this machine.", f"Run `docker pull {image}`.")


def _gpu_problem(rig: Rig, blueprint: Blueprint, cards: Sequence[str]) -> Problem | None:
    settings = blueprint.settings
    if cards:
        with rig.interrupts.held():
            complaint = rig.daemon.try_cards(settings.image, cards, settings.gpu_driver, {HOME_LABEL: rig.home.label})
    else:  # with no image or no card to try, look for what the daemon itself looks for
        has_hook = shutil.which("nvidia-container-runtime-hook") or "nvidia" in rig.daemon.info().get("Runtimes", ())
        complaint = None if has_hook or settings.gpu_driver == "cdi" else "could not select device driver"
    if complaint is None:
        return None
    unknown = Problem("no_gpu_runtime", f"Docker cannot start the image with a GPU: {complaint}", "See `docker info`.")
    return recognise(complaint, HOST_FAILURES, blueprint.variant.name) or unknown
