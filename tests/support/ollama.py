"""Real Ollama, as conda-forge builds it for the CPU. Its server and its command have no network but loopback."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from urllib.parse import urlsplit

import requests

from club.base.waiting import wait_until
from club.pull.demo import images

from support.isolated import run_isolated, serving_isolated
from support.ports import reserve_port
from support.tools import installed, needs_program

VERSION = "0.24.0"
_RECIPE = images.Recipe(f"ollama:{VERSION}", [f"ollama =={VERSION} cpu*"], "Ollama", (), ())


def program():
    for isolating in ("ip", "unshare"):
        needs_program(isolating)
    return installed(_RECIPE) / "bin" / "ollama"


def run(url, *arguments, timeout=120):
    """The `ollama` command, against the server or gateway at `url`. Returns the finished process."""
    with TemporaryDirectory() as home:
        return run_isolated([program(), *arguments], {"OLLAMA_HOST": url}, home, urlsplit(url).port, timeout)


@dataclass(frozen=True)
class Server:
    url: str
    home: Path
    pid: int  # of a process in its network namespace

    def run(self, *arguments):
        """What the command printed. It must succeed."""
        done = run(self.url, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, name, gguf, *lines):
        """`lines` are further lines of the Modelfile, such as "PARAMETER num_thread 1"."""
        with TemporaryDirectory() as folder:
            modelfile = Path(folder) / "Modelfile"
            modelfile.write_text("\n".join([f"FROM {gguf}", *lines, ""]))
            self.run("create", name, "--file", modelfile)


@contextmanager
def serving(home, **variables):
    """`ollama serve`, which keeps its models in `home`/.ollama/models."""
    port = reserve_port()
    url = f"http://127.0.0.1:{port}"
    home.mkdir(parents=True, exist_ok=True)
    variables = {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", **variables}
    with TemporaryFile() as log, serving_isolated([program(), "serve"], variables, home, port, log) as process:
        wait_until(lambda: process.poll() is not None or _answers(url), 60)
        if not _answers(url):
            log.seek(0)
            raise AssertionError(log.read().decode(errors="replace")[-6000:])
        yield Server(url, home, process.pid)


def _answers(url):
    try:
        return requests.get(f"{url}/api/version", timeout=30).ok
    except requests.RequestException:
        return False
