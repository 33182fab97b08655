"""A line of thinking that keeps another model's tags out, as the built-in line keeps Qwen's."""

from collections.abc import Iterable, Sequence

from club.gbnf.nodes import Node, Text, chars, choice, complement, repeat, seq

NOT_IN_A_LINE = ("\n", "<|", "<thin", "<tool", "<tts", "</thi", "</too")
_BANNED_CHARS = 8  # of each tag: enough to tell it from ordinary text
_MOST_OPENERS = 3  # in a row, as in [[[1]]]


def banned_in_a_line(tags: Iterable[str]) -> tuple[str, ...]:
    """The built-in line's strings, and the start of each tag that those would let through."""
    others = [tag for tag in dict.fromkeys(tags) if tag and not tag.startswith(NOT_IN_A_LINE)]
    openers = {"<", *(tag[0] for tag in others)}

    def start(tag: str) -> str:
        ends = (position for position, char in enumerate(tag) if position and char in openers)
        return tag[: min(next(ends, len(tag)), _BANNED_CHARS)]

    return tuple(dict.fromkeys((*NOT_IN_A_LINE, *map(start, others))))


def line_character(banned: Sequence[str]) -> Node:
    """One ordinary character, or a tag's first with those after it that show it to be no tag."""
    special = {word[0] for word in banned}
    openers = sorted(special.difference(banned))
    no_tags = [
        seq(Text(opener), _parting_from([word[1:] for word in banned if word[0] == opener], special))
        for opener in openers
    ]
    run = repeat(_one_of(openers), 0, _MOST_OPENERS - 1)
    return choice(complement(_one_of(special)), seq(run, choice(*no_tags)))


def line_ending(banned: Sequence[str]) -> Node:
    """A line may end on a tag's first character."""
    return seq(repeat(_one_of({word[0] for word in banned}.difference(banned)), 0, 1), Text("\n"))


def _parting_from(words: Sequence[str], special: set[str]) -> Node:
    firsts = sorted({word[0] for word in words})
    options = [complement(_one_of(special.union(firsts)))]
    for first in firsts:
        rests = [word[1:] for word in words if word[0] == first]
        if "" not in rests:
            options.append(seq(Text(first), _parting_from(rests, special)))
    return choice(*options)


def _one_of(characters: Iterable[str]) -> Node:
    return chars((ord(char), ord(char)) for char in characters)
