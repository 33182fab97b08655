"""The requests under way, so that the gateway can end some of them with a reason."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from club.gateway.refusal import Refusal


class InFlight:
    def __init__(self) -> None:
        self._containers: dict[asyncio.Task[object], str | None] = {}
        self._reasons: dict[asyncio.Task[object], Refusal] = {}

    def __bool__(self) -> bool:
        return bool(self._containers)

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Raises the Refusal that `cut` was given."""
        task = _this_task()
        self._containers[task] = None
        try:
            yield
        except asyncio.CancelledError:
            if task not in self._reasons:
                raise
            raise self._reasons[task] from None
        finally:
            del self._containers[task]
            self._reasons.pop(task, None)

    def sent_to(self, container_id: str) -> None:
        self._containers[_this_task()] = container_id

    def cut(self, reason: Refusal, container_id: str | None = None) -> None:
        """Ends the requests to this container, or all."""
        for task, its_container in self._containers.items():
            if container_id in (None, its_container):
                self._reasons[task] = reason
                task.cancel()


def _this_task() -> "asyncio.Task[object]":
    task = asyncio.current_task()
    assert task is not None
    return task
