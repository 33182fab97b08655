"""Finds, reads and edits .env files."""

import io
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from club.base.files import decode, read_text, replacing
from club.errors import BadInput


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    source: str
    file: Path | None = None


def is_club3090_checkout(folder: Path) -> bool:
    return (folder / "scripts" / "switch.sh").is_file()


def find_env_file() -> Path | None:
    """Only a checkout's .env counts: another project's PORT must not move the server."""
    is_checkout = Path("switch.py").is_file() or is_club3090_checkout(Path())
    return Path(".env").absolute() if is_checkout and Path(".env").is_file() else None


def read_env_file(path: Path) -> Iterator[Variable]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(read_text(path))):
        written = binding.original.string
        line = binding.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
        if binding.error or (binding.key and binding.value is None):
            raise BadInput("bad_file", f"{path}, line {line}: cannot be read.", "Write NAME=value, and close quotes.")
        if binding.key:
            name = binding.key.upper()
            is_only_comment = re.match(r"[^=]*=[ \t]+#", written)  # python-dotenv takes that for the value
            value = "" if is_only_comment else re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", binding.value or "")
            yield Variable(name, value, f"{path}, line {line}, {name}", path.absolute())


def set_variable(path: Path, name: str, value: str | None) -> None:
    """None removes it. Every other line, the encoding and the permissions stay as they are."""
    path = path.resolve()
    text, encoding, byte_order_mark = decode(path.read_bytes() if path.exists() else b"", path)
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub(rf"(?im)^[ \t]*(export[ \t]+)?{re.escape(name)}[ \t]*=.*\n?", "", text)
    if value is not None:
        written = value if re.fullmatch(r"[\w./-]+", value) else "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
        text += f"{newline if text and not text.endswith(newline[-1]) else ''}{name}={written}{newline}"
    with replacing(path) as scratch:
        scratch.touch()
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.write_bytes(byte_order_mark + text.encode(encoding))
