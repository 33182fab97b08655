"""A systemd user unit for the gateway."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from club.errors import BadInput

KEY_FILE = "gateway.env"
_CARRIED = (
    "PATH",
    "CLUB_HOME",
    "CLUB_CACHE",
    "COMPOSE_BIN",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
)


def unit(command: Sequence[str], environ: Mapping[str, str], config_folder: Path, needs_key: bool) -> str:
    """The key is never in it: units are readable by everyone."""
    key_file = _plain(str(config_folder / KEY_FILE))
    lines = [
        "# Save as ~/.config/systemd/user/club-gateway.service, then run:",
        "#   systemctl --user enable --now club-gateway && loginctl enable-linger",
        f"# {'The' if needs_key else 'Any'} key goes in {key_file}, as CLUB_GATEWAY_KEY=..., with mode 600.",
        *("[Unit]", "Description=club gateway", "", "[Service]"),
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
        f"WorkingDirectory={_plain(str(Path.cwd()))}",
        *(f"Environment={_quoted(f'{name}={environ[name]}')}" for name in _CARRIED if environ.get(name)),
        f"EnvironmentFile={'' if needs_key else '-'}{key_file}",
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
