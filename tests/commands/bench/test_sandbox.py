"""Model-written code, in real containers."""

import socket

import pytest

from club.base.progress import Progress
from club.commands.bench import sandbox as sandboxes
from club.commands.bench.problems import CodingProblem
from club.commands.bench.sandbox import LABEL, Sandbox
from club.commands.bench.sources import load
from club.errors import ClubError

from support.tools import CACHE

DOUBLE = CodingProblem("t", "1", "", "double", test="def check(candidate):\n    assert candidate(2) == 4")
RIGHT = "def double(x): return 2 * x\n"


@pytest.fixture(scope="module")
def boxed(daemon, tmp_path_factory):
    box = Sandbox(daemon, CACHE, f"test-{id(tmp_path_factory):x}", seconds=4)
    box.prepare(Progress())
    yield box
    assert daemon.containers(f"{LABEL}={box.owner}") == []


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        (RIGHT + "import numpy\nprint('noise', end='')\nif __name__ == '__main__': input()", "pass"),
        (RIGHT + "def check(value): raise ValueError", "pass"),
        ("def double(x): return x", "wrong_answer"),
        ("def double(x): return x\ndef check(candidate): pass", "wrong_answer"),
        ("def twice(x): return 2 * x", "missing_entry_point"),
        ("def double(x:", "syntax_error"),
        ("def double(x): return x + 'a'", "type_error"),
        ("def double(x): return y", "name_error"),
        ("import ctypes; ctypes.string_at(0)", "runtime_error"),
        ("while True: pass", "timeout"),
        ("hog = [bytearray(3 << 30)]", "memory"),
        ("while True: print('x' * 9999)", "output_limit"),
        ("import sys; sys.exit(0)", "early_exit"),
        ('import os\nprint(\'["pass", ""]\', flush=True)\ndef double(x): os._exit(0)', "early_exit"),
    ],
)
def test_each_way_to_fail_gets_its_class(boxed, code, verdict):
    assert boxed.run(DOUBLE, code)[0] == verdict


def test_it_has_no_network_no_root_nowhere_to_write_and_few_processes(boxed):
    code = """
import os, socket, time
def refused(action):
    try:
        action()
    except OSError as error:
        return error.strerror
def spawn():
    for _ in range(100):
        if os.fork() == 0:
            time.sleep(9)
def facts(port):
    writes = {refused(lambda: open(path, "w")) for path in ("/x", "/job/x")}
    reach = refused(lambda: socket.create_connection(("127.0.0.1", port)))
    links = [name for _, name in socket.if_nameindex() if name.startswith("eth")]
    return os.getuid(), links, sorted(writes), reach, refused(spawn)
"""
    with socket.create_server(("127.0.0.1", 0)) as ours:
        expected = [65534, [], ["Read-only file system"], "Connection refused", "Resource temporarily unavailable"]
        problem = CodingProblem("t", "1", "", "facts", cases=(([ours.getsockname()[1]], expected),))
        assert boxed.run(problem, code) == ("pass", "")


def test_the_containers_own_limit_stops_hogs_that_are_each_within_theirs(boxed, monkeypatch):
    monkeypatch.setattr(sandboxes, "MEMORY_MIB", 150)
    code = "import os, time\nif os.fork() == 0:\n    small = bytearray(b'x') * (60 << 20); time.sleep(9)\n"
    assert boxed.run(DOUBLE, code + "time.sleep(0.5); large = bytearray(b'x') * (110 << 20)\n" + RIGHT)[0] == "memory"


def test_a_sandbox_that_cannot_run_is_an_error_not_a_wrong_answer(boxed, daemon):
    with pytest.raises(ClubError, match="python3"):
        Sandbox(daemon, CACHE, boxed.owner, 4, image="club-demo-engine:b9222").prepare(Progress())
    with pytest.raises(ClubError, match="pandas"):
        boxed.ensure_it_imports("pandas")


def test_livecodebench_cases_are_judged_as_json(tmp_path):
    on_host = Sandbox(None, tmp_path, "test", seconds=20)
    problem = CodingProblem("t", "1", "", "pair", "from typing import *", cases=(([1], [1, True]), ([2], [2, True])))
    solution = "class Solution:\n    def pair(self, x: int) -> List[int]: return (%s, True)"
    assert [on_host.run(problem, solution % first)[0] for first in ("x", "1")] == ["pass", "wrong_answer"]


@pytest.mark.slow
def test_every_built_in_solution_passes_and_no_wrong_one_does(tmp_path):
    on_host, problems = Sandbox(None, tmp_path, "test", seconds=20), load("builtin", tmp_path, None, Progress())
    assert len(problems) == 20
    for problem in problems:
        assert on_host.run(problem, problem.solution) == ("pass", ""), problem.id
        name = problem.entry_point
        remembers = f"{problem.solution}\nright, seen = {name}, []\ndef {name}(*given):\n"
        remembers += "    seen.append(seen[0] if seen else right(*given))\n    return seen[0]"
        assert [on_host.run(problem, wrong)[0] != "pass" for wrong in (problem.preamble, remembers)] == [True] * 2, (
            problem.id
        )


@pytest.mark.parametrize(
    "test",
    [
        "if __name__ == '__main__':\n    assert double(2) == 4",
        "def check(candidate): return candidate(2) == 4",
        "def check(a, b): assert a == b\ncheck(double(2), 4)",
    ],
)
def test_common_shapes_of_a_users_test_tell_right_from_wrong(tmp_path, test):
    on_host, problem = Sandbox(None, tmp_path, "test", seconds=20), CodingProblem("t", "1", "", "double", test=test)
    assert [on_host.run(problem, code)[0] for code in (RIGHT, "def double(x): return 0")] == ["pass", "wrong_answer"]
