"""The server that a command talks to: a stack of ours, or the one at --url."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from club.base.paths import Home
from club.base.progress import Progress
from club.engines.client import Client, base_url
from club.errors import BadInput, ClubError
from club.rig.docker import DockerRuntime
from club.settings.environment import Environment
from club.stacks.session import Session
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack, find_stacks
from club.stacks.status import one_stack
from club.variants.overrides import Override

F = TypeVar("F", bound=Callable[..., Any])


def target_options(command: F) -> F:
    url = click.option("--url", metavar="URL", help="Any vLLM or llama.cpp server, instead of club's stack.")
    key = click.option("--api-key", metavar="KEY", help="Its key; CLUB_API_KEY keeps it out of your shell's history.")
    return url(key(command))


@dataclass(frozen=True)
class Target:
    client: Client
    stack: Stack | None

    @property
    def spec(self) -> StackSpec:
        return self.stack.spec if self.stack else StackSpec()


def find_target(name: str | None, url: str | None, api_key: str | None) -> Target:
    if name and url:
        raise BadInput("usage", "A stack and --url cannot be combined.", "Give one of them.")
    if api_key:
        api_key = _checked_key(api_key, "--api-key")
    if url is None:
        stack: Stack | None = one_stack(Session(Home.locate(), DockerRuntime(), Progress()), name)
    else:
        url = base_url(url)
        stack = _ours_at(url)
    if stack:
        return Target(Client(stack.url, api_key or stack.api_key, stack.engine), stack)
    from_environment = Environment.here(Home.locate()).get("CLUB_API_KEY")
    if from_environment and not api_key:
        api_key = _checked_key(from_environment, "CLUB_API_KEY")
    return Target(Client(str(url), api_key), None)


def _checked_key(given: str, source: str) -> str | None:
    secret = Override("api_key", given, source).value()
    return str(secret.value) if secret else None


def _ours_at(url: str) -> Stack | None:
    """What club knows about its own stack, such as a budget that a grammar would crash, holds under --url too."""
    with suppress(ClubError):
        for stack in find_stacks(DockerRuntime(), Home.locate()).values():
            if stack.container.is_up and stack.url == url.replace("//localhost:", "//127.0.0.1:"):
                return stack
    return None
