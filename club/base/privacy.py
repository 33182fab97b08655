"""Closes a home's state to other users, where an earlier release or the user left it open."""

import os
from contextlib import suppress
from pathlib import Path

from club.base.files import make_private
from club.base.paths import COPIES_FOLDER, SAVED_FILE, Home


def make_state_private(home: Home) -> None:
    """The folder itself comes last, so that its mode tells whether the work is done."""
    with suppress(OSError):
        if home.state.stat().st_mode & 0o077:
            make_private(home.config / SAVED_FILE)
            _make_all_private(home.state)


def _make_all_private(state: Path) -> None:
    for parent, folders, files in os.walk(state):
        if Path(parent).relative_to(state).match(f"stacks/*/{COPIES_FOLDER}"):
            folders.clear()  # containers mount these copies, and may read them as another user
            continue
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not path.is_symlink():
                make_private(path)
    make_private(state)
