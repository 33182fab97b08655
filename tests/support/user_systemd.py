"""Gives the command line a home folder of its own, with a stand-in for that user's systemd."""

import subprocess
import sys
from contextlib import contextmanager

from support.tools import STANDINS, needs_program


@contextmanager
def user_systemd(club, home):
    programs = club.folder / "bin"
    programs.mkdir()
    home.mkdir(exist_ok=True)
    for name in ("systemctl", "loginctl"):
        script = f"#!/bin/sh\nexec '{sys.executable}' -IS '{STANDINS / 'user_systemd.py'}' {name} \"$@\"\n"
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    club.env |= {
        "HOME": str(home),
        "PATH": f"{programs}:{club.env['PATH']}",
        "REAL_SYSTEMCTL": needs_program("systemctl"),
    }
    try:
        yield home
    finally:
        subprocess.run([programs / "systemctl", "stop"], env=club.env, capture_output=True, check=False)
