"""The contract that scripts rely on: one JSON object, exit codes, and the same behaviour once installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from club.base.paths import own_command
from club.errors import missing_extra

from support.cli import sets
from support.rendering import built_in_variants
from support.tools import ROOT


@pytest.mark.parametrize(
    ("arguments", "code", "error"),
    [
        (["swich"], 2, "usage"),
        (["show"], 2, "usage"),
        (["list", "--nope"], 2, "usage"),
        (["switch"], 2, "usage"),
        (["switch", "demo/mtp", "demo/chat"], 2, "usage"),
        (["switch", "demo/mtp", "--down"], 2, "usage"),
        (["verify", "--url", "ftp://x"], 2, "bad_url"),
        (["verify", "--gates", "fier"], 2, "usage"),
        (["show", "demo/mtp", "--env-file", "none.env"], 2, "unreadable_file"),
        (["switch", "demo/mtp"], 3, "no_docker"),
        (["status"], 1, "no_docker"),
        (["down"], 1, "no_docker"),
        (["logs"], 1, "no_docker"),
    ],
)
def test_failures_are_one_json_object(club, arguments, code, error):
    ran = club.json(*arguments, code=code)
    assert ran.error.keys() == {"code", "message", "hint"}
    assert ran.error["code"] == error
    plain = club(*arguments, code=code) if arguments != ["switch"] else None
    assert plain is None or (plain.out == "" and "fix:" in plain.err)


def test_without_anything_a_switch_names_all_that_is_missing(club, no_real_cards):
    ran = club.json("vllm/bounded-thinking", program="switch", code=3, env={"COMPOSE_BIN": "/no/such"})
    assert [p["code"] for p in ran.json["problems"]] == ["no_docker", "no_compose", "no_driver", "no_weights"]


def test_help_needs_no_arguments(club):
    assert "rollback" in club().out
    assert "--dry-run" in club(program="switch").out
    assert "--dry-run" in club("switch", "-h").out


def test_switch_py_is_the_switch_command(club):
    ran = subprocess.run([sys.executable, ROOT / "switch.py", "--list"], env=club.env, capture_output=True, text=True)
    assert ran.stdout == club("list").out


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(club, tmp_path):
    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    subprocess.run([uv, "build", "-q", "-p", sys.executable, "-o", tmp_path / "dist", ROOT], check=True)  # by the sdist
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, *(tmp_path / "dist").glob("*.whl")], check=True)

    def installed(*arguments):
        return subprocess.run([venv / "bin/club", *arguments], cwd=os.sep, env=club.env, capture_output=True, text=True)

    for variant in built_in_variants():
        assert installed("render", variant).stdout == club("render", variant).out
    assert next(venv.glob("lib/*/site-packages/club/py.typed")).is_file()
    assert "club/_data/models" in installed("show", "demo/mtp", "--json").stdout
    assert "Nothing answers" in installed("verify", "--url", club.url, "--grammar", "scratchpad").stdout
    club.env["CLUB_CACHE"] = str(tmp_path / "empty")
    assert "pip install '.[demo]'" in installed("demo").stderr


@pytest.mark.parametrize("arguments", [("render", "demo/mtp"), ("list", "--json"), ("show", "nope", "--json")])
def test_output_that_cannot_be_written_is_an_error_unless_the_reader_has_left(club, arguments):
    usual = club(*arguments, code=None).code
    with Path("/dev/full").open("w") as full:
        assert "error: " in club(*arguments, stdout=full, code=usual or 1).err
    ours, theirs = os.pipe()
    os.close(ours)
    assert club(*arguments, stdout=theirs, code=usual).messages == ""
    os.close(theirs)


@pytest.mark.parametrize("command", [[sys.executable, "-m", "club"], own_command()], ids=["module", "own"])
def test_files_in_the_working_folder_are_never_imported(club, command):
    for name in ("secrets", "click", "yaml", "json"):
        (club.folder / f"{name}.py").write_text("raise SystemExit('imported')")
    ran = subprocess.run([*command, "switch", "demo/mtp"], cwd=club.folder, env=club.env, capture_output=True)
    assert ran.returncode == 3, ran.stderr


def test_the_list_helps_to_choose(club):
    found = club.json("list", "--card", "RTX 3090").json
    cards = [variant["cards"] > 0 for variant in found["variants"]]
    assert cards == sorted(cards, reverse=True)
    assert found["recommended"][0]["variant"] == "vllm/bounded-thinking"
    assert club.json("list", "--card", "RTX 3060").json["recommended"] == []


def test_a_long_list_of_choices_gives_the_nearest_and_says_that_it_is_cut(club):
    assert "The nearest of" in club.json("show", "demo/mtp", "--set", "zzz=1", code=2).said


def test_slots_on_llamacpp_show_the_context_of_one_request(club):
    assert "each request gets 65,536 tokens" in club("show", "llamacpp/mtp", *sets(context="128k", slots=2)).out


def test_fit_draws_the_growth_that_makes_a_variant_tight(club):
    out = club("fit", "llamacpp/mtp", "--card", "RTX 3090", *sets(context=250000, image="llama.cpp:b9246")).out
    assert "growth as the context fills" in out
    assert "MiB per card" in club("fit", "vllm/dual", "--card", "2x 3090").out


@pytest.mark.parametrize(
    ("marker", "command"), [("pipx_metadata.json", "pipx install"), ("uv-receipt.toml", "uv tool")]
)
def test_the_hint_for_a_missing_extra_suits_the_installer(tmp_path, monkeypatch, marker, command):
    (tmp_path / marker).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert command in missing_extra("bench", ImportError(name="pyarrow")).problem.hint
