"""Home folders in which other tools keep models."""

import hashlib
import os
from pathlib import Path


def use_home(club, home, patch):
    """The command line sees this home, and none of the machine's own models."""
    home.mkdir(exist_ok=True)
    club.env = {name: value for name, value in club.env.items() if name not in ("HF_HOME", "HF_HUB_CACHE")} | {
        "HOME": str(home)
    }
    patch.setattr("club.weights.other_tools.SYSTEM_ROOT", home / "root")
    return home


def in_hub_cache(cache, repo, files, commit="a" * 40):
    """As Hugging Face's client lays them out. Returns the snapshot."""
    folder = cache / f"models--{repo.replace('/', '--')}"
    snapshot = folder / "snapshots" / commit
    for name, content in files.items():
        blob = folder / "blobs" / hashlib.sha256(content).hexdigest()
        link = snapshot / name
        for parent in (blob.parent, link.parent):
            parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(content)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return snapshot


def fingerprint(folder):
    """Changes when anything in it is written, linked to, added or deleted."""
    paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files)]
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_nlink) for path in paths}
