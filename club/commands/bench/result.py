"""One scored reply."""

from dataclasses import dataclass

UNSCORED = "unscored"  # the verdict on a prompt that has no expected answer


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
    is_prompt: bool = False
    expected: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.run}: {self.arm}" if self.run else self.arm

    @property
    def is_scored(self) -> bool:
        return self.verdict != UNSCORED

    @property
    def answer_tokens(self) -> int | None:
        """All that is not thinking, so the two add up to what the reply cost."""
        return None if self.think_tokens is None else max(0, self.total_tokens - self.think_tokens)

    @property
    def figures(self) -> str:
        tokens = (
            self.total_tokens
            if self.think_tokens is None
            else f"{self.think_tokens} think + {self.answer_tokens} answer"
        )
        cost = f"{tokens} tokens, {self.seconds:.1f} s"
        if self.is_scored:
            return f"{self.verdict.replace('_', ' ')}: {cost}"
        return f"cut off: {cost}" if self.hit_cap else cost
