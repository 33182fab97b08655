"""Images made from conda-forge packages alone, with no base image and no registry."""

import asyncio
import platform
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from club.base.progress import Progress
from club.errors import ClubError, missing_extra
from club.rig.runtime import Runtime

_SYSROOT = "x86_64-conda-linux-gnu/sysroot"
_GLIBC = ("ld-*", "libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1")


@dataclass(frozen=True)
class Recipe:
    image: str
    packages: Sequence[str]
    download: str  # for the user to read
    files: Sequence[str]  # patterns under the install prefix; they keep their place, under /
    changes: Sequence[str]  # Dockerfile instructions


_LIBRARIES = (
    *("llama", "mtmd", "ggml", "stdc++", "gcc_s", "gomp", "omp.", "ssl", "crypto", "vulkan"),
    *("mkl_rt", "mkl_core", "mkl_intel_lp64", "mkl_sequential", "mkl_def", "mkl_avx2", "mkl_avx512", "mkl_mc3"),
)
ENGINE = Recipe(
    image="club-demo-engine:b9222",
    packages=("llama.cpp ==9222 cpu*",),
    download="llama.cpp b9222 (about 250 MB)",
    files=("bin/llama-server", *(f"lib/lib{name}*so*" for name in _LIBRARIES)),
    changes=("ENV MKL_THREADING_LAYER=SEQUENTIAL OMP_WAIT_POLICY=PASSIVE", 'ENTRYPOINT ["/bin/llama-server"]'),
)


def install(recipe: Recipe, cache: Path, progress: Progress) -> Path:
    """Returns the prefix, in which the programs also run without Docker."""
    prefix = cache / "conda" / recipe.image.replace(":", "-")
    if (prefix / "complete").exists():
        return prefix
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ClubError("unsupported_machine", f"{recipe.image} is built for x86-64 Linux only.", "Use such a machine.")
    try:
        import rattler
    except ImportError as error:
        raise missing_extra("demo", error) from None

    async def fetch() -> None:
        gateway = rattler.Gateway(cache_dir=cache / "conda" / "repodata")
        wanted = [*recipe.packages, "sysroot_linux-64 >=2.34"]
        found = await rattler.solve(["conda-forge"], wanted, gateway, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(found, prefix, cache_dir=cache / "conda" / "packages", show_progress=False)

    progress.working(f"Downloading {recipe.download} from conda-forge, once")
    try:
        asyncio.run(fetch())
    except Exception as error:  # noqa: BLE001 - rattler's errors share no base class
        message = f"Could not get {recipe.download} from conda-forge: {' '.join(str(error).split())[:300]}"
        raise ClubError("download_failed", message, "Check the network and the disk, then try again.") from None
    (prefix / "complete").touch()
    progress.done(f"Downloaded {recipe.download}")
    return prefix


def build(recipe: Recipe, runtime: Runtime, cache: Path, progress: Progress) -> None:
    prefix = install(recipe, cache, progress)
    progress.working(f"Making the image {recipe.image}")
    pack(prefix, recipe, runtime, {})
    progress.done(f"Made the image {recipe.image}")


def pack(prefix: Path, recipe: Recipe, runtime: Runtime, extra_files: Mapping[str, Path]) -> None:
    glibc = [path for pattern in _GLIBC for path in (prefix / _SYSROOT / "lib64").glob(pattern)]
    files = {str(path.relative_to(prefix)): path for pattern in recipe.files for path in prefix.glob(pattern)}
    files |= {f"lib64/{path.name}": path.resolve() for path in glibc} | dict(extra_files)
    import_files(runtime, recipe.image, files, ["ENV LD_LIBRARY_PATH=/lib:/lib64", *recipe.changes], prefix)


def import_files(
    runtime: Runtime, image: str, files: Mapping[str, Path], changes: Sequence[str], scratch_folder: Path
) -> None:
    """`files` maps a place in the image to a file or folder here. `changes` are Dockerfile instructions."""
    with tempfile.NamedTemporaryFile(dir=scratch_folder, suffix=".tar") as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for place, path in files.items():
                archive.add(path, place)
            tmp = tarfile.TarInfo("tmp")
            tmp.type = tarfile.DIRTYPE
            tmp.mode = 0o1777
            archive.addfile(tmp)
        file.flush()
        runtime.import_image(Path(file.name), image, changes)
