import pytest

from club.errors import ClubError
from club.fit import choice
from club.rig.cards import BrokenCard, Card, Cards, Holder


def card(index, free, *holders, name="RTX 3090"):
    return Card(index, f"GPU-{index}abc", name, 24576, free, tuple(Holder(*holder) for holder in holders))


def chosen(cards, count=1, outgoing=None, **wishes):
    return [room.card.index for room in choice.choose(choice.after_stop(cards, outgoing or {}), count, 21000, **wishes)]


def test_the_card_with_most_free_memory_wins_and_a_tie_goes_to_the_first():
    assert chosen([card(0, 22000), card(1, 24000)]) == [1]
    assert chosen([card(0, 24000), card(1, 24000)]) == [0]


def test_what_the_outgoing_stack_holds_counts_as_free():
    cards = [card(0, 1000, (7, 23000)), card(1, 22000)]
    assert chosen(cards) == [1]
    assert chosen(cards, outgoing={"GPU-0abc": {7}}) == [0]


def test_a_strangers_memory_does_not():
    [room] = choice.after_stop([card(0, 1000, (7, 3000), (8, 20000))], {"GPU-0abc": {7}})
    assert room.possible_mib == 4000


def test_an_unknown_share_is_not_zero():
    [room] = choice.after_stop([card(0, 1000, (7, None))], {"GPU-0abc": {7}})
    assert (room.certain_mib, room.possible_mib) == (1000, 24576)


def test_a_card_that_is_surely_enough_beats_one_that_may_be():
    assert chosen([card(0, 1000, (7, None)), card(1, 22000)], outgoing={"GPU-0abc": {7}}) == [1]


def test_wishes_hold_only_among_cards_that_are_enough():
    assert chosen([card(0, 24000), card(1, 22000)], preferred=["GPU-1abc"]) == [1]
    assert chosen([card(0, 24000), card(1, 2000)], preferred=["GPU-1abc"]) == [0]
    assert chosen([card(0, 24000), card(1, 22000)], avoided=["GPU-0abc"]) == [1]
    assert chosen([card(0, 24000), card(1, 2000)], avoided=["GPU-0abc"]) == [0]


def test_matching_cards_are_preferred():
    assert chosen([card(0, 24500, name="RTX 4090"), card(1, 24000), card(2, 23000)], count=2) == [1, 2]


def test_cards_are_named_by_index_or_uuid():
    cards = Cards((card(0, 1), card(2, 1)), (BrokenCard(1, ClubError("card_lost", "lost", "")),))
    assert [found.index for found in choice.allowed(cards, ["GPU-2a", "0"])] == [2, 0]
    with pytest.raises(ClubError, match="lost"):
        choice.allowed(cards, ["1"])
    with pytest.raises(ClubError, match="no card 5"):
        choice.allowed(cards, ["5"])
