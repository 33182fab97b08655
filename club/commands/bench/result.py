"""One scored reply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    run: str
    arm: str
    set: str
    problem: str
    verdict: str
    lenient: bool
    think_tokens: int | None
    total_tokens: int
    seconds: float
    hit_cap: bool
    drafted: int = 0
    accepted: int = 0
    obeyed: bool | None = None
    detail: str = ""
    question: str = ""
    reasoning: str = ""
    content: str = ""

    @property
    def name(self) -> str:
        return f"{self.run}: {self.arm}" if self.run else self.arm
