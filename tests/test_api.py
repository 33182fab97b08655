"""The promises of docs/python.md."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from club import Club, events, results
from club.cli.main import _COMMANDS
from club.errors import BadInput, RolledBack

from support.tools import ROOT


def test_it_prints_nothing_and_leaves_no_signal_handler(memory, capfd):
    handlers = [signal.getsignal(number) for number in signal.Signals]
    assert memory.switch("old").url == f"http://127.0.0.1:{memory.port}"
    with pytest.raises(RolledBack):
        memory.switch("new", {"extra_args": "--nonsense"})
    memory.club.list()
    memory.club.down()
    assert capfd.readouterr() == ("", "")
    assert [signal.getsignal(number) for number in signal.Signals] == handlers


def test_it_works_off_the_main_thread(memory):
    with ThreadPoolExecutor(1) as pool:
        for name in ("old", "new"):
            pool.submit(memory.switch, name).result()
        pool.submit(memory.club.rollback).result()
    memory.assert_tidy("old")


def test_progress_comes_as_typed_events(memory):
    memory.switch("old")
    memory.events.clear()
    memory.switch("new")
    steps = [event.step for event in memory.events if isinstance(event, events.StepStarted)]
    assert steps == [
        "check",
        "create",
        "read_ahead",
        "drain",
        "stop",
        "wait_for_vram",
        "start",
        "boot",
        "gates",
        "commit",
    ]
    assert events.GateFinished("serves", "pass", "new generated 2 tokens") in memory.events


def test_a_listener_that_raises_does_not_stop_a_switch(memory, tmp_path):
    club = Club(tmp_path, on_event=lambda event: 1 / 0)
    club._context.use(memory.runtime, memory.host)
    assert club.switch("test/plain").changed


def test_settings_are_python_values_and_errors_have_codes(tmp_path):
    club = Club(tmp_path)
    given = {"context": "128k", "reasoning": False, "served_names": ["a", "b"], "env": {"A": "b c"}}
    shown = club.show("llamacpp/bounded-thinking", settings=given).settings
    assert [shown[key].value for key in given] == [131072, False, ("a", "b"), {"A": "b c"}]
    with pytest.raises(BadInput) as refused:
        club.show("llamacpp/mtp", settings={"contxt": 1})
    assert refused.value.problem.code == "unknown_setting"


def test_every_command_has_a_method():
    methods = {name.partition("_")[0] for name in dir(Club)}
    assert _COMMANDS.keys() - methods == {"gateway", "completion"}


def test_the_result_types_are_loaded_only_when_asked_for():
    program = "import sys, club.results; print(*(name for name in sys.modules if name.startswith('club')))"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert sorted(ran.stdout.split()) == ["club", "club.results"]
    for_type_checkers = re.findall(r"\b(\w+) as \1\b", (ROOT / "club" / "results.pyi").read_text())
    assert sorted(for_type_checkers) == [getattr(results, name).__name__ for name in results.__all__]


def test_the_examples_in_the_manual_run(rig):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    program = "\n".join(examples).replace("8021", str(rig.port))
    ran = subprocess.run([sys.executable, "-c", program], env=rig.env, cwd=rig.folder, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    for printed in (rig.url, "fire: pass", "PLAN: ", "bad_argument", "fits"):
        assert printed in ran.stdout
