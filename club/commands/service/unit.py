"""The text of the gateway's unit, and of the private file with its secrets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from club.base.secrets import environment_secrets, find_secrets, is_secret_name
from club.engines import club3090_variables
from club.errors import BadInput
from club.stacks.gateways import KEY_VARIABLE

USERS_KEY_FILE = "gateway.env"  # in the config folder. The user writes it, and club never does.
_CARRIED = re.compile(r"PATH|COMPOSE_BIN|DOCKER_(HOST|CONTEXT)|XDG_\w+_HOME|CLUB(3090)?_\w+")
_PLAIN_WORD = re.compile(r"[\w./:=,+-]+")


def secret_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of the gateway's variables that must stay out of the unit, which everyone can read."""
    carried = _carried(environ).items()
    return {name: value for name, value in carried if is_secret_name(name) or _holds_secret(value, environ)}


def _carried(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that the gateway and its switches would read in this shell."""
    originals = club3090_variables()
    return {
        name: value
        for name, value in sorted(environ.items())
        if value and (_CARRIED.fullmatch(name) or name in originals)
    }


def _holds_secret(text: str, environ: Mapping[str, str]) -> bool:
    return bool(find_secrets(text)) or any(secret in text for secret in environment_secrets(environ))


def printed_unit(command: Sequence[str], environ: Mapping[str, str], config_folder: Path, needs_key: bool) -> str:
    """For a user who installs it by hand."""
    key_file = config_folder / USERS_KEY_FILE
    keys = list(dict.fromkeys([*([KEY_VARIABLE] if needs_key else []), *secret_variables(environ)]))
    heading = [
        "# Save as ~/.config/systemd/user/club-gateway.service, then run:",
        "#   systemctl --user enable --now club-gateway && loginctl enable-linger",
        f"# Put {' and '.join(f'{key}=...' for key in keys) or 'any key'} in {_plain(str(key_file))}, with mode 600.",
    ]
    return unit(heading, command, environ, [f"{'' if keys else '-'}{key_file}"])


def unit(heading: Sequence[str], command: Sequence[str], environ: Mapping[str, str], key_files: Sequence[str]) -> str:
    """A key file may be missing if its path starts with a hyphen. A later one outranks an earlier one."""
    if find_secrets(list(command)) or any(_holds_secret(word, environ) for word in command):
        message = "--set holds a password or a token, and everyone can read a unit."
        raise BadInput("usage", message, "Give that setting as CLUB_ENV or CLUB_EXTRA_ARGS instead.")
    private = secret_variables(environ)
    public = [f"{name}={value}" for name, value in _carried(environ).items() if name not in private]
    lines = [
        *heading,
        *("[Unit]", "Description=club gateway", "", "[Service]", "Type=notify"),
        "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
        f"WorkingDirectory=-{_plain(str(Path.cwd()))}",
        *(f"Environment={_quoted(pair)}" for pair in public),
        *(f"EnvironmentFile={_plain(file)}" for file in key_files),
        "# At boot its address may not exist yet. At this pace, systemd never gives up.",
        *("Restart=on-failure", "RestartSec=5"),
        "# A switch that it started must be able to finish.",
        "KillMode=process",
        *("", "[Install]", "WantedBy=default.target"),
    ]
    return "\n".join(lines) + "\n"


def assignment(name: str, value: str) -> str:
    """A line that systemd and a shell read alike."""
    if not value.isprintable():
        raise BadInput("usage", f"{name} holds a control character.", "Leave it out.")
    return (
        f"{name}={value}" if _PLAIN_WORD.fullmatch(value) else f'{name}="' + re.sub(r'(["\\$`])', r"\\\1", value) + '"'
    )


def _plain(text: str) -> str:
    if not text.isprintable():
        raise BadInput("usage", f"A unit cannot hold {text!r}.", "Leave the control character out.")
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return word if _PLAIN_WORD.fullmatch(word) else '"' + re.sub(r'(["\\])', r"\\\1", _plain(word)) + '"'
