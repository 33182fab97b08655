"""What a person reads in a terminal of 80 columns."""

import re
import shlex
import time

import pytest
from hypothesis import given, strategies as st

from club.cli import layout, live
from club.cli.wrapping import wrap
from club.commands.context import Context
from club.errors import suggest
from club.stacks.records import Records, RigEvent

from support.rendering import resolver

NARROW = {"COLUMNS": "80"}
LONG_NAME = "qwen3.8-27b/llamacpp/bounded-thinking"


def words(ran):
    """Without the figures that change from run to run, such as free memory."""
    return {word.rstrip(":") for word in re.sub(r"\d+", "0", ran.out + ran.messages).lower().split()}


def add_events(club):
    records = Records(club.home)
    cause = "The engine exited during its boot, because the weights are damaged."
    settings = {"extra_args": "--override-tensor=exps=CPU"}
    records.add_event(RigEvent(1e9, "switch", LONG_NAME, "rolled_back", cause, 12.5, settings, {}, "command", "owner"))
    records.add_event(RigEvent(1e9, "stop", "demo/mtp", "ok", "idle", by="idle", user="root"))
    records.add_event(RigEvent(1e9, "down", "demo/chat", "ok"))


@pytest.mark.parametrize(
    "command",
    [
        "list",
        "list --all --card 3090",
        "show vllm/bounded-thinking",
        "fit vllm/dual --card '2x 3090'",
        "fit llamacpp/mtp vllm/minimal --card 3090",
        "fit llamacpp/mtp --card 12GB --set context=16384 --set kv_cache=q8_0 --set slots=2",
        "grammar list",
        "history",
        "find",
        "doctor",
        "switch bounded-thinkin",
        "switch vllm/bounded-thinking --dry-run",
        "--help",
    ],
)
def test_no_word_is_broken(club, command):
    add_events(club)
    whole = club(*shlex.split(command), code=None)
    narrow = club(*shlex.split(command), code=None, env=NARROW)
    for line in (narrow.out + narrow.messages).splitlines():
        assert len(line) <= 80 or len(line.split()) == 1, line
    assert words(narrow) <= words(whole) | {"\\"}
    assert "site-packages" not in narrow.out


def test_slow_work_gets_a_progress_line_in_a_log(club, monkeypatch):
    usual = club("doctor", code=None)
    session = Context.session
    monkeypatch.setattr(live, "_QUIET_S", 0)
    monkeypatch.setattr(Context, "session", lambda *arguments: time.sleep(0.3) or session(*arguments))
    slow = club("doctor", code=None)
    assert " ...  Checking the rig (" in slow.err
    assert slow.messages == usual.messages


@pytest.mark.parametrize("columns", ["0", "80"], ids=["pipe", "terminal"])
def test_a_wide_character_takes_two_columns_of_a_table(columns, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", columns)
    layout.table([["NAME", "FITS"], ["通义千问", "yes"], ["qwen", "no"]])
    assert capsys.readouterr().out.splitlines() == ["NAME      FITS", "通义千问  yes", "qwen      no"]


def test_a_cell_of_wide_characters_wraps_inside_its_column(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "20")
    layout.table([["NAME", "FITS"], ["通义千问 通义千问", "yes"]])
    assert capsys.readouterr().out.splitlines()[1:] == ["通义千问        yes", "通义千问"]


def test_a_wide_character_takes_two_columns_of_a_line():
    assert wrap("通义千问 通义千问 通义千问", 20) == ["通义千问 通义千问", "通义千问"]


@given(st.lists(st.text("ab-= '", min_size=1, max_size=30), max_size=12), st.integers(20, 100))
def test_a_wrapped_command_still_runs(arguments, width):
    command = ["club", "switch", *arguments]
    shown = "\n".join(wrap(f"To use the winner: {shlex.join(command)}", width))
    assert shlex.split(shown.removeprefix("To use the winner:").replace("\\\n", "")) == command


def test_words_between_tabs_stay_apart():
    assert wrap("error:\tno\xa0room for the cache", 20) == ["error:\tno\xa0room for", "the cache"]


def test_code_is_never_wrapped(club):
    shown = club.json("grammar", "show", "scratchpad").json
    assert shown["curl"] in club("grammar", "show", "scratchpad", env=NARROW).out


@pytest.mark.parametrize("typed", ["bounded-thinking", "agent", "qwen", "zzz"])
def test_a_mistyped_name_gets_at_most_three_suggestions(typed):
    assert 1 <= len(re.findall(r"\S+/\S+", suggest(typed, resolver().catalog.paths))) <= 3


def test_list_describes_what_fits_and_only_names_the_rest(club):
    described, _, folded = club("list", "--card", "RTX 3090").out.partition("These do not fit")
    assert "vllm/bounded-thinking " in described
    assert "vllm/dual" not in described
    assert "vllm/dual," in folded
    assert re.search(r"vllm/dual +\S+ GB .* no ", club("list", "--all", "--card", "RTX 3090").out)


def test_history_says_who_caused_each_event(club):
    add_events(club)
    rows = club("history").out.splitlines()[1:]
    assert [row.partition("/")[2].split()[1] for row in rows] == ["-", "idle", "owner"]


def test_a_program_is_named_as_the_cause(memory, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "owner")
    memory.switch("one")
    [event] = memory.club.history().events
    assert (event["by"], event["user"]) == ("program", "owner")


def test_a_rollback_that_could_not_begin_is_no_event(club):
    club("rollback", code=1)
    assert club.json("history").json["events"] == []
