"""The laptop's end: runs one command on one rig."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from club.cli import output
from club.cli.remote import wire
from club.errors import ClubError, Interrupted

_SSH_FAILED = 255
_NOT_FOUND = 127
_CONNECT_S = 15


class RemoteCommand:
    def __init__(self, host: str, program: str, arguments: Sequence[str]) -> None:
        self._host = host
        self._call = program, arguments
        self._has_started = False
        self._said: list[bytes] = []  # on stderr, by anything but club
        self._writing = threading.Lock()

    def run(self) -> int:
        """With this process's own stdin, stdout and Ctrl-C."""
        if all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
            ran = subprocess.run(self._command(has_terminal=True), stderr=subprocess.PIPE)
            self._said.append(ran.stderr)
            return self._checked(ran.returncode)
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # ssh inherits that, and so outlives a Ctrl-C
        try:
            command = self._command(has_terminal=False)
            with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ssh:
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, lambda *_: self._interrupt(ssh))
                threading.Thread(target=self._send_stdin, args=(ssh.stdin,), daemon=True).start()
                self._pass_on(ssh.stderr)
                return self._checked(ssh.wait())
        finally:
            signal.signal(signal.SIGINT, previous)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def captured(self) -> tuple[int, str]:
        """The exit code and stdout."""
        pipe = subprocess.PIPE
        with subprocess.Popen(self._command(has_terminal=False), stdin=pipe, stdout=pipe, stderr=pipe) as ssh:
            errors = threading.Thread(target=self._pass_on, args=(ssh.stderr,), daemon=True)
            errors.start()
            text = ssh.stdout.read().decode(errors="replace") if ssh.stdout else ""
            errors.join()
            return self._checked(ssh.wait()), text

    def _command(self, has_terminal: bool) -> list[str]:
        if not shutil.which("ssh"):
            raise ClubError("no_ssh", "--host needs ssh, which is not installed.", "Install openssh-client.")
        # A shell that runs one command does not read the profile that puts pipx's folder on the path.
        script = f'PATH="$PATH:$HOME/.local/bin"; exec club {wire.FLAG} {wire.encode_call(*self._call, has_terminal)}'
        options = ["-t" if has_terminal else "-T", "-o", f"ConnectTimeout={_CONNECT_S}", "-o", "ServerAliveInterval=15"]
        return ["ssh", *options, "--", self._host, f"sh -c '{script}'"]

    def _pass_on(self, stderr: IO[bytes] | None) -> None:
        for line in stderr or ():
            if self._has_started:
                output.write(sys.stderr, line.decode(errors="replace"))
            elif line.endswith(wire.STARTED):
                self._has_started = True
            else:
                self._said.append(line)

    def _send_stdin(self, link: IO[bytes] | None) -> None:
        with suppress(OSError):
            while not os.isatty(0) and (piece := os.read(0, 1 << 16)):
                self._send(link, wire.message(wire.DATA, piece))
        self._send(link, wire.message(wire.END))

    def _interrupt(self, ssh: "subprocess.Popen[bytes]") -> None:
        if self._has_started:
            threading.Thread(target=self._send, args=(ssh.stdin, wire.message(wire.INTERRUPT)), daemon=True).start()
            return
        ssh.kill()
        raise Interrupted("interrupted", "Interrupted while connecting.", "")

    def _send(self, link: IO[bytes] | None, message: bytes) -> None:
        with self._writing, suppress(OSError, ValueError):
            while link and message:
                message = message[os.write(link.fileno(), message) :]

    def _checked(self, code: int) -> int:
        host = self._host
        said = " ".join(b"".join(self._said).decode(errors="replace").split())[-300:]
        if code == _NOT_FOUND:
            hint = "Install it there, so that it is on the PATH of `ssh HOST club`, or in ~/.local/bin."
            raise ClubError("no_remote_club", f"{host} has no club.", hint)
        if wire.FLAG in said:
            raise ClubError("no_remote_club", f"The club on {host} is too old for --host.", "Upgrade it there.")
        if 0 <= code < _SSH_FAILED:
            return code
        if self._has_started or "closed" in said.lower().partition("connection to")[2]:
            hint = f"A switch goes on without it. See `club --host {host} status`."
            raise ClubError("link_lost", f"The link to {host} was lost.", hint)
        raise ClubError("unreachable_host", f"ssh cannot reach {host}: {said}", f"See whether `ssh {host}` works.")
