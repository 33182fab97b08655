"""Whether Docker can hand a card to a container."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from club.engines.failures import HOST_FAILURES, recognise
from club.errors import Problem
from club.rig.containers import CDI_PREFIX
from club.rig.runtime import Runtime
from club.stacks.session import Session
from club.stacks.spec import HOME_LABEL
from club.variants.card_variables import device_ids
from club.variants.resolved import ResolvedVariant


def gpu_runtime_problem(
    session: Session, resolved: ResolvedVariant, cards: Sequence[str], variables: Mapping[str, str]
) -> Problem | None:
    """Starts and removes one container. Without `cards` to try, it only looks for what Docker would need."""
    settings = resolved.settings
    if cards:
        environment = {**variables, **dict(settings.env)}
        labels = {HOME_LABEL: session.home.label}
        with session.interrupts.deferred():
            error = session.runtime.try_cards(
                settings.image, device_ids(resolved, cards), settings.gpu_driver, environment, labels
            )
    elif settings.gpu_driver == "cdi":
        error = None if _has_cdi_spec(session.runtime) else "unresolvable CDI devices"
    else:
        error = None if _has_nvidia_hook(session.runtime) else "could not select device driver"
    if error is None:
        return None
    unknown = Problem("no_gpu_runtime", f"Docker cannot start the image with a GPU: {error}", "See `docker info`.")
    return recognise(error, HOST_FAILURES, resolved.variant.name, session.assignments) or unknown


def _has_nvidia_hook(runtime: Runtime) -> bool:
    return bool(shutil.which("nvidia-container-runtime-hook")) or "nvidia" in runtime.info().get("Runtimes", ())


def _has_cdi_spec(runtime: Runtime) -> bool:
    folders = runtime.info().get("CDISpecDirs") or ("/etc/cdi", "/var/run/cdi")
    for spec in (spec for folder in folders for spec in Path(folder).glob("*")):
        with suppress(OSError):
            if CDI_PREFIX.rstrip("=").encode() in spec.read_bytes():
                return True
    return False
