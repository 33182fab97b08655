"""Makes the demo variants' weights and image on first use."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from club.base.progress import Progress
from club.errors import BadInput, ClubError, missing_extra, suggest
from club.pull.demo import images
from club.rig.runtime import Runtime
from club.variants.file_checks import DOWNLOADABLE, file_problem
from club.variants.resolved import ModelFile, ResolvedVariant

_RECIPES = ("tiny-mtp", "smollm2")


def makeable(resolved: ResolvedVariant) -> frozenset[str]:
    """The codes of the preflight problems that `make` would solve."""
    known = resolved.weights.known if resolved.weights else None
    weights = DOWNLOADABLE if known and known.recipe else frozenset()
    return weights | ({"no_image"} if resolved.settings.image == images.ENGINE.image else set())


def make(resolved: ResolvedVariant, runtime: Runtime | None, cache: Path, progress: Progress) -> None:
    """Without a daemon, the engine is only installed."""
    make_weights(resolved, cache, progress)
    if runtime:
        make_image(images.ENGINE, runtime, cache, progress)
    else:
        with build_lock(cache):
            images.install(images.ENGINE, cache, progress)


def make_weights(resolved: ResolvedVariant, cache: Path, progress: Progress) -> bool:
    """Returns whether they had to be made."""
    with build_lock(cache):
        problem = file_problem(resolved, resolved.files["weights"])
        is_lacking = problem is not None and problem.code in DOWNLOADABLE
        if is_lacking:
            _make_weights(resolved.files["weights"], progress)
        return is_lacking


def make_image(recipe: images.Recipe, runtime: Runtime, cache: Path, progress: Progress) -> None:
    with build_lock(cache):
        if runtime.image(recipe.image) is None:
            images.build(recipe, runtime, cache, progress)


@contextmanager
def build_lock(cache: Path) -> Iterator[None]:
    """Homes share the cache, and their own locks do not cover it."""
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "make.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _make_weights(file: ModelFile, progress: Progress) -> None:
    assert file.known is not None
    if file.known.recipe not in _RECIPES:
        raise BadInput(
            "bad_file", f"There is no recipe {file.known.recipe}.", suggest(str(file.known.recipe), _RECIPES)
        )
    try:
        from club.pull.demo.smollm2 import convert_smollm2
        from club.pull.demo.tiny_mtp import write_tiny_model

        if file.known.recipe == "tiny-mtp":
            write_tiny_model(file.path)
        else:
            source = download_smollm2(str(file.known.repo), progress)
            progress.working("Converting it to GGUF")
            convert_smollm2(source, file.path)
    except ImportError as error:
        raise missing_extra("demo", error) from None
    progress.done(f"Made the model {file.path}")


def download_smollm2(repo: str, progress: Progress) -> Path:
    from huggingface_hub import hf_hub_download

    from club.pull.demo.smollm2 import FILES

    progress.working(f"Downloading {repo} (270 MB) from Hugging Face, once")
    try:
        paths = [hf_hub_download(repo, name) for name in FILES]
    except Exception as error:  # noqa: BLE001 - the hub's HTTP library, and so its errors, vary with its version
        message = f"Could not download {repo}: {' '.join(str(error).split())[:300]}"
        raise ClubError("download_failed", message, "Check the network. demo/mtp needs no model download.") from None
    return Path(paths[0]).parent
