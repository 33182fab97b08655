"""A systemd user unit for the gateway."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from club.base.secrets import environment_secrets, find_secrets, is_secret_name
from club.engines import club3090_variables
from club.errors import BadInput

KEY_FILE = "gateway.env"
_CARRIED = re.compile(r"PATH|COMPOSE_BIN|DOCKER_(HOST|CONTEXT)|XDG_\w+_HOME|CLUB(3090)?_\w+")


def _carried(environ: Mapping[str, str]) -> list[str]:
    """The variables that the gateway and its switches would read in this shell."""
    originals = club3090_variables()
    return [name for name in sorted(environ) if environ[name] and (_CARRIED.fullmatch(name) or name in originals)]


def unit(command: Sequence[str], environ: Mapping[str, str], config_folder: Path, needs_key: bool) -> str:
    """No secret is ever in it: units are readable by everyone."""
    known = environment_secrets(environ)

    def holds_secret(text: str) -> bool:
        return bool(find_secrets(text)) or any(secret in text for secret in known)

    if any(map(holds_secret, command)):
        message = "--set holds a password or a token, and everyone can read a unit."
        raise BadInput("usage", message, "Give that setting as CLUB_ENV or CLUB_EXTRA_ARGS instead.")
    private = [name for name in _carried(environ) if is_secret_name(name) or holds_secret(environ[name])]
    public = [f"{name}={environ[name]}" for name in _carried(environ) if name not in private]
    key_file = _plain(str(config_folder / KEY_FILE))
    keys = ["CLUB_GATEWAY_KEY"] if needs_key else []
    keys += [name for name in private if name not in keys]
    lines = [
        "# Save as ~/.config/systemd/user/club-gateway.service, then run:",
        "#   systemctl --user enable --now club-gateway && loginctl enable-linger",
        f"# Put {' and '.join(f'{key}=...' for key in keys) or 'any key'} in {key_file}, with mode 600.",
        *("[Unit]", "Description=club gateway", "", "[Service]"),
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
        f"WorkingDirectory={_plain(str(Path.cwd()))}",
        *(f"Environment={_quoted(pair)}" for pair in public),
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
