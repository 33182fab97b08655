"""Steps that only help: progress, history, reading ahead, diagnosis. None of them may fail a switch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from club.errors import ClubError


@contextmanager
def optional_step() -> Iterator[None]:
    try:
        yield
    except (ClubError, OSError):
        pass
    except Exception:
        if os.environ.get("CLUB_DEBUG"):
            raise
