"""A container's log as lines, without the secrets that the container was given."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from club.base.paths import COMPOSE_FILE
from club.base.secrets import Secrets, find_secrets
from club.rig.containers import Container
from club.stacks.session import Session
from club.stacks.stack import Stack
from club.variants.references import PREFIX, REFERENCE

_LINE_BYTES = 16 * 1024


def stack_log(
    session: Session, stack: Stack, tail: int | None = None, follow: bool = False, since: float | None = None
) -> Iterator[str]:
    secrets = session.progress.secrets
    secrets.add(stack_secrets(session, stack))
    return log_lines(session.runtime.log(stack.container, tail, follow, since), secrets)


def log_lines(pieces: Iterable[bytes], secrets: Secrets | None) -> Iterator[str]:
    """Whole lines of bounded length. Leave `secrets` out only for lines that are neither stored nor shown."""

    def hidden(raw: bytes) -> str:
        line = raw.decode(errors="replace").rstrip("\r")
        return secrets.hide_all(line) if secrets else line

    held_back = secrets.longest if secrets else 0  # the start of a secret may be at the end of what has arrived
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from map(hidden, lines)
        if len(rest) > _LINE_BYTES + held_back:
            line = hidden(rest)
            cut = max(0, len(line) - held_back)
            rest = line[cut:].encode()
            yield line[:cut]
    if rest:
        yield hidden(rest)


def stack_secrets(session: Session, stack: Stack) -> list[str]:
    container = stack.container
    filled_in = _filled_in(session.folder(stack.key) / COMPOSE_FILE, container)
    return [*find_secrets([(*container.entrypoint, *container.command), container.variables]), *filled_in]


def _filled_in(compose_file: Path, container: Container) -> list[str]:
    """What the container has where its file has a secret's variable. The shell that gave these may be long gone."""
    found: list[str] = []
    with suppress(OSError, ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        text = compose_file.read_text(encoding="utf-8")
        for service in yaml.safe_load(text)["services"].values() if PREFIX in text else ():
            pairs = list(zip(service.get("entrypoint") or (), container.entrypoint, strict=False))
            pairs += zip(service.get("command") or (), container.command, strict=False)
            variables = service.get("environment", {})
            pairs += [(value, container.variables.get(name, "")) for name, value in variables.items()]
            for written, held in pairs:
                around = re.split(REFERENCE, str(written))
                pattern = "(.+?)".join(re.escape(part.replace("$$", "$")) for part in around)
                if match := re.fullmatch(pattern, held, re.DOTALL):
                    found += match.groups()
    return found
