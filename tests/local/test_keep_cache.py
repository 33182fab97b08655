"""`keep_cache`: its rules and faults on the in-memory runtime, and its effect on real llama-server in Docker."""

import os
import shutil
import stat
from types import SimpleNamespace

import pytest

from club import events
from club.engines.client import Client
from club.engines.llamacpp.slots import reuses_saved_slots
from club.errors import BadInput
from club.local.trials import trials
from club.stacks import conversations

from support import current_engine
from support.cli import GRAMMAR_GATES
from support.memory_rig import VARIANT, exit_code
from support.scripted_model import write_scripted_model
from support.servers import chat

ON = {"keep_cache": True}


class Slots:
    """Gives the in-memory engine two slots, whose bytes last until it stops."""

    def __init__(self, rig):
        self.rig = rig
        self.is_busy = False
        self.dies_of = None
        self._held = {}
        self._usual = rig.runtime._answer
        rig.runtime._answer = self._answer

    @property
    def held(self):
        return self._held.setdefault(self.rig.runtime.serving_on(self.rig.port).started_at, {})

    def _answer(self, handler, body):
        container = self.rig.runtime.serving_on(handler.server.server_port)
        pages = {"/props": {"total_slots": 2}, "/slots": [{"is_processing": self.is_busy}]}
        pages["/completion"] = {"timings": {"cache_n": 99}}
        if container and handler.path in pages:
            return 200, pages[handler.path]
        if not (container and handler.path.startswith("/slots/")):
            return self._usual(handler, body)
        slot, action = handler.path.removeprefix("/slots/").split("?action=")
        if action == self.dies_of:
            return self.rig.runtime.stop(container, 0)
        file = self.rig.home.state / "stacks" / container.labels["com.docker.compose.project"] / "slots"
        file /= body["filename"]
        if action == "save":
            return 200, {"n_saved": file.write_bytes(self.held.get(int(slot), b""))}
        if file.read_bytes():
            self.held[int(slot)] = file.read_bytes()
        return 200, {"n_restored": file.stat().st_size}


TALK = {0: b"a first conversation", 1: b"a second"}


@pytest.fixture
def slots(memory):
    """The stack `a` serves, with a conversation in each slot."""
    slots = Slots(memory)
    memory.switch("a", ON)
    slots.held.update(TALK)
    return slots


def warnings(memory):
    return " ".join(event.text for event in memory.events if isinstance(event, events.Warned))


def saved_files(home):
    return sorted(home.state.glob("**/*.slot"))


@pytest.mark.parametrize(
    "away_and_back",
    [
        lambda rig: (rig.switch("b"), rig.switch("c", ON), rig.switch("a", ON)),
        lambda rig: (rig.switch("b"), rig.club.rollback()),
        lambda rig: (rig.club.stop(), rig.club.start()),
        lambda rig: rig.switch("a", ON, force=True),
        lambda rig: exit_code(lambda: rig.switch("b", {"extra_args": "--nonsense"})),
    ],
    ids=["switch", "rollback", "start", "force", "failed switch"],
)
def test_every_way_back_restores_every_slot(memory, slots, away_and_back):
    before = slots.held
    away_and_back(memory)
    assert slots.held == TALK
    assert slots.held is not before
    assert saved_files(memory.home) == []
    assert "conversation" not in warnings(memory)


def test_saving_and_restoring_are_steps_of_their_own(memory, slots):
    memory.events.clear()
    memory.switch("a", ON, force=True)
    steps = " ".join(event.step for event in memory.events if isinstance(event, events.StepStarted))
    assert "drain save stop" in steps
    assert "gates restore commit" in steps


@pytest.mark.parametrize("change", ["settings", "image", "weights"])
def test_nothing_is_restored_into_another_engine(memory, slots, change):
    memory.switch("b")
    if change == "weights":
        os.utime(memory.weights, (1, 1))
    memory.switch("a", ON | {"settings": {"kv_cache": "q8_0"}, "image": {"image": "newer"}}.get(change, {}))
    assert slots.held == {}


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(file.read_bytes().upper()),
        lambda file: os.truncate(file, 3),
        lambda file: os.truncate(file, 1 << 40),
        lambda file: file.unlink(),
    ],
    ids=["changed", "cut off", "oversized", "missing"],
)
def test_a_damaged_file_costs_only_its_own_conversation(memory, slots, damage):
    memory.switch("b")
    damage(saved_files(memory.home)[0])
    memory.switch("a", ON)
    assert slots.held == {1: TALK[1]}
    assert "was damaged" in warnings(memory)
    assert saved_files(memory.home) == []


def test_a_damaged_record_costs_only_the_cache(memory, slots):
    memory.switch("b")
    saved_files(memory.home)[0].with_name("saved.json").write_text("{")
    memory.switch("a", ON)
    assert slots.held == {}
    assert saved_files(memory.home) == []


