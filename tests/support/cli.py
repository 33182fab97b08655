"""Runs club as a user does: a process, with a home and a port of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from club.base.paths import Home

from support.ports import reserve_port
from support.tools import CACHE

_INHERITED = ("PATH", "HOME", "HF_", "DOCKER_", "SSL_", "REQUESTS_", "CURL_", "HTTP", "http", "NO_PROXY", "no_proxy")


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        return self.json["error"]

    @property
    def said(self):
        return f"{self.error['message']} {self.error['hint']}"

    @property
    def gates(self):
        return {gate["name"]: gate["status"] for gate in self.json["gates"]}

    def gate(self, name):
        return next(f"{gate['detail']} {gate['hint']}" for gate in self.json["gates"] if gate["name"] == name)


class Cli:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        self.env |= {"CLUB_HOME": str(folder / "home"), "CLUB_CACHE": str(CACHE), "XDG_DATA_HOME": str(folder / "data")}
        self.home = Home.locate(self.env)
        self.started = []

    def start(self, *arguments, program="club", env=None, **options):
        command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder}
        self.started.append(subprocess.Popen(command, env=self.env | (env or {}), text=True, **(pipes | options)))
        return self.started[-1]

    @staticmethod
    def finish(process, code=0, timeout=300):
        """Pass `code=None` to accept any exit code."""
        out, err = process.communicate(timeout=timeout)
        ran = Ran(process.returncode, out or "", err or "")
        assert "Traceback (most" not in ran.err, ran.err
        assert "club itself failed" not in ran.err + ran.out, ran
        assert code is None or ran.code == code, f"exit {ran.code}\n{ran.out}\n{ran.err}"
        return ran

    def __call__(self, *arguments, code=0, timeout=300, **options):
        return self.finish(self.start(*arguments, **options), code, timeout)

    def json(self, *arguments, **options):
        ran = self(*arguments, "--json", **options)
        assert ran.json["ok"] is (ran.code == 0)
        return ran

    def switch_arguments(self, variant, *flags, **settings):
        return ["switch", variant, *flags, *sets(**{"port": self.port, **settings})]

    def switch(self, variant, *flags, code=0, **settings):
        return self.json(*self.switch_arguments(variant, *flags, **settings), code=code)

    def states(self):
        return {stack["variant"]: stack["state"] for stack in self.json("status").json["stacks"]}

    def write(self, name, text):
        """A file in the config folder."""
        path = self.home.config / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return path

    def end_processes(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
                process.communicate()


def sets(**settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
