"""Pulls an image."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from club.base.progress import Progress, amount
from club.engines.failures import HOST_FAILURES, recognise
from club.errors import ClubError
from club.rig.runtime import DockerLost, Runtime

ROOM_BYTES = 30 * 10**9  # a generous allowance for a CUDA image, whose size no registry tells before the pull


def pull_image(runtime: Runtime, image: str, variant: str, progress: Progress) -> None:
    free = docker_free_bytes(runtime)
    if free is not None and free < ROOM_BYTES:
        progress.warn(f"Docker's disk has {amount(free)} free, which may be too little for a CUDA image.")
    progress.working(f"Pulling {image}")
    try:
        for done, total in runtime.pull(image):
            if done < total:
                progress.working(f"Pulling {image}", f"{amount(done)} of {amount(total)}", done / total)
            else:
                progress.working(f"Pulling {image}", "unpacking")
    except DockerLost:
        raise
    except ClubError as error:
        known = recognise(str(error), HOST_FAILURES, variant)
        message = f"{image}: {known.message}" if known else str(error)
        hint = known.hint if known else "Check the name and the network; a private image needs `docker login`."
        raise ClubError(known.code if known else "pull_failed", message, hint) from None
    progress.done(f"Pulled {image}")


def docker_free_bytes(runtime: Runtime) -> int | None:
    """None where Docker's folder is out of sight, as under Docker Desktop."""
    with suppress(OSError, KeyError):
        return shutil.disk_usage(image_folder(runtime.info())).free
    return None


def image_folder(info: Mapping[str, Any], containerd_config: Path = Path("/etc/containerd/config.toml")) -> Path:
    """With the containerd image store, the default from Docker 29 on, images are not under Docker's own folder."""
    uses_containerd = ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ())
    is_dockers_own = "/docker/containerd/" in (info.get("Containerd") or {}).get("Address", "")
    if not uses_containerd or is_dockers_own:
        return Path(info["DockerRootDir"])
    with suppress(OSError):
        top_level = re.split(r"(?m)^\s*\[", containerd_config.read_text(errors="replace"))[0]
        if root := re.search(r"""(?m)^\s*root\s*=\s*["'](.+?)["']""", top_level):
            return Path(root[1])
    return Path("/var/lib/containerd")
