"""Tries everything that can be tried while the running stack still serves, and reports every problem at once."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from club.engines.failures import HOST_FAILURES, recognise
from club.errors import ClubError, Problem
from club.fit.facts import weights_bytes
from club.rig.compose import Compose
from club.rig.containers import CDI_PREFIX, Port
from club.rig.docker import DockerRuntime
from club.rig.host import host_memory
from club.stacks.session import Session
from club.stacks.spec import HOME_LABEL
from club.stacks.stack import Stack
from club.switching.ports import port_problem
from club.variants.card_variables import device_ids
from club.variants.resolved import ResolvedVariant


def find_compose(chosen: str | None, problems: list[Problem]) -> Compose | None:
    try:
        return Compose.find(chosen)
    except ClubError as error:
        problems.append(error.problem)
        return None


def docker_problems(
    session: Session,
    resolved: ResolvedVariant,
    cards: Sequence[str],
    variables: Mapping[str, str],
    outgoing: Sequence[Stack],
) -> list[Problem]:
    settings = resolved.settings
    has_image = session.runtime.image(settings.image) is not None
    running = session.runtime.containers(stopped_too=False)
    found = [
        None if has_image else no_image(resolved),
        None if settings.on_cpu else gpu_problem(session, resolved, cards if has_image else (), variables),
        port_problem(Port(settings.bind, settings.port), running, [stack.container for stack in outgoing]),
    ]
    return [problem for problem in found if problem]


def no_image(resolved: ResolvedVariant) -> Problem:
    message = f"The image {resolved.settings.image} is not on this machine."
    return Problem("no_image", message, f"Run `{resolved.command('pull')}`, or add --pull to the switch.")


def wsl_ram_problem(resolved: ResolvedVariant) -> Problem | None:
    """WSL2 gets half of the machine's RAM, and too little of it shows as a GPU memory error."""
    weights_gib, ram_gib = weights_bytes(resolved.files["weights"]) / 2**30, host_memory()[0] / 2**30
    if ram_gib >= weights_gib + 2:
        return None
    return Problem(
        "wsl_memory",
        f"WSL2 has {ram_gib:.0f} GiB of RAM for {weights_gib:.0f} GiB of weights, so loading may fail.",
        f"In %UserProfile%\\.wslconfig, set memory={weights_gib + 6:.0f}GB under [wsl2], then run `wsl --shutdown`.",
    )


def gpu_problem(
    session: Session, resolved: ResolvedVariant, cards: Sequence[str], variables: Mapping[str, str]
) -> Problem | None:
    settings = resolved.settings
    if cards:
        devices = device_ids(resolved, cards)
        environment = {**variables, **dict(settings.env)}
        with session.interrupts.held():
            complaint = session.runtime.try_cards(
                settings.image, devices, settings.gpu_driver, environment, {HOME_LABEL: session.home.label}
            )
    else:  # with no image or no card to try, look for what the daemon itself looks for
        has_hook = shutil.which("nvidia-container-runtime-hook") or "nvidia" in session.runtime.info().get(
            "Runtimes", ()
        )
        complaint = None if has_hook else "could not select device driver"
        if settings.gpu_driver == "cdi":
            complaint = None if _has_cdi_spec(session.runtime) else "unresolvable CDI devices"
    if complaint is None:
        return None
    unknown = Problem("no_gpu_runtime", f"Docker cannot start the image with a GPU: {complaint}", "See `docker info`.")
    return recognise(complaint, HOST_FAILURES, resolved.variant.name, session.assignments) or unknown


def _has_cdi_spec(runtime: DockerRuntime) -> bool:
    folders = runtime.info().get("CDISpecDirs") or ("/etc/cdi", "/var/run/cdi")
    for spec in (spec for folder in folders for spec in Path(folder).glob("*")):
        with suppress(OSError):
            if CDI_PREFIX.rstrip("=").encode() in spec.read_bytes():
                return True
    return False
