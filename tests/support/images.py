"""Images made from this machine's own files, with no base image and no registry."""

import os
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

from support.tools import CACHE


def libraries_of(*programs):
    """The shared libraries that these programs load."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return [Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)]


def import_image(daemon, name, files, changes):
    """`files` maps a place in the image to a file or folder here. `changes` are Dockerfile instructions."""
    with tempfile.NamedTemporaryFile(dir=CACHE, suffix=".tar") as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for place, path in files.items():
                archive.add(path, str(place))
            scratch = tarfile.TarInfo("tmp")
            scratch.type = tarfile.DIRTYPE
            scratch.mode = 0o1777
            archive.addfile(scratch)
        file.flush()
        daemon.import_image(Path(file.name), name, changes)
