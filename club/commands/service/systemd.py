"""This user's systemd."""

import os
import socket
import subprocess

from club.errors import ClubError, Refused

UNIT = "club-gateway.service"


def require_running() -> None:
    """Raises Refused."""
    try:
        systemctl("show-environment")
    except ClubError as error:
        hint = (
            "Log in as this user directly, not through su or sudo. Under WSL2, set systemd=true in /etc/wsl.conf."
            " Without systemd, start `club gateway` yourself."
        )
        message = f"systemd does not run for this user. {error}"
        raise Refused("no_systemd", message, hint, outcome="Nothing was changed.") from None


def systemctl(*arguments: str) -> None:
    """Raises ClubError."""
    done = _run("systemctl", "--user", *arguments)
    if done.returncode:
        message = f"`systemctl --user {arguments[0]}` failed: {' '.join(done.stderr.split())[:300]}"
        raise ClubError("service_failed", message, f"`journalctl --user -u {UNIT}` shows the gateway's log.")


def is_active() -> bool:
    return _run("systemctl", "--user", "is-active", UNIT).returncode == 0


def is_enabled() -> bool:
    return _run("systemctl", "--user", "is-enabled", UNIT).returncode == 0


def lingers() -> bool:
    """Whether this user's services start at boot, and not only at a login."""
    return _run("loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value").stdout.strip() == "yes"


def set_lingering(*, on: bool) -> bool:
    """Returns whether that was allowed."""
    return _run("loginctl", "--no-ask-password", "enable-linger" if on else "disable-linger").returncode == 0


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"There is no program {command[0]}.")


def notify_ready() -> None:
    """For a process that systemd has started: `systemctl start` returns only after this."""
    if address := os.environ.pop("NOTIFY_SOCKET", None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)
