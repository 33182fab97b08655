"""Stands in for `systemctl --user` and `loginctl`. It really starts the unit's command, and waits for its READY=1.

Enabling and disabling are left to the real systemctl, which does those offline, in $HOME.
"""

import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HOME = Path(os.environ["HOME"])
UNIT = HOME / ".config/systemd/user/club-gateway.service"
PID = HOME / "pid"
LINGER = HOME / "linger"


def loginctl(verb):
    if verb == "show-user":
        print("yes" if LINGER.exists() else "no")
    elif (HOME / "linger-is-forbidden").exists():
        sys.exit("Could not enable linger: Access denied")
    elif verb == "enable-linger":
        LINGER.touch()
    else:
        LINGER.unlink()


def systemctl(verb, *names):
    if (HOME / "no-bus").exists():
        sys.exit("Failed to connect to bus: No medium found")
    if verb in ("stop", "restart") or "--now" in sys.argv:
        stop()
    if verb in ("start", "restart"):
        start()
    if verb == "is-active" and not is_running():
        sys.exit(3)
    if verb in ("enable", "disable", "is-enabled"):
        real = os.environ["REAL_SYSTEMCTL"]
        os.execve(real, [real, "--user", verb, *names], {"HOME": str(HOME), "SYSTEMD_OFFLINE": "1"})


def is_running():
    try:
        return bool(Path(f"/proc/{PID.read_text()}/cmdline").read_bytes())
    except OSError:
        return False


def stop():
    if is_running():
        os.kill(int(PID.read_text()), signal.SIGTERM)
    while is_running():
        time.sleep(0.02)


def values(key):
    lines = UNIT.read_text().replace("%%", "%").splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"{key}=")]


def start():
    pairs = [shlex.split(pair)[0] for pair in values("Environment")]
    for file in values("EnvironmentFile"):
        if Path(file.lstrip("-")).exists() or not file.startswith("-"):
            pairs += shlex.split(Path(file.lstrip("-")).read_text(), comments=True)
    address = f"club-test-notify-{os.getpid()}"
    variables = {"HOME": str(HOME), "NOTIFY_SOCKET": f"@{address}"} | dict(pair.split("=", 1) for pair in pairs)
    command = shlex.split(values("ExecStart")[0].replace("$$", "$"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, (HOME / "journal").open("a") as journal:
        channel.bind(f"\0{address}")
        folder = values("WorkingDirectory")[0].lstrip("-")
        process = subprocess.Popen(command, env=variables, cwd=folder, stdout=journal, stderr=journal)
        PID.write_text(str(process.pid))
        deadline = time.monotonic() + 90
        while not (select.select([channel], [], [], 0.02)[0] and channel.recv(100) == b"READY=1"):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit("Job for club-gateway.service failed because the control process exited with error code.")


if __name__ == "__main__":
    program, *words = (word for word in sys.argv[1:] if not word.startswith("--"))
    if program == "loginctl":
        loginctl(words[0])
    else:
        systemctl(*words)
