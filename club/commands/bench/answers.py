"""Each problem with the replies of all arms, to be shown side by side."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from club.commands.bench.result import Result
from club.commands.reports.sections import markdown_table, markdown_text

_REPLY_KEYS = ("verdict", "think_tokens", "answer_tokens", "total_tokens", "seconds", "hit_cap", "reasoning", "content")


@dataclass(frozen=True)
class Answers:
    replies: list[Result]

    @property
    def asked(self) -> Result:
        """For what all the replies share: the problem, its question and what was expected."""
        return self.replies[0]

    @property
    def title(self) -> str:
        expected = f" (expected: {' or '.join(self.asked.expected)})" if self.asked.expected else ""
        return f"{self.asked.set} {self.asked.problem}{expected}"

    def table(self) -> list[list[str]]:
        """A column for each arm: its name, its figures and its answer."""
        return [
            [reply.name for reply in self.replies],
            [reply.figures for reply in self.replies],
            [reply.content.strip() or "(no answer)" for reply in self.replies],
        ]

    def markdown(self) -> str:
        question = markdown_text(self.asked.question)
        return f"### {markdown_text(self.title)}\n\n> {question}\n\n{markdown_table(self.table())}"

    def data(self) -> dict[str, Any]:
        asked = self.asked
        answers = [{"arm": reply.name} | {key: getattr(reply, key) for key in _REPLY_KEYS} for reply in self.replies]
        about = {"set": asked.set, "id": asked.problem, "prompt": asked.question, "expected": list(asked.expected)}
        return about | {"answers": answers}


def by_problem(rows: Iterable[Result]) -> list[Answers]:
    problems: dict[tuple[str, str], Answers] = {}
    for row in rows:
        problems.setdefault((row.set, row.problem), Answers([])).replies.append(row)
    return list(problems.values())
