"""A systemd user unit for the gateway."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from club.engines import club3090_variables
from club.errors import BadInput
from club.settings.values import SECRET_NAME

KEY_FILE = "gateway.env"
_CARRIED = re.compile(r"PATH|COMPOSE_BIN|DOCKER_(HOST|CONTEXT)|XDG_\w+_HOME|CLUB(3090)?_\w+")


def _carried(environ: Mapping[str, str]) -> list[str]:
    """The variables that the gateway and its switches would read in this shell, but for secrets."""
    originals = club3090_variables()
    names = (name for name in sorted(environ) if _CARRIED.fullmatch(name) or name in originals)
    return [f"{name}={environ[name]}" for name in names if environ[name] and not SECRET_NAME.search(name)]


def unit(command: Sequence[str], environ: Mapping[str, str], config_folder: Path, needs_key: bool) -> str:
    """The key is never in it: units are readable by everyone."""
    key_file = _plain(str(config_folder / KEY_FILE))
    keys = ["CLUB_GATEWAY_KEY"] if needs_key else []
    keys += [name for name in sorted(environ) if re.fullmatch(r"CLUB_(API|PEER_\w+)_KEY", name) and environ[name]]
    lines = [
        "# Save as ~/.config/systemd/user/club-gateway.service, then run:",
        "#   systemctl --user enable --now club-gateway && loginctl enable-linger",
        f"# Put {' and '.join(f'{key}=...' for key in keys) or 'any key'} in {key_file}, with mode 600.",
        *("[Unit]", "Description=club gateway", "", "[Service]"),
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
        f"WorkingDirectory={_plain(str(Path.cwd()))}",
        *(f"Environment={_quoted(pair)}" for pair in _carried(environ)),
        f"EnvironmentFile={'' if keys else '-'}{key_file}",
        "Restart=on-failure",
        "# A switch that it started must be able to finish.",
        "KillMode=process",
        *("", "[Install]", "WantedBy=default.target"),
    ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    if not text.isprintable():
        raise BadInput("usage", f"A unit cannot hold {text!r}.", "Leave the control character out.")
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w./:=,+-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", _plain(word)) + '"'
