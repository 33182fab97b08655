"""Runs gates in order. A failure counts only when a second try confirms it."""

from collections.abc import Callable, Sequence
from types import MappingProxyType

from tenacity import Retrying, retry_if_result, wait_fixed

from club.base.progress import Progress
from club.engines.client import NoAnswer, ServerError
from club.events import GateFinished
from club.gates import budget, cache, gpu, grammar, infill, mtp, recall, retrieval, serves, tools, vision
from club.gates.context import GateContext
from club.gates.verdicts import Fail, GateResult, Inconclusive, PassWithWarning, Skip
from club.gbnf.dialect import GrammarError

Gate = Callable[[GateContext], str | PassWithWarning]
GATES = MappingProxyType(
    {
        gate.__name__: gate
        for gate in (
            *(serves.serves, gpu.gpu, grammar.parse, grammar.fire, mtp.mtp),
            *(budget.budget, recall.recall, cache.cache, tools.tools, vision.vision),
            *(retrieval.embeds, retrieval.reranks, infill.infills),
        )
    }
)
_NEEDS = MappingProxyType({"fire": "parse"})
_TRIES = 3


def run_gates(context: GateContext, names: Sequence[str], progress: Progress) -> list[GateResult]:
    results: dict[str, GateResult] = {}
    for name in (name for name in GATES if name in names):
        progress.working(f"Gate {name}")
        result = _blocked(name, results) or _confirmed(name, GATES[name], context)
        results[name] = result
        progress.emit(GateFinished(name, result.status, result.detail))
    return list(results.values())


def _blocked(name: str, results: dict[str, GateResult]) -> GateResult | None:
    for needed in ("serves", _NEEDS.get(name)):
        earlier = results.get(needed or "")
        if earlier and earlier.status == "fail":
            return GateResult(name, "skip", f"{needed} failed")
        if earlier and earlier.status == "inconclusive":
            return GateResult(name, "inconclusive", f"not tried, as {needed} was inconclusive", earlier.hint)
    return None


def _confirmed(name: str, gate: Gate, context: GateContext) -> GateResult:
    tries: list[GateResult] = []

    def attempt() -> GateResult:
        tries.append(_once(name, gate, context))
        return tries[-1]

    def failed_twice() -> bool:
        return sum(result.status == "fail" for result in tries) == 2

    result: GateResult = Retrying(
        retry=retry_if_result(lambda result: result.status in ("fail", "inconclusive")),
        stop=lambda state: failed_twice() or len(tries) == _TRIES,
        wait=wait_fixed(0.05),
        retry_error_callback=lambda _: tries[-1],
    )(attempt)
    if result.status == "fail" and not failed_twice():
        return GateResult(name, "inconclusive", f"It failed only once: {result.detail}", result.hint)
    return result


def _once(name: str, gate: Gate, context: GateContext) -> GateResult:
    if name in context.spec.skip_gates.split():
        return GateResult(name, "skip", "it is in skip_gates")
    try:
        evidence = gate(context)
    except Skip as skip:
        return GateResult(name, "skip", skip.detail)
    except Inconclusive as unsure:
        return GateResult(name, "inconclusive", unsure.detail, unsure.hint)
    except Fail as fail:
        return GateResult(name, "fail", fail.detail, fail.hint)
    except GrammarError as error:
        return GateResult(name, "fail", f"{context.grammar.name} cannot be used: {error}", error.findings[0].fix)
    except ServerError as error:
        proves_nothing = isinstance(error, NoAnswer) or error.status == 429
        return GateResult(name, "inconclusive" if proves_nothing else "fail", str(error), error.problem.hint)
    if isinstance(evidence, PassWithWarning):
        return GateResult(name, "pass", evidence.detail, evidence.warning)
    return GateResult(name, "pass", evidence)
