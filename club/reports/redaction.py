"""Takes secrets and home paths out of text that is meant to be shared."""

import re
from collections.abc import Iterable
from pathlib import Path

_SHORTEST_SECRET = 4  # hiding every "1" would hide nothing and ruin the report
_SECRET_SHAPES = (
    r"()\b(?:hf_|sk-|ghp_)[\w-]{8,}",
    r"(://)[^/\s@]+(?=@)",
    r"(?i)(bearer )\S+",
    r"""(?i)((?:key|token|secret|password)['"]?\s*[=:]\s*\[?['"]?|-(?:key|token|secret|password)\s+)[^\s'",\]]+""",
)


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "(hidden)")
    for shape in _SECRET_SHAPES:
        text = re.sub(shape, r"\1(hidden)", text)
    for home in {Path.home(), Path.home().resolve()} - {Path("/")}:
        text = re.sub(rf"{re.escape(str(home))}(?![\w.-])", "~", text)
    return re.sub(r"(?i)(/mnt/[a-z]/Users/)[^/\n]+", r"\1(user)", text)
