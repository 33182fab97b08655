"""Runs club as a user does: with a home and a port of its own."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest import mock

import pytest

from club.base.paths import Home
from club.cli.main import run
from club.stacks.stack import home_containers

from support.ports import reserve_port
from support.tools import CACHE

GRAMMAR_GATES = "parse,fire,mtp,budget"  # a third of a switch's time

_INHERITED = ("PATH", "HOME", "HF_", "DOCKER_", "SSL_", "REQUESTS_", "CURL_", "HTTP", "http", "NO_PROXY", "no_proxy")

_READ_AT_START = {"LD_LIBRARY_PATH", "PYTHONPROFILEIMPORTTIME", "PYTHONIOENCODING", "LC_ALL"}
_PROGRESS_LINE = re.compile(r"^ \.\.\.  .*\n", re.MULTILINE)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def messages(self):
        """Standard error without its progress lines, which come and go with the machine's speed."""
        return _PROGRESS_LINE.sub("", self.err)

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

    def checked(self, code):
        assert "Traceback (most" not in self.err, self.err
        assert "club itself failed" not in self.err + self.out, self
        assert code is None or self.code == code, f"exit {self.code}\n{self.out}\n{self.err}"
        return self

    def gate(self, name):
        return next(f"{gate['detail']} {gate['hint']}" for gate in self.json["gates"] if gate["name"] == name)


class Cli:
    def __init__(self, folder, in_process=False):
        """`in_process` saves the start of Python, where a command needs no process of its own."""
        self.in_process = in_process
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        self.env |= {"CLUB_HOME": str(folder / "home"), "CLUB_CACHE": str(CACHE), "XDG_DATA_HOME": str(folder / "data")}
        self.home = Home.locate(self.env)
        self.runtime = None  # where its containers are
        self.started = []
        self.prefix = []  # a command that runs club, such as nsenter

    def containers(self):
        return home_containers(self.runtime, self.home)

    def running(self):
        return [container for container in self.containers() if container.is_up]

    def start(self, *arguments, program="club", env=None, **options):
        command = [*self.prefix, str(Path(sys.executable).with_name(program)), *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder}
        self.started.append(subprocess.Popen(command, env=self.env | (env or {}), text=True, **(pipes | options)))
        return self.started[-1]

    @staticmethod
    def finish(process, code=0, timeout=300):
        """Pass `code=None` to accept any exit code."""
        out, err = process.communicate(timeout=timeout)
        return Ran(process.returncode, out or "", err or "").checked(code)

    def __call__(self, *arguments, code=0, timeout=300, **options):
        variables = self.env | (options.get("env") or {})
        needs_process = options.keys() - {"env", "program"} or variables.keys() & _READ_AT_START
        if self.in_process and not needs_process and threading.current_thread() is threading.main_thread():
            return self._run_here(options.get("program", "club"), arguments, variables).checked(code)
        return self.finish(self.start(*arguments, **options), code, timeout)

    def _run_here(self, program, arguments, variables):
        out = io.StringIO()
        err = io.StringIO()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)}
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.chdir(self.folder)
            with mock.patch.dict(os.environ, variables, clear=True):
                code = run(program, [str(argument) for argument in arguments])
        for number, handler in handlers.items():  # club leaves them ignored as it exits, and a child would inherit that
            signal.signal(number, handler)
        return Ran(code, out.getvalue(), err.getvalue())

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
