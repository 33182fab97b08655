"""How well `club fit` predicts real rigs. Each row is judged by constants that were fitted without it."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from club.base.paths import Home
from club.engines.memory import MIB, GpuMemory
from club.fit.facts import forecast_of
from club.fit.forecast import Forecast
from club.fit.named_cards import named_cards
from club.settings.environment import Environment
from club.settings.values import MAX_CONTEXT
from club.variants.overrides import Override
from club.variants.resolve import Resolver

_COLUMNS = {"ctx": "context", "kv_type": "kv_cache", "gpu_count": "cards", "max_seqs": "slots", "vision": "vision"}
# The vLLM rows ran with prefix caching, on engines that sized their pool from utilisation alone.
_ENGINES = {
    "vllm": ("vllm/long-text", "batch", {"image": "vllm/vllm-openai:v0.24.0", "prefix_caching": "on"}),
    "llamacpp": ("llamacpp/mtp", "micro_batch", {"projector": "qwen3.6-27b-gguf/mmproj-F16.gguf"}),
}
_QWEN_38 = "qwen3.8-27b/llamacpp/bounded-thinking"
# MiB on the cards. The sources give no size for the other GGUFs, so they count as ours.
_OTHER_WEIGHTS_MIB = {
    "official-fp8": 29e9 / MIB,
    "qwen3.8-UD-Q4_K_M": 16_564_259_744 / MIB - 682,  # the embeddings stay in RAM, and are taken to be Q4_K
}
_FITTED_WEIGHTS = ("autoround", "unsloth", "qwen3.8")  # those whose size is known
_BEFORE_MTP_WAS_MERGED = "b9000"


@dataclass(frozen=True)
class Point:
    row: dict[str, str]
    forecast: Forecast
    space: GpuMemory

    @property
    def booted(self) -> bool:
        return self.row["outcome"].startswith("boots")

    @property
    def needed_mib(self) -> float | None:
        """What the boot needed, where the row tells."""
        row = self.row
        forecast = self.forecast
        use = self.forecast.use
        if row["engine"] == "llamacpp":
            free_at_boot = row["free_mib"] and self.space.free_mib - int(row["free_mib"])
            return float(row["vram_used_mib"] or free_at_boot or 0) or None
        if row["kv_avail_gib"]:
            pool = float(row["kv_avail_gib"]) * 1024
        elif row["engine_max_ctx"]:
            pool = forecast.but(context=int(row["engine_max_ctx"])).use.pool
        elif row["max_concurrency"]:
            pool = float(row["max_concurrency"]) * use.pool
        else:
            return None
        return forecast.rule.room(forecast.settings, self.space) - pool + use.pool

    def context_error(self, forecast: Forecast) -> float | None:
        """Against vLLM's own estimate of the longest context, or else against the tokens that its pool holds."""
        if self.row["engine_max_ctx"]:
            return (
                replace(forecast, max_context=MAX_CONTEXT).largest_booting(self.space) / int(self.row["engine_max_ctx"])
                - 1
            )
        if self.row["max_concurrency"]:
            return (1 + forecast.headroom(self.space) / forecast.use.pool) / float(self.row["max_concurrency"]) - 1
        return None


def read_points() -> tuple[list[Point], list[str]]:
    """The points, and the ids of the rows that lack the context or the utilisation."""
    lines = Path(__file__).with_name("vram-points.csv").read_text().splitlines()
    points = []
    unusable = []
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        if not row["ctx"] or (row["engine"] == "vllm" and not row["mem_util"]):
            unusable.append(row["id"])
            continue
        variant, batch, fixed = _ENGINES[row["engine"]]
        columns = _COLUMNS | {"batch_tokens": batch, "mem_util": "gpu_memory_utilization"}
        given = {key: row[column] for column, key in columns.items() if row[column]} | fixed
        given["draft"] = row["drafter"].removeprefix("mtp").replace("none", "0")
        if row["engine"] == "llamacpp":
            build = row["engine_version"].replace("PR-22673 build", _BEFORE_MTP_WAS_MERGED)
            given["image"] = f"ghcr.io/ggml-org/llama.cpp:server-cuda-{build}"
            variant = _QWEN_38 if row["weights"].startswith("qwen3.8") else variant
        flags = [Override(key, value, "the row") for key, value in given.items()]
        forecast = forecast_of(Resolver(Home(*[Path("/nonexistent")] * 4), Environment({}), flags).resolve(variant))
        if mib := _OTHER_WEIGHTS_MIB.get(row["weights"]):
            forecast = replace(forecast, load=replace(forecast.load, weights_mib=mib))
        points.append(Point(row, forecast, named_cards(row["gpu"])[0]))
    return points, unusable


def fitted(points: Sequence[Point]) -> Any:
    """The engine's rule with the constants that suit these points best, by least squares."""
    known = [point for point in points if point.needed_mib and point.row["weights"].startswith(_FITTED_WEIGHTS)]
    rule: Any = points[0].forecast.rule
    zero = dict.fromkeys((field.name for field in fields(rule)), 0)

    def boot(point: Point, **constants: float) -> float:
        return replace(point.forecast, rule=replace(rule, **zero | constants)).use.boot

    effects = [[boot(point, **{name: 1}) - boot(point) for name in zero] for point in known]
    unexplained = [(point.needed_mib or 0) - boot(point) for point in known]
    solution = np.linalg.lstsq(np.array(effects), np.array(unexplained), rcond=None)[0]
    return replace(rule, **{name: round(value) for name, value in zip(zero, solution, strict=True)})


def left_out(points: Sequence[Point]) -> list[tuple[Point, Forecast]]:
    def others(point: Point) -> list[Point]:
        return [other for other in points if other is not point and other.row["engine"] == point.row["engine"]]

    return [(point, replace(point.forecast, rule=fitted(others(point)))) for point in points]


def main() -> None:
    points, unusable = read_points()
    for engine in _ENGINES:
        print(fitted([point for point in points if point.row["engine"] == engine]))
    print(f"\nRows without context or utilisation: {', '.join(unusable)}\n")
    print("row  engine    outcome              verdict  headroom  memory error  context error")
    judged = left_out(points)
    for point, forecast in judged:
        memory = point.needed_mib and forecast.use.boot - point.needed_mib
        context = point.context_error(forecast)
        print(
            f"{point.row['id']:<5}{point.row['engine']:<10}{point.row['outcome']:<21}{forecast.verdict(point.space):<7}"
            f"{forecast.headroom(point.space):>10.0f}{f'{memory:+.0f}' if memory else '':>14}"
            f"{'' if context is None else f'{context:+.0%}':>15}"
        )
    right = sum((forecast.headroom(point.space) >= 0) == point.booted for point, forecast in judged)
    refused = sum(point.booted and forecast.verdict(point.space) == "no" for point, forecast in judged)
    print(f"\nBoot or refuse: {right} of {len(judged)} right. Rows that booted and would be refused: {refused}.")
    memory_errors = [
        abs(f.use.boot - p.needed_mib) for p, f in judged if p.needed_mib and p.row["engine"] == "llamacpp"
    ]
    print(f"llama.cpp memory: {sum(e <= 600 for e in memory_errors)} of {len(memory_errors)} within 600 MiB.")
    errors = [abs(error) for point, forecast in judged if (error := point.context_error(forecast)) is not None]
    print(f"vLLM's context: {sum(e <= 0.15 for e in errors)} of {len(errors)} within 15%, mean {mean(errors):.0%}.")


if __name__ == "__main__":
    main()
