"""`club speed --return`."""

import pytest

from club.errors import BadInput, Refused, RolledBack

from support.memory_sleep import add_sleepers
from support.ports import reserve_port


@pytest.fixture
def rig(memory, monkeypatch):
    """With my/a, which sleeps, and my/b, which does not. The in-memory engines cannot stream, so neither is asked."""
    monkeypatch.setattr("club.commands.speed.returns._Conversation.next_turn", lambda *_: None)
    add_sleepers(memory, monkeypatch, "a")
    memory.add_model("b", 1024)
    return memory


def test_it_names_the_phases_of_a_wake_and_of_a_boot_and_brings_back_what_served(rig):
    rig.switch("before")
    report = rig.club.return_speed("my/a", "my/b", rounds=1)
    woken, booted = report.returns
    assert (woken.woke, list(woken.phases)) == (
        True,
        ["check", "read_ahead", "drain", "stop", "wake", "gates", "commit"],
    )
    assert (booted.woke, "boot" in booted.phases, "wake" in booted.phases) == (False, True, False)
    assert woken.total_s == pytest.approx(sum(woken.phases.values()), abs=0.01)
    assert "| Woke | 1 of 1 | 0 of 1 |" in report.markdown()
    assert "<td>Whole switch</td>" in report.html()
    assert rig.served() == "before"


def test_it_uses_the_settings_of_the_last_run_and_reports_a_failed_wake(rig):
    rig.club.switch("my/a", settings={"context": 2048})
    rig.runtime.sleep.fault = "refuses-wake"
    report = rig.club.return_speed("my/a", "my/b", rounds=1)
    assert report.setups[0].settings["context"] == "2048"
    assert list(report.returns[0].phases)[4:8] == ["wake", "wait_for_vram", "start", "boot"]
    assert "my/a did not wake" in report.markdown()


def test_it_brings_back_an_idle_stack_and_leaves_a_pinned_one_alone(rig):
    rig.club.switch(rig.add_model("pinned", 1024, pin=True, port=reserve_port()))
    [pinned] = rig.runtime.containers()
    rig.club.switch(rig.add_model("main", 1024))
    rig.club.stop("my/main", idle=True)
    rig.club.return_speed("my/a", "my/b", rounds=1)
    assert rig.served() == "main"
    assert rig.runtime.inspect(pinned.id) == pinned


def test_the_main_stack_is_the_main_one_again(rig):
    rig.club.switch(rig.add_model("main", 1024))
    rig.club.switch(rig.add_model("side", 1024), keep=True)
    rig.club.stop("my/main")
    rig.club.start("my/main")
    ports = rig.running()
    rig.club.return_speed("my/a", "my/b", rounds=1)
    assert {name: rig.running()[name] for name in ports} == ports


def test_it_does_not_begin_if_what_serves_could_not_be_brought_back(rig):
    rig.club.switch(rig.add_model("gone", 1024))
    (rig.home.config / "variants" / "my" / "gone.yaml").unlink()
    (rig.home.config / "config.yaml").write_text(f"settings: {{port: {rig.port}}}")
    with pytest.raises(Refused, match="my/gone could not be brought back"):
        rig.club.return_speed("my/a", "my/b")
    assert rig.served() == "gone"


def test_a_failed_switch_ends_it_with_the_rig_as_it_was(rig):
    rig.add_model("broken", 1024, extra_args="--nonsense")
    rig.switch("before")
    with pytest.raises(RolledBack):
        rig.club.return_speed("my/a", "my/broken")
    assert rig.served() == "before"


@pytest.mark.parametrize(
    ("second", "message"), [("MY/A", "two different"), ("my/typo", "no variant"), ("my/pinned", "is pinned")]
)
def test_bad_input_is_refused_before_any_switch(rig, second, message):
    rig.add_model("pinned", 1024, pin=True)
    with pytest.raises(BadInput, match=message):
        rig.club.return_speed("my/a", second)
    assert rig.runtime.containers() == []


def test_the_flags_of_other_measurements_are_refused(club):
    assert "--soak does not go with --return" in club("speed", "--return", "a", "b", "--soak", 3, code=2).err


def test_it_times_the_next_turn_of_a_conversation(make_rig, tmp_path):
    rig = make_rig(tmp_path)
    rig.write("variants/my/other.yaml", "extends: demo/mtp\nsettings: {draft: 0}\n")
    rig.write("config.yaml", f"settings: {{port: {rig.port}}}\n")
    returns = rig.json("speed", "--return", "demo/mtp", "my/other", "--rounds", 1).json["returns"]
    assert [each["variant"] for each in returns] == ["demo/mtp", "my/other"]
    for each in returns:
        assert each["prompt_tokens"] > 500
        assert each["cached_tokens"] == 0
        assert 0 < each["phases"]["boot"] < each["total_s"]
        assert each["first_token_s"] > 0
