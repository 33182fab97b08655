"""Times one streamed reply. Tokens are counted by the server."""

import time
from dataclasses import dataclass, replace

from club.engines.base import Json
from club.engines.client import Client
from club.engines.replies import Reply, cached_tokens
from club.engines.streams import Piece

_SILENCE_S = 1800  # a whole context may have to be read first


@dataclass(frozen=True)
class Timing:
    reply: Reply
    ttft_s: float
    seconds: float

    @property
    def prompt_tokens(self) -> int:
        return int(self.reply.usage.get("prompt_tokens", 0))

    @property
    def prefill_tps(self) -> float:
        """By the server's clock where it tells, and otherwise by the client's. Cached tokens do not count."""
        computed = self.prompt_tokens - cached_tokens(self.reply.usage)
        return float(self.reply.timings.get("prompt_per_second") or computed / self.ttft_s)

    @property
    def decode_tps(self) -> float | None:
        tokens = self.reply.completion_tokens - 1
        writing_s = self.seconds - self.ttft_s
        if tokens < 1 or writing_s <= 0:
            return None
        return float(self.reply.timings.get("predicted_per_second") or tokens / writing_s)


def timed(client: Client, body: Json) -> Timing:
    first_at: list[float] = []

    def note(_: Piece) -> None:
        first_at[:] = first_at or [time.monotonic()]

    before = client.status()
    began = time.monotonic()
    reply = client.stream(body, _SILENCE_S, note)
    ended = time.monotonic()
    if reply.drafts is None and before and before.drafts and (after := client.status()) and after.drafts:
        reply = replace(reply, drafts=after.drafts.since(before.drafts))
    return Timing(reply, (first_at[0] if first_at else ended) - began, ended - began)
