"""The dashboard's downloads. They touch no stack, so they run beside the supervisor's turns and hold up none."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from club import events
from club.backend.options import SwitchOptions
from club.base.progress import Progress
from club.commands.context import Context
from club.commands.launch import resolve_as_last_run
from club.errors import ClubError, system_error
from club.gateway.background import in_background
from club.gateway.refusal import Refusal
from club.local.backend import on_cpu_without_driver
from club.pull.variant import Puller

_KEPT = 5
_LAST_WAIT_S = 2


@dataclass
class Download:
    variant: str
    began_at: float = field(default_factory=time.time)
    state: Literal["running", "done", "cancelled", "failed"] = "running"
    text: str = "Starting"
    detail: str = ""
    share: float | None = None  # of the file or the image that `text` names
    warnings: list[str] = field(default_factory=list)
    is_cancelled: bool = False  # it ends at its next report of progress

    def follow(self, event: events.Event) -> None:
        if self.is_cancelled:
            raise KeyboardInterrupt  # which leaves what Ctrl-C leaves: a part that the next pull resumes
        if isinstance(event, events.Working):
            self.text = event.text
            self.detail = event.detail
            self.share = event.share
        elif isinstance(event, events.Warned) and event.text not in self.warnings:
            self.warnings.append(event.text)

    def end(self, state: Literal["done", "cancelled", "failed"], text: str) -> None:
        self.text = text
        self.detail = ""
        self.share = None
        self.state = state


class Downloads:
    def __init__(self, context: Context) -> None:
        self.recent: list[Download] = []  # the latest first
        self._context = context
        self._work: asyncio.Future[None] | None = None

    def start(self, variant: str) -> None:
        """One at a time, since variants share files. Raises Refusal."""
        if self._work and not self._work.done():
            raise Refusal(409, "busy", f"The download of {self.recent[0].variant} is still under way.")
        download = Download(variant)
        self.recent = [download, *(each for each in self.recent if each.variant != variant)][:_KEPT]
        self._work = in_background(partial(self._run, download))

    def cancel(self, variant: str) -> None:
        for download in self.recent:
            if download.variant == variant and download.state == "running":
                download.is_cancelled = True

    async def close(self) -> None:
        """Gives a download the time to note its part as club's, so that `club rm` can remove it."""
        if self._work:
            self.cancel(self.recent[0].variant)
            await asyncio.wait([self._work], timeout=_LAST_WAIT_S)

    def _run(self, download: Download) -> None:
        """Gets the files of the variant as it last ran, since that is how a button starts it. Blocks."""
        context = Context(self._context.home, self._context.env_file, Progress(download.follow))
        context.use(self._context.runtime, self._context.host)
        session = context.session()
        try:
            resolver, resolved, _ = resolve_as_last_run(context, download.variant, (), SwitchOptions(), ())
            Puller(session, on_cpu_without_driver(session, resolver, resolved), resolver.environment).pull()
            download.end("done", "It has all its files.")
        except KeyboardInterrupt:
            download.end("cancelled", "The next download goes on from here.")
        except (ClubError, OSError) as failure:
            error = system_error(failure) if isinstance(failure, OSError) else failure
            download.end("failed", context.secrets.hide(f"{error} {error.problem.hint}"))
        except Exception as bug:  # noqa: BLE001 - or the page would show it as running for ever
            download.end("failed", context.secrets.hide(f"club itself failed: {bug!r}"))
