"""A `club switch` command for a hint: the user's own, with some settings changed."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from club.base.secrets import Secrets
from club.base.yamlfile import plain_key


@dataclass(frozen=True)
class SwitchCommand:
    variant: str
    assignments: Sequence[str] = ()  # as after --set
    flags: Sequence[str] = ()

    def without(self, keys: Collection[str]) -> "SwitchCommand":
        return replace(self, assignments=[each for each in self.assignments if _key(each) not in keys])

    def with_settings(self, assignments: Sequence[str]) -> "SwitchCommand":
        kept = self.without([_key(each) for each in assignments]).assignments
        return replace(self, assignments=[*kept, *assignments])

    def __str__(self) -> str:
        """Ready for a shell, and without a secret."""
        words = ["club", "switch", self.variant, *self.flags]
        for assignment in self.assignments:
            key, _, value = assignment.partition("=")
            shown = "..." if plain_key(key) == "api_key" else Secrets().hide_in_setting(value)
            words += ["--set", f"{key}={shown}"]
        return shlex.join(words)


def _key(assignment: str) -> str:
    return plain_key(assignment.partition("=")[0])