@pytest.mark.parametrize("action", ["save", "restore"])
def test_an_engine_that_dies_of_it_serves_all_the_same(memory, slots, action):
    slots.dies_of = action
    memory.switch("b")
    memory.switch("a", ON)
    memory.assert_tidy("a")
    assert "Nothing answers" in warnings(memory)


def test_a_save_that_fills_the_disk_is_taken_back(memory, slots, monkeypatch):
    def usage(_):
        return SimpleNamespace(free=10**6 if saved_files(memory.home) else 10**10)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    memory.switch("b")
    assert "were not saved. No space left" in warnings(memory)
    assert saved_files(memory.home) == []


def test_the_cap_drops_further_slots_and_then_the_oldest(memory, slots, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_BYTES", 3000)
    memory.switch("b", ON)
    slots.held.update({0: b"x" * 2800, 1: b"y" * 2800})
    memory.switch("c")
    assert [file.stat().st_size for file in saved_files(memory.home)] == [2800]
    assert "Not all conversations" in warnings(memory)


def test_a_reply_that_is_cut_off_is_not_waited_for(memory, slots):
    slots.is_busy = True
    memory.club.stop(now=True)
    assert "were not saved" in warnings(memory)
    assert saved_files(memory.home) == []


def test_a_trial_and_a_start_without_waiting_leave_them_for_later(memory, slots):
    memory.switch("b")
    context = memory.club._context
    resolved = context.resolver({"served_names": "a", **ON}).resolve(VARIANT)
    with trials(context.session(), "tune", queue=False) as each, each.booted(resolved):
        assert slots.held == {}
    memory.switch("a", ON, wait=False)
    assert "With --no-wait" in warnings(memory)
    assert len(saved_files(memory.home)) == 2


@pytest.mark.parametrize("how", ["down", "down STACK", "rm"])
def test_they_are_private_shown_and_removed(memory, slots, how):
    memory.switch("b", ON)
    slots.held.update(TALK)
    [item] = [item for item in memory.club.disk().items if item.kind == "conversations"]
    assert item.used_by == [VARIANT]
    assert item.bytes > sum(map(len, TALK.values()))
    for path in memory.home.state.glob("conversations/**/*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    if how == "rm":
        memory.club.rm(item.name, yes=True)
    else:
        memory.club.down(VARIANT if how == "down STACK" else None)
    assert saved_files(memory.home) == []


def test_where_it_cannot_apply_club_says_so(memory):
    for target in ("compose", "kubernetes"):
        memory.events.clear()
        rendered = memory.club.render(VARIANT, settings=ON | {"gpu": "none"}, target=target)
        assert "slot-save-path" not in rendered.compose + rendered.manifests
        assert "keep_cache" in warnings(memory)
    for other in ({"extra_args": "--slot-save-path /tmp"}, {"task": "embed"}):
        with pytest.raises(BadInput, match="keep_cache"):
            memory.switch("a", ON | other)


def next_turn_after_a_return(rig, **settings):
    """The reply to a second turn on a server that kept running, and after a switch away and back. Also stderr."""
    first = [{"role": "user", "content": " ".join(f"Line {number}." for number in range(120))}]

    def first_turn():
        reply = chat(rig.url, messages=first, cache_prompt=False).json()["choices"][0]["message"]
        return [*first, {"role": "assistant", "content": reply["content"]}, {"role": "user", "content": "And then?"}]

    def second_turn():
        return chat(rig.url, messages=messages, max_tokens=24).json()

    settings |= {"keep_cache": "on", "threads": 1}
    said = rig.switch("demo/mtp", **settings).err
    messages = first_turn()
    uninterrupted = second_turn()
    first_turn()
    said += rig.switch("demo/mtp", threads=1, skip_gates="parse,fire,mtp").err
    said += rig.switch("demo/mtp", **settings).err
    return uninterrupted, second_turn(), said


def cached_share(reply):
    return reply["timings"]["cache_n"] / reply["usage"]["prompt_tokens"]


def test_a_hybrid_model_with_mtp(rig):
    uninterrupted, returned, said = next_turn_after_a_return(rig)
    assert returned["choices"] == uninterrupted["choices"]
    assert returned["timings"]["draft_n"] > 0
    if current_engine.IS_TESTED:
        assert cached_share(returned) >= 0.9
        assert "warning" not in said
    else:  # b9222 saves no checkpoints
        assert cached_share(returned) == 0
        assert said.count("keep_cache has no effect") == 1


def test_a_model_that_needs_no_checkpoints(rig, tmp_path):
    weights = write_scripted_model(tmp_path / "plain.gguf", ["Hi", "!"])
    _, returned, said = next_turn_after_a_return(rig, weights=weights, draft=0, skip_gates=GRAMMAR_GATES)
    assert cached_share(returned) >= 0.9
    assert "keep_cache has no effect" not in said


def test_a_server_that_cannot_save_reuses_nothing(llama):
    assert not reuses_saved_slots(Client(llama()), "probe.slot")
