"""`club service install`, `remove` and `status`."""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path

from club.base.files import read_text, write_private, write_text
from club.base.paths import Home, absolute, own_command
from club.commands.context import Context
from club.commands.service import systemd
from club.commands.service.unit import USERS_KEY_FILE, assignment, secret_variables, unit
from club.errors import ClubError, Refused
from club.rig.containers import Port
from club.settings.envfile import read_env_file
from club.stacks.gateways import KEY_VARIABLE
from club.variants.overrides import Override

_MARK = "# Written by `club service install`, which replaces it. Add your own lines with `systemctl --user edit`."
_LINGER_MARK = "# club turned on lingering for it, and `club service remove` turns that off again."
_KEYS_HEADING = "# Written by `club service install`, and deleted by `club service remove`."
_UNCHANGED = "Nothing was changed."


@dataclass(frozen=True)
class Service:
    unit: Path
    active: bool
    installed: bool
    starts_at_boot: bool
    url: str | None
    key_file: Path | None  # which holds the gateway's key, if it has one
    notes: list[str] = field(default_factory=list)


def _unit_path() -> Path:
    return absolute(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "systemd" / "user" / systemd.UNIT


def _keys_path(home: Home) -> Path:
    return home.state / "service.env"


def _text_of(path: Path) -> str:
    return read_text(path) if path.exists() else ""


def status(home: Home) -> Service:
    path = _unit_path()
    address = _address_in(_text_of(path))
    files = (file for file in (_keys_path(home), home.config / USERS_KEY_FILE) if path.exists() and _has_key(file))
    return Service(
        unit=path,
        active=path.exists() and systemd.is_active(),
        installed=path.exists(),
        starts_at_boot=path.exists() and systemd.is_enabled() and systemd.lingers(),
        url=address.url if address else None,
        key_file=next(files, None),
    )


def _address_in(text: str) -> Port | None:
    found = re.search(r"(?m)^ExecStart=.* gateway --port (\d+) --bind (\S+)", text)
    return Port(found[2], int(found[1])) if found else None


def _has_key(file: Path) -> bool:
    return file.exists() and any(each.name == KEY_VARIABLE and each.value for each in read_env_file(file))


def install(
    context: Context, port: int, bind: str, api_key: str | None, options: Sequence[str], force: bool
) -> Service:
    """If the gateway does not come up, whatever was installed before is put back."""
    home = context.home
    address = Port(Override("bind", bind, "bind").value(), Override("port", str(port), "port").value())
    path = _unit_path()
    earlier = _text_of(path)
    is_anothers = bool(earlier) and _MARK not in earlier
    if is_anothers and not force:
        hint = "Add --force to replace it. A copy is kept."
        raise Refused("would_overwrite", f"club did not install {path}.", hint, outcome=_UNCHANGED)
    keys, notes = _keys(context, address, api_key)
    command = [*own_command(), "gateway", "--port", str(address.number), "--bind", address.address, *options]
    key_files = [f"-{home.config / USERS_KEY_FILE}", *([str(_keys_path(home))] if keys else [])]
    text = unit([_MARK, *([_LINGER_MARK] if _LINGER_MARK in earlier else [])], command, os.environ, key_files)
    systemd.require_running()
    _refuse_taken_port(context, address, _address_in(earlier))
    context.progress.working("Starting the service")
    with _undone_on_failure(path, _keys_path(home)):
        if keys:
            write_private(_keys_path(home), "\n".join([_KEYS_HEADING, *keys, ""]))
        write_text(path, text)
        systemd.systemctl("enable", str(path))
        systemd.systemctl("daemon-reload")
        systemd.systemctl("restart", systemd.UNIT)
    if is_anothers:
        copy = next(each for n in range(1, 1000) if not (each := Path(f"{path}.before-club-{n}")).exists())
        write_private(copy, earlier)
        notes.append(f"Your own unit is kept as {copy}.")
    if not systemd.lingers():
        if systemd.set_lingering(on=True):
            write_text(path, text if _LINGER_MARK in text else text.replace(_MARK, f"{_MARK}\n{_LINGER_MARK}"))
            systemd.systemctl("daemon-reload")
        else:
            context.progress.warn("It runs only while you are logged in. Run `sudo loginctl enable-linger $USER`.")
    return replace(status(home), notes=notes)


def _keys(context: Context, address: Port, api_key: str | None) -> tuple[list[str], list[str]]:
    """The lines of the private file, and notes. Earlier ones stay, so that clients keep working."""
    home = context.home
    given = secret_variables(os.environ)
    if key := api_key or context.environment().get(KEY_VARIABLE):
        given[KEY_VARIABLE] = Override("api_key", key, "The gateway's key").value().value
    notes = [f"{name} is in {_keys_path(home)}, which only you can read." for name in given if name != KEY_VARIABLE]
    has_key = key or _has_key(_keys_path(home)) or _has_key(home.config / USERS_KEY_FILE)
    if not (has_key or ip_address(address.address).is_loopback):
        given[KEY_VARIABLE] = secrets.token_hex(16)
        notes.append("Others can reach this address, so club made a key.")
    context.secrets.add(given.values())
    earlier = {line.partition("=")[0]: line for line in _text_of(_keys_path(home)).splitlines() if "=" in line}
    return list((earlier | {name: assignment(name, value) for name, value in given.items()}).values()), notes


def _refuse_taken_port(context: Context, address: Port, earlier: Port | None) -> None:
    if earlier and earlier.collides(address) and systemd.is_active():
        return
    if error := context.host.bind_error(address):
        hint = "Choose another --port or --bind, or stop what listens there, such as a gateway that you started."
        if address.number == 11434:
            hint = "If that is Ollama, stop it for good: sudo systemctl disable --now ollama"
        message = f"The gateway cannot listen on {address}: {os.strerror(error)}."
        raise Refused("port_taken", message, hint, outcome=_UNCHANGED)


@contextmanager
def _undone_on_failure(unit_path: Path, keys_path: Path) -> Iterator[None]:
    earlier_unit = _text_of(unit_path)
    earlier_keys = _text_of(keys_path)
    was_enabled = bool(earlier_unit) and systemd.is_enabled()
    was_active = bool(earlier_unit) and systemd.is_active()
    try:
        yield
    except BaseException as error:
        with suppress(ClubError):
            systemd.systemctl(*(["stop"] if was_enabled else ["disable", "--now"]), systemd.UNIT)
        for path, text, write in ((unit_path, earlier_unit, write_text), (keys_path, earlier_keys, write_private)):
            if text:
                write(path, text)
            else:
                path.unlink(missing_ok=True)
        with suppress(ClubError):
            systemd.systemctl("daemon-reload")
            if was_active:
                systemd.systemctl("start", systemd.UNIT)
        if isinstance(error, ClubError):
            error.details["outcome"] = "The earlier unit is back." if earlier_unit else "Nothing was installed."
        raise


def remove(home: Home) -> Service:
    path = _unit_path()
    text = _text_of(path)
    if not text:
        return replace(status(home), notes=["The service is not installed."])
    if _MARK not in text:
        hint = f"Run `systemctl --user disable --now {systemd.UNIT}`, and delete the file."
        raise Refused("not_clubs", f"club did not install {path}.", hint, outcome=_UNCHANGED)
    systemd.require_running()
    systemd.systemctl("disable", "--now", systemd.UNIT)
    path.unlink(missing_ok=True)
    _keys_path(home).unlink(missing_ok=True)
    systemd.systemctl("daemon-reload")
    notes = ["Removed the service. The stacks keep running."]
    others_need_it = any(path.parent.glob("*.wants/*"))
    if _LINGER_MARK in text and (others_need_it or not systemd.set_lingering(on=False)):
        notes.append("Your other services still start at boot. `loginctl disable-linger` ends that.")
    return replace(status(home), notes=notes)
