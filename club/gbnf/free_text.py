"""Any text that holds none of some strings, written out as plain GBNF."""

from collections.abc import Sequence

from club.gbnf.nodes import EMPTY, FreeText, Node, Text, chars, choice, complement, repeat, seq

MAX_EXCLUDES = 64
MAX_EXCLUDE_CHARS = 12


def free_text(excludes: Sequence[str]) -> FreeText:
    """Raises ValueError unless the longer strings are like tags: no first character recurs in any of them."""
    singles = {word for word in excludes if len(word) == 1}
    tags = [word for word in excludes if len(word) > 1 and not singles.intersection(word)]
    openers = {tag[0] for tag in tags}
    if len(excludes) > MAX_EXCLUDES or not all(0 < len(word) <= MAX_EXCLUDE_CHARS for word in excludes):
        raise ValueError("too many strings, or one that is empty or too long")
    if any(openers.intersection(tag[1:]) for tag in tags):
        raise ValueError("strings that can overlap")
    special = singles | openers
    after_openers = [
        seq(Text(opener), _not_starting_with([tag[1:] for tag in tags if tag[0] == opener], special))
        for opener in sorted(openers)
    ]
    body = seq(repeat(_none_of(special), 0, None), repeat(choice(*after_openers), 0, None))
    return FreeText(body, 1, 1, tuple(excludes))


def _not_starting_with(words: Sequence[str], special: set[str]) -> Node:
    """A run of characters outside `special`, which may be empty."""
    firsts = sorted({word[0] for word in words})
    options = [EMPTY, seq(_none_of(special.union(firsts)), repeat(_none_of(special), 0, None))]
    for first in firsts:
        rests = [word[1:] for word in words if word[0] == first]
        if "" not in rests:
            options.append(seq(Text(first), _not_starting_with(rests, special)))
    return choice(*options)


def _none_of(characters: set[str]) -> Node:
    return complement(chars((ord(char), ord(char)) for char in characters))
