"""Follows Docker's events, so that a container that is stopped, paused or replaced by hand is noticed at once."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from club.stacks.session import Session
from club.stacks.spec import HOME_LABEL

_RECONNECT_S = 1


def follow_events(session: Session, on_event: Callable[[str, str], None]) -> None:
    """Calls `on_event` in the event loop with a container's id and the action; with empty ones if some may be lost."""
    loop = asyncio.get_running_loop()

    def follow() -> None:
        while not loop.is_closed():
            with suppress(Exception):  # a daemon that goes away can break the stream in many ways
                events = session.runtime.events(f"{HOME_LABEL}={session.home.label}")
                loop.call_soon_threadsafe(on_event, "", "")
                for container_id, action in events:
                    loop.call_soon_threadsafe(on_event, container_id, action)
            time.sleep(_RECONNECT_S)

    threading.Thread(target=follow, daemon=True).start()
