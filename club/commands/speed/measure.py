"""Times workloads on a running server."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import mean, median

from club.base.progress import Progress, duration
from club.commands.reports.statistics import spread
from club.commands.speed.runs import Row
from club.commands.speed.sensors import Readings, Sensors
from club.commands.speed.timing import Timing, timed
from club.commands.speed.workloads import Workload
from club.engines.activity import share
from club.engines.client import Client
from club.gates.recall import new_password

USUAL_ROUNDS = 3
USUAL_TOKENS = 384
SHALLOW = 1024  # tokens of prompt
SPARE_TOKENS = 96  # a prompt's length is only aimed at
_FULL = 0.9


@dataclass
class _Samples:
    timings: list[Timing] = field(default_factory=list)
    total_tps: list[float] = field(default_factory=list)
    recalled: list[bool] = field(default_factory=list)
    readings: Readings = field(default_factory=Readings)


def rising_depths(context: int) -> list[int]:
    deepest = int(context * _FULL)
    doubled = (SHALLOW << step for step in range(15))
    return [*(depth for depth in doubled if deepest / 20 < depth < deepest * 0.8), deepest]


@dataclass(frozen=True)
class Meter:
    client: Client
    sensors: Sensors
    progress: Progress
    rounds: int = USUAL_ROUNDS
    tokens: int = USUAL_TOKENS

    @property
    def shallow(self) -> int:
        return min(SHALLOW, (self.client.context or 2 * SHALLOW) // 2)

    def warm_up(self, workloads: Sequence[Workload]) -> None:
        """It also compiles the grammar."""
        self.progress.working("Warming up")
        for workload in {workload.grammar: workload for workload in workloads}.values():
            self._once(workload, self.shallow, 1, _Samples())

    def usual(self, workloads: Sequence[Workload], streams: int = 1) -> list[Row]:
        """The workloads take turns, so that a card that warms up slows them all alike."""
        samples = [_Samples() for _ in workloads]
        turns = [*zip(workloads, samples, strict=True)] * self.rounds
        began = time.monotonic()
        for done, (workload, its_samples) in enumerate(turns):
            left = f", about {duration((time.monotonic() - began) / done * (len(turns) - done))} left" if done else ""
            self.progress.working("Measuring", f"{done + 1} of {len(turns)}{left}")
            self._once(workload, self.shallow, streams, its_samples)
        return [_row(workload, streams, its, at_depth=False) for workload, its in zip(workloads, samples, strict=True)]

    def at_depth(self, workloads: Sequence[Workload], depth: int) -> Iterator[Row]:
        """Once each, since a long prompt takes minutes."""
        for workload in workloads:
            self.progress.working(f"Measuring {workload.task} at {depth:,} tokens")
            samples = _Samples()
            self._once(workload, depth, 1, samples)
            yield _row(workload, 1, samples, at_depth=True)

    def _once(self, workload: Workload, depth: int, streams: int, samples: _Samples) -> None:
        password = new_password()
        context = self.client.context
        tokens = max(2, min(self.tokens, context - depth - SPARE_TOKENS)) if context else self.tokens
        bodies = [workload.request(self.client, depth, tokens, password) for _ in range(streams)]
        began = time.monotonic()
        with self.sensors.watching(samples.readings):
            timings = [timed(self.client, bodies[0])] if streams == 1 else _together(self.client, bodies)
            seconds = time.monotonic() - began
        samples.timings += timings
        samples.total_tps.append(sum(timing.reply.completion_tokens for timing in timings) / seconds)
        samples.recalled += [password in (each.reply.reasoning + each.reply.content).lower() for each in timings]


def _together(client: Client, bodies: Sequence[dict[str, object]]) -> list[Timing]:
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(partial(timed, client), bodies))


def acceptance(timings: Sequence[Timing]) -> float | None:
    drafts = [timing.reply.drafts for timing in timings if timing.reply.drafts]
    return share(sum(each.accepted for each in drafts), sum(each.drafted for each in drafts))


def _row(workload: Workload, streams: int, samples: _Samples, at_depth: bool) -> Row:
    timings = samples.timings
    readings = samples.readings
    prefill = [timing.prefill_tps for timing in timings]
    decode = [round(tps, 2) for timing in timings if (tps := timing.decode_tps)]
    decode_tps = round(median(decode), 2) if decode else None
    total_tps = round(median(samples.total_tps), 2) if streams > 1 else None
    watts = round(mean(readings.watts), 1) if readings.watts else None
    return Row(
        workload=workload.task,
        grammar=workload.grammar,
        streams=streams,
        depth=round(median(timing.prompt_tokens for timing in timings)),
        prefill_tps=round(median(prefill), 2),
        decode_tps=decode_tps,
        total_tps=total_tps,
        ttft_s=round(median(timing.ttft_s for timing in timings), 4),
        prefill_spread=spread(prefill),
        decode_spread=spread(decode),
        decode_samples=tuple(decode),
        draft_acceptance=acceptance(timings),
        recalled=all(samples.recalled) if at_depth else None,
        vram_mib=max(readings.used_mib, default=None),
        margin_mib=min(readings.free_mib, default=None),
        watts=watts,
        tokens_per_joule=share(total_tps or decode_tps, watts),
    )
