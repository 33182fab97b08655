"""`Club.chat`, on real llama-server and across switches."""

import pytest

from club import Club, events
from club.errors import BadInput

from support.gateway import gateway_for


@pytest.fixture
def seen():
    return []


@pytest.fixture
def api(tmp_path, seen, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    return Club(tmp_path, on_event=seen.append)


def test_presets_change_from_turn_to_turn_also_through_a_gateway(api, llama, tmp_path):
    url = llama()
    with gateway_for(url, "llamacpp", tmp_path / "gateway") as gateway:
        for address in (url, gateway.url):
            conversation = api.chat(url=address, preset="scratchpad", max_tokens=12, temperature=0)
            first = conversation.say("One")
            assert first.reasoning.startswith("PLAN:")
            assert first.problem is None
            with pytest.raises(BadInput, match="has no preset 'tagliner'"):
                conversation.use_preset("tagliner")
            conversation.use_preset("no-think")
            second = conversation.say("Two")
            assert second.reasoning == ""
            assert [turn.answer for turn in conversation.turns] == ["", second.content]


def test_a_full_context_forgets_the_oldest_turns_and_says_so(api, llama, seen):
    conversation = api.chat(url=llama("-c", "512"), preset="no-think", max_tokens=4)
    for letter in "abcd":
        conversation.say(letter * 130)
    kept = [turn.question[0] for turn in conversation.turns]
    assert kept == ["c", "d"]
    assert events.Warned("The context is full, so the model no longer sees the 2 oldest turns.") in seen
    with pytest.raises(BadInput, match="does not fit"):
        conversation.say("e" * 600)
    assert [turn.question[0] for turn in conversation.turns] == kept, "a message that can never fit costs no turn"


def test_a_conversation_follows_a_switch_and_wakes_an_idle_stack(memory):
    memory.switch("first")
    conversation = memory.club.chat()
    conversation.say("One")
    memory.switch("second")
    conversation.say("Two")
    assert events.Note("The stack has changed, and second answers from now on.") in memory.events
    memory.club.stop(idle=True)
    conversation.say("Three")
    assert (conversation.model, len(conversation.turns), memory.served()) == ("second", 3, "second")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preset": "scratchpad"}, "has no thinking that club can bound"),
        ({"preset": "budget-"}, "has no preset"),
        ({"model": "other"}, "--model is for the server at --url"),
        ({"max_tokens": 1}, "under 2 tokens"),
    ],
)
def test_what_cannot_apply_is_refused_at_the_start(memory, options, words):
    memory.switch("plain")
    with pytest.raises(BadInput, match=words):
        memory.club.chat(**options)
