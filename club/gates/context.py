"""The server under test, and what one gate learns about it for the next."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from club.base.cached import cached_property
from club.base.waiting import wait_until
from club.engines.base import EngineStatus, Json
from club.engines.client import Client, TooSlow
from club.engines.replies import Reply
from club.gates.verdicts import Fail, Inconclusive
from club.rig.cards import Cards
from club.stacks.spec import StackSpec
from club.thinking.budget import QUICK_REACH, has_server_budget
from club.thinking.grammars import GrammarFile

T = TypeVar("T")
BUSY_LIMIT_S = 20  # how long one try queues behind other clients
_FOREIGN_REACH = 128  # tokens: about as far as the fire gate thinks
_HANG_UP_S = 2  # an engine notices within this time that a client has gone

# It repeats itself so that an n-gram drafter has something to look up.
QUESTION = "Plan how to add two numbers. First add two numbers, then check the sum of the two numbers."


def nonce() -> str:
    """A word that no model writes by chance."""
    return "Z" + "".join(secrets.choice("bcdfghjkmnpqrstvwxz") for _ in range(7))


def question(text: str = QUESTION) -> list[Json]:
    return [{"role": "user", "content": text}]


@dataclass(frozen=True)
class ContainerFacts:
    """What Docker and the driver know about one of club's stacks."""

    command: Sequence[str]
    cards: Sequence[str]
    weights_mib: int
    pids: Callable[[], set[int]]
    read_cards: Callable[[], Cards]
    free_before: Mapping[str, int]  # MiB by card, just before it started


@dataclass(frozen=True)
class PodFacts:
    """What a cluster knows about one of club's pods."""

    command: Sequence[str]
    has_cards: bool
    boot_log: Callable[[], str]


@dataclass
class GateContext:
    client: Client
    spec: StackSpec
    grammar: GrammarFile
    grammar_chosen: bool = False  # by the user, who then wants an answer about it rather than a skip
    container: ContainerFacts | PodFacts | None = None
    asks_to_think: bool = False  # for a caller that turns thinking on with each request
    times_grammar: bool = True  # whether `fire` also measures the grammar's speed
    is_brief: bool = False  # for an engine that has passed before: `fire` asks for a few tokens only
    bound_reply: Reply | None = None  # one that obeyed the grammar

    def thinking(self, is_needed: bool) -> Json:
        """If needed, it is left at the server's default, because that is what its clients get."""
        shown = self.client.template_thinking
        # Some templates open the think block only when told to, and otherwise leave it to the model.
        is_left_open = shown and not shown.is_off_by_default and shown.opened_when == {True}
        return {} if is_needed and not (self.asks_to_think or is_left_open) else self.client.thinking_fields(is_needed)

    def chat(self, max_tokens: int, text: str = QUESTION, **fields: object) -> Reply:
        return self.generate(max_tokens, {"messages": question(text), **fields})

    def generate(self, max_tokens: int, fields: Json) -> Reply:
        # Never fewer than 2 tokens: a one-token request can abort llama-server.
        body = {"temperature": 0, "max_tokens": max(2, max_tokens), **fields}
        before = self.client.status()
        try:
            reply = self.client.generate(body, self.limit_s(before))
        except TooSlow:
            raise self.why_slow(before) from None
        if reply.drafts is None and before and before.drafts:
            after = self.client.status()
            if after and after.drafts:
                return replace(reply, drafts=after.drafts.since(before.drafts))
        return reply

    def call(self, path: str, body: Json, read: Callable[[Any], T]) -> T:
        """For a request that is not a chat."""
        before = self.client.status()
        try:
            return self.client.call(path, self.client.naming_model(body), read, self.limit_s(before))
        except TooSlow:
            raise self.why_slow(before) from None

    def limit_s(self, status: EngineStatus | None) -> float:
        limit = self.spec.gate_timeout
        return min(limit, BUSY_LIMIT_S) if status and status.in_flight else limit

    def why_slow(self, before: EngineStatus | None) -> Fail | Inconclusive:
        """Tells a busy server from a dead one."""
        wait_until(lambda: not ((status := self.client.status()) and status.in_flight), _HANG_UP_S)
        after = self.client.status(limit_s=min(10, self.spec.gate_timeout))
        is_working = after and (after.progress is None or before is None or after.progress != before.progress)
        if after and is_working and (after.in_flight or (before and before.in_flight)):
            return Inconclusive("The server is busy with other clients.", "Run `club verify` when it is idle.")
        return Fail(
            f"The server took a request but finished no reply in {self.limit_s(before):g} s.",
            "Read its log. If it is only slow, raise the setting gate_timeout.",
        )

    @cached_property
    def has_budget(self) -> bool:
        """Probed on a stack of ours too, since an image or a template can set one behind club's back."""
        reach = QUICK_REACH if self.container else _FOREIGN_REACH
        return bool(self.spec.budget) or has_server_budget(self.client, self.generate, reach)
