"""Markdown for a bug report."""

import platform
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from club import __version__
from club.base.paths import Home
from club.base.secrets import Secrets
from club.commands.doctor.checks import Check
from club.commands.reports.redaction import redacted
from club.settings.schema import format_value
from club.variants.references import secrets_of
from club.variants.resolved import ResolvedVariant

_LOG_LINES = 40


def report(home: Home, resolved: ResolvedVariant, checks: Sequence[Check], secrets: Iterable[str]) -> str:
    changed = [
        f"{key} = {format_value(getattr(resolved.settings, key), key)}  (from {resolved.sources[key]})"
        for key in resolved.overridden
    ]
    sections = {
        "Checks": [f"{c.status:<5}{c.name:<9}{c.detail}" + (f"\n{'':14}fix: {c.fix}" if c.fix else "") for c in checks],
        "Changed settings": changed or ["none"],
        **_last_failure(home),
    }
    text = f"# club doctor: {resolved.variant.name}\n\n"
    text += f"club {__version__}, Python {platform.python_version()}, {platform.platform()}\n"
    for title, lines in sections.items():
        body = "\n".join(lines)
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
        text += f"\n## {title}\n\n{fence}text\n{body}\n{fence}\n"
    return redacted(text, Secrets([*secrets, *secrets_of(resolved)]))


def _last_failure(home: Home) -> dict[str, list[str]]:
    for path in sorted((home.state / "logs").glob("*.log"))[-1:]:
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            return {
                f"End of the last failed boot ({path.stem})": [line.rstrip()[:400] for line in deque(file, _LOG_LINES)]
            }
    return {}
