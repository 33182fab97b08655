"""Secrets in a compose file that club writes. Each becomes a variable, which Compose fills in from its environment."""

import os
import re
from collections.abc import Iterable
from typing import Any

from club.base.secrets import environment_secrets, find_secrets, replace_secrets
from club.variants.resolved import ResolvedVariant

PREFIX = "CLUB_SECRET_"
REFERENCE = rf"\$\{{{PREFIX}[0-9]+:\?[^}}]*\}}"


def secrets_of(resolved: ResolvedVariant) -> list[str]:
    """All that may be in its settings or its compose file. A shell may have pasted any of its own into a setting."""
    settings = resolved.settings
    return [
        *([settings.api_key.value] if settings.api_key else []),
        *find_secrets([settings.extra_args, dict(settings.env)]),
        *(resolved.service.secrets if resolved.service else ()),
        *environment_secrets(os.environ),
    ]


class References:
    """`mark` goes before the values are escaped and written as YAML, and `fill` after."""

    def __init__(self, secrets: Iterable[str], origin: str) -> None:
        """`origin` tells someone who runs the file by hand where to find a secret."""
        self._secrets = list(secrets)
        self._origin = origin
        self._names: dict[str, str] = {}

    @property
    def variables(self) -> dict[str, str]:
        """What Compose needs for all that was marked."""
        return {name: secret for secret, name in self._names.items()}

    def mark(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.mark(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.mark(inner) for inner in value)
        return replace_secrets(value, self._secrets, self._mark_for) if isinstance(value, str) else value

    def fill(self, text: str) -> str:
        return re.sub(rf"@({PREFIX}[0-9]+)@", rf"${{\1:?set it to the secret from {self._origin}}}", text)

    def _mark_for(self, secret: str) -> str:
        return f"@{self._names.setdefault(secret, f'{PREFIX}{len(self._names) + 1}')}@"
