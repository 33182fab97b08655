"""Images made from this machine's own files, with no base image and no registry."""

import os
import re
import subprocess
from pathlib import Path

from club.pull.demo.images import import_files

from support.tools import CACHE


def libraries_of(*programs):
    """The shared libraries that these programs load."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return [Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)]


def import_image(daemon, name, files, changes):
    import_files(daemon, name, {str(place): path for place, path in files.items()}, changes, CACHE)
