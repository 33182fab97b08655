"""Takes secrets and home paths out of text that is meant to be shared."""

import re
from pathlib import Path

from club.base.secrets import HIDDEN, Secrets

# An old log may hold secrets that this command was never given.
_SECRET_SHAPES = (
    r"()\b(?:hf_|sk-|ghp_)[\w-]{8,}",
    r"(://)[^/\s@]+(?=@)",
    r"(?i)(bearer )\S+",
    r"""(?i)((?:key|token|secret|password)['"]?\s*[=:]\s*\[?['"]?|-(?:key|token|secret|password)\s+)[^\s'",\]]+""",
)


def redacted(text: str, secrets: Secrets) -> str:
    text = secrets.hide_all(text)
    for shape in _SECRET_SHAPES:
        text = re.sub(shape, rf"\1{HIDDEN}", text)
    for home in {Path.home(), Path.home().resolve()} - {Path("/")}:
        text = re.sub(rf"{re.escape(str(home))}(?![\w.-])", "~", text)
    return re.sub(r"(?i)(/mnt/[a-z]/Users/)[^/\n]+", r"\1(user)", text)
