"""Outlasts a network that drops, and a hub that asks for a pause."""

import time
from collections.abc import Callable
from typing import TypeVar

from club.base.progress import Progress, duration
from club.errors import ClubError

T = TypeVar("T")
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 5
_LONGEST_RETRY_AFTER_S = 900


class Dropped(ClubError):
    """A failure that may pass."""

    status: int | None = None  # None if no HTTP answer came
    retry_after_s: float = 0


def retrying(attempt: Callable[[], T], patience_s: float, progress: Progress, reached: Callable[[], int] = int) -> T:
    """Gives up once `reached` has not grown for `patience_s`. A pause that the hub asks for does not count."""
    furthest = -1
    pause_s = _FIRST_PAUSE_S
    deadline = extension_s = 0.0
    while True:
        try:
            return attempt()
        except Dropped as dropped:
            if reached() > furthest:
                furthest = reached()
                pause_s = _FIRST_PAUSE_S
                deadline = time.monotonic() + patience_s
                extension_s = _LONGEST_RETRY_AFTER_S
            extension_s -= dropped.retry_after_s
            deadline += dropped.retry_after_s
            if extension_s < 0:
                hint = f"It asks for a pause of {duration(dropped.retry_after_s)}. Try again then: it resumes."
                raise ClubError(dropped.problem.code, str(dropped), hint) from None
            if time.monotonic() >= deadline:
                raise
            progress.working(f"{dropped} Trying again", f"for up to {duration(deadline - time.monotonic())}")
            time.sleep(max(pause_s, dropped.retry_after_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
