"""The gateways that are running. Each keeps a file in the state folder locked for as long as it lives."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from club.base import stored
from club.base.files import try_lock
from club.base.paths import Home

DEFAULT_PORT = 8008
KEY_VARIABLE = "CLUB_GATEWAY_KEY"


class RunningGateway(msgspec.Struct, frozen=True, kw_only=True):
    format: int = stored.FORMAT
    address: str
    port: int
    has_key: bool


@contextmanager
def announced(home: Home, gateway: RunningGateway) -> Iterator[None]:
    """On a full disk the gateway serves all the same, though other commands cannot find it."""
    path = home.state / "gateways" / f"{gateway.address}-{gateway.port}.json"
    with ExitStack() as cleanup:
        with suppress(OSError):
            stored.save(path, gateway)
            cleanup.callback(path.unlink, missing_ok=True)
            fcntl.flock(cleanup.enter_context(path.open("rb")), fcntl.LOCK_EX)
        yield


def running_gateways(home: Home) -> list[RunningGateway]:
    found = []
    for path in sorted((home.state / "gateways").glob("*.json")):
        with suppress(OSError), path.open("rb") as file:
            if not try_lock(file.fileno(), fcntl.LOCK_SH) and (
                gateway := stored.load_if_possible(path, RunningGateway)
            ):
                found.append(gateway)
    return found
