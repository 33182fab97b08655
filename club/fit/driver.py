"""Whether the NVIDIA driver is new enough for an image."""

import re

from club.errors import Problem
from club.rig.cards import Cards
from club.rig.docker import DockerRuntime
from club.variants.resolved import ResolvedVariant


def image_cuda(runtime: DockerRuntime | None, resolved: ResolvedVariant) -> tuple[int, int] | None:
    image = runtime and runtime.image(resolved.settings.image)
    variables = "\n".join((image and image["Config"].get("Env")) or ())
    found = re.search(r"^CUDA_VERSION=(\d+)\.(\d+)", variables, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else resolved.engine.image_cuda.get(resolved.settings.image)


def cuda_problem(runtime: DockerRuntime | None, resolved: ResolvedVariant, cards: Cards | None) -> Problem | None:
    """On a GeForce card the engine then crashes, or falls back to the CPU."""
    needed = image_cuda(runtime, resolved) if cards else None
    if not (needed and cards and cards.cuda) or needed <= cards.cuda:
        return None
    older = next((image for image, cuda in resolved.engine.image_cuda.items() if cuda <= cards.cuda), None)
    other_image = f"Add --set image={older}" if older else "Set image to a build for an older CUDA"
    return Problem(
        "driver_too_old",
        "The image is built for CUDA {}.{}, and the driver {} runs up to {}.{}.".format(
            *needed, cards.driver, *cards.cuda
        ),
        f"{other_image}, or update the NVIDIA driver (under WSL2: on Windows).",
    )
