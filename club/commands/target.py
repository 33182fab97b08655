"""The server that a command talks to: one of club's stacks, or the one at a URL."""

from contextlib import suppress
from dataclasses import dataclass, field

from club.commands.context import Context
from club.engines.client import Client, base_url
from club.errors import BadInput, ClubError
from club.stacks.spec import StackSpec
from club.stacks.stack import Stack
from club.variants.overrides import Override
from club.variants.tasks import does_not_chat


@dataclass(frozen=True)
class Target:
    client: Client
    stack: Stack | None

    @property
    def spec(self) -> StackSpec:
        return self.stack.spec if self.stack else StackSpec()


@dataclass(frozen=True)
class Server:
    """As the user named it. With nothing given, the only running stack that chats."""

    stack: str | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)

    def key(self, context: Context) -> str | None:
        api_key = _parse_key(self.api_key, "--api-key")
        context.secrets.add([api_key])
        return api_key

    def find(self, context: Context, *, must_chat: bool = True) -> Target:
        if self.stack and self.url:
            raise BadInput("usage", "A stack and --url cannot be combined.", "Give one of them.")
        api_key = self.key(context)
        if self.url is None:
            stacks = context.session().read_stacks()
            return _target_of(stacks.select_chat(self.stack) if must_chat else stacks.select_one(self.stack), api_key)
        url = base_url(self.url)
        if stack := _stack_at(context, url):
            if must_chat and stack.spec.task != "chat":
                raise does_not_chat(stack.variant, stack.spec.task)
            return _target_of(stack, api_key)
        from_environment = context.environment().get("CLUB_API_KEY")
        return Target(Client(url, api_key or _parse_key(from_environment, "CLUB_API_KEY")), None)


def _target_of(stack: Stack, api_key: str | None) -> Target:
    return Target(stack.client(api_key), stack)


def _parse_key(given: str | None, source: str) -> str | None:
    secret = Override("api_key", given, source).value() if given else None
    return str(secret.value) if secret else None


def _stack_at(context: Context, url: str) -> Stack | None:
    """What club knows about its own stack, such as a budget that a grammar would crash, holds under --url too."""
    with suppress(ClubError):
        for stack in context.session().read_stacks().running:
            if stack.url == url.replace("//localhost:", "//127.0.0.1:"):
                return stack
    return None
