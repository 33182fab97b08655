"""A container's log as lines, without its API key."""

from collections.abc import Iterable, Iterator

_LINE_BYTES = 16 * 1024


def log_lines(pieces: Iterable[bytes], secret: str | None) -> Iterator[str]:
    """Whole lines of bounded length, without the API key or the end of it that llama-server prints."""
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        if len(rest) > _LINE_BYTES:
            lines = [*lines, rest]
            rest = b""
        yield from (_hidden(line, secret) for line in lines)
    if rest:
        yield _hidden(rest, secret)


def _hidden(raw: bytes, secret: str | None) -> str:
    line = raw.decode(errors="replace").rstrip("\r")
    return line.replace(secret, "(hidden)").replace(f"****{secret[-4:]}", "(hidden)") if secret else line
