"""A regular expression as a grammar, through Python's own parser for them."""

import sys
from importlib import import_module
from typing import Any

from club.gbnf.nodes import ROOT, Grammar, Node, Ref, chars, children, choice, complement, repeat, seq, text

_CATEGORIES = {"CATEGORY_DIGIT": ((48, 57),)}


def from_regex(pattern: str) -> Grammar:
    """Raises ValueError for what has no place in a grammar, such as a look-around."""
    parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
    shared: dict[Node, str] = {}

    def convert(items: Any) -> Node:
        return seq(*[one(str(operator), argument) for operator, argument in items])

    def one(operator: str, argument: Any) -> Node:
        match operator:
            case "LITERAL":
                return text(chr(argument))
            case "IN":
                return _character_class(argument)
            case "BRANCH":
                return choice(*[convert(option) for option in argument[1]])
            case "MAX_REPEAT":
                return repeat(
                    convert(argument[2]), argument[0], None if argument[1] == parser.MAXREPEAT else argument[1]
                )
            case "SUBPATTERN":
                group = convert(argument[-1])
                return Ref(shared.setdefault(group, f"json-{len(shared) + 1}")) if children(group) else group
        raise ValueError(f"a grammar cannot express {operator}")

    root = convert(parser.parse(pattern))
    return Grammar({ROOT: root} | {name: node for node, name in shared.items()})


def _character_class(items: Any) -> Node:
    ranges: list[tuple[int, int]] = []
    for operator, argument in items:
        if str(operator) == "CATEGORY" and str(argument) not in _CATEGORIES:
            raise ValueError(f"a grammar cannot express {argument}")
        if str(operator) != "NEGATE":
            ranges += _CATEGORIES.get(str(argument)) or [
                (argument, argument) if isinstance(argument, int) else argument
            ]
    return complement(chars(ranges)) if str(items[0][0]) == "NEGATE" else chars(ranges)
