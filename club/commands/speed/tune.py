"""`club tune`: boots and measures each candidate, and names the fastest that is faster beyond the noise."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean, median

import msgspec

from club.base import stored
from club.base.optional import optional_step
from club.base.secrets import Secrets
from club.commands.reports.statistics import real_change
from club.commands.speed.measure import Meter
from club.commands.speed.sensors import Sensors
from club.commands.speed.workloads import workloads_for
from club.errors import BadInput, ClubError, Refused
from club.local.trials import Trials, trials
from club.rig.runtime import DockerLost
from club.stacks.session import Session
from club.variants.resolved import ResolvedVariant

_RESUMES_FOR_S = 24 * 3600
Changes = Mapping[str, str]


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, str]  # empty for the baseline
    outcome: str  # baseline, faster, no_gain, slower, skipped, crashed, failed_gate; or planned, for a dry run
    decode_tps: float | None = None
    gain: float | None = None  # over the baseline; 0 within the noise
    cause: str | None = None


class _Result(msgspec.Struct, frozen=True):
    samples: tuple[float, ...] = ()  # one for each round, over all workloads
    failure: str | None = None
    cause: str | None = None


class _Progress(msgspec.Struct):
    format: int = stored.FORMAT
    key: str = ""
    began: float = 0
    results: list[_Result] = []  # the baseline's first


@dataclass(frozen=True)
class Tuner:
    session: Session
    resolve: Callable[[Changes], ResolvedVariant]
    rounds: int
    tokens: int

    def run(self, name: str, tried: Sequence[Changes], key: str, queue: bool) -> list[Candidate]:
        """The baseline comes first. `key` tells whether an unfinished run was of the same."""
        path = self.session.home.state / "tune.json"
        with trials(self.session, f"tune {name}", queue) as rig:
            saved = stored.load_if_possible(path, _Progress)
            if saved and saved.key == key and time.time() - saved.began < _RESUMES_FOR_S:
                self.session.progress.note(f"Resuming: {len(saved.results)} of {len(tried) + 1} are measured already.")
            else:
                saved = _Progress(key=key, began=time.time())
            for changes in [{}, *tried][len(saved.results) :]:
                saved.results.append(self._try(rig, changes) if saved.results else self._baseline(rig))
                with optional_step():
                    stored.save(path, saved)
            first, *results = saved.results
            baseline = (*first.samples, *self._baseline(rig).samples)
            candidates = [_judged(changes, result, baseline) for changes, result in zip(tried, results, strict=True)]
            self._confirm_winner(rig, candidates, results, baseline)
            path.unlink(missing_ok=True)
        return [Candidate({}, "baseline", round(median(baseline), 2), 0), *candidates]

    def _confirm_winner(
        self, rig: Trials, candidates: list[Candidate], results: list[_Result], baseline: Sequence[float]
    ) -> None:
        """Of many candidates, one may be fastest by luck. So it is measured again, and judged by both."""
        confirmed: set[int] = set()
        while (winner := best(candidates)) and (index := candidates.index(winner)) not in confirmed:
            again = self._try(rig, winner.settings)
            both = msgspec.structs.replace(again, samples=(*results[index].samples, *again.samples))
            candidates[index] = _judged(winner.settings, both, baseline)
            confirmed.add(index)

    def _baseline(self, rig: Trials) -> _Result:
        try:
            return _Result(self._measure(rig, {}))
        except (Refused, BadInput, DockerLost):
            raise
        except ClubError as error:
            raise ClubError(error.problem.code, f"The variant itself failed. {error}", error.problem.hint) from None

    def _try(self, rig: Trials, changes: Changes) -> _Result:
        try:
            return _Result(self._measure(rig, changes))
        except DockerLost:
            raise
        except ClubError as error:
            cause = self.session.progress.secrets.hide(str(error))
            self.session.progress.warn(f"{describe(changes)} is out. {cause}")
            failure = "failed_gate" if error.problem.code == "gate_failed" else "crashed"
            return _Result((), "skipped" if isinstance(error, Refused | BadInput) else failure, cause)

    def _measure(self, rig: Trials, changes: Changes) -> tuple[float, ...]:
        progress = self.session.progress
        progress.note(f"Trying {describe(changes)}")
        with rig.booted(self.resolve(changes)) as stack:
            client = stack.client()
            meter = Meter(client, Sensors(self.session.host, ()), progress, self.rounds, self.tokens)
            workloads = workloads_for(client, stack.spec)
            workloads = [each for each in workloads if each.grammar is None or "fire" in stack.spec.gates.split()]
            meter.warm_up(workloads)
            rows = meter.usual(workloads)
        samples = tuple(map(harmonic_mean, zip(*(row.decode_samples for row in rows), strict=False)))
        if not samples:
            raise ClubError("no_tokens", "Its replies were too short to time.", "See `club speed`.")
        progress.done(f"{describe(changes)}: {median(samples):,.1f} tokens a second")
        return samples


def describe(changes: Changes) -> str:
    return " ".join(f"{key}={Secrets().hide_in_setting(value)}" for key, value in changes.items()) or "the baseline"


def _judged(changes: Changes, result: _Result, baseline: Sequence[float]) -> Candidate:
    if result.failure:
        return Candidate(dict(changes), result.failure, cause=result.cause)
    gain = real_change(baseline, result.samples)
    outcome = "faster" if gain > 0 else "slower" if gain < 0 else "no_gain"
    return Candidate(dict(changes), outcome, round(median(result.samples), 2), gain)


def best(candidates: Sequence[Candidate]) -> Candidate | None:
    faster = [candidate for candidate in candidates if candidate.outcome == "faster"]
    return max(faster, key=lambda candidate: candidate.gain or 0, default=None)
