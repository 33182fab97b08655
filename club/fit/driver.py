"""Whether the NVIDIA driver is new enough for an image."""

import re

from club.errors import Problem
from club.rig.cards import Cards
from club.rig.runtime import Image
from club.variants.resolved import ResolvedVariant


def image_cuda(resolved: ResolvedVariant, image: Image | None) -> tuple[int, int] | None:
    """Before the image is pulled, only the CUDA versions of the tested images are known."""
    found = re.match(r"(\d+)\.(\d+)", image.variables.get("CUDA_VERSION", "")) if image else None
    return (int(found[1]), int(found[2])) if found else resolved.engine.image_cuda.get(resolved.settings.image)


def older_image(resolved: ResolvedVariant, cards: Cards | None) -> str | None:
    """The newest tested image that this driver can run."""
    limit = cards and cards.cuda
    return next((name for name, cuda in resolved.engine.image_cuda.items() if limit and cuda <= limit), None)


def cuda_problem(resolved: ResolvedVariant, image: Image | None, cards: Cards | None) -> Problem | None:
    """On a GeForce card the engine then crashes, or falls back to the CPU."""
    needed = image_cuda(resolved, image)
    if not (needed and cards and cards.cuda) or needed <= cards.cuda:
        return None
    older = older_image(resolved, cards)
    other_image = f"Add --set image={older}" if older else "Set image to a build for an older CUDA"
    return Problem(
        "driver_too_old",
        f"The image is built for CUDA {dotted(needed)}, and the driver {cards.driver} runs up to {dotted(cards.cuda)}.",
        f"{other_image}, or update the NVIDIA driver (under WSL2: on Windows).",
    )


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
