"""Random grammars over three letters, written with both engines' quirks, and their languages by brute force."""

import itertools
import random

from club.gbnf.nodes import ROOT, Chars, Choice, Ref, Seq, Text

ALPHABET = "ab-"
LONGEST = 4
TEXTS = ["".join(text) for length in range(LONGEST + 1) for text in itertools.product(ALPHABET, repeat=length)]

_PLAIN = ['"a"', '"b"', '"ab"', '"-"', "[ab]", "[^a!]", "[b-]", "[a-b]", r'"\u0061"']
_QUIRKY = ['""', "()", ".", r"[a\-]", r'"\x2D"', '"a"+?']
_REPEATS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"]
_NAMES = ["x", "y", "my-rule", "my_rule", "2nd"]


def random_grammar(seed):
    dice = random.Random(seed)
    names = [ROOT, *dice.sample(_NAMES[: dice.choice([3, 3, 5])], dice.randint(0, 3))]

    def item(depth):
        roll = dice.random()
        if roll < 0.2 and depth < 2:
            atom = f"({alternatives(depth + 1)})"
        else:
            atom = dice.choice(names if roll < 0.4 else _QUIRKY if roll < 0.46 else _PLAIN)
        return atom + (dice.choice(_REPEATS) if dice.random() < 0.3 else "")

    def alternatives(depth):
        options = [" ".join(item(depth) for _ in range(dice.randint(1, 3))) for _ in range(dice.randint(1, 3))]
        return dice.choice([" | "] * 12 + [" |\n ", "\n | "]).join(options)

    return "".join(f"{name} ::= {alternatives(0)}\n" for name in names)


def language(grammar, alphabet=ALPHABET, longest=LONGEST):
    """Every text up to `longest`, by the definition of a grammar: slow, and independent of club's matcher."""
    known = dict.fromkeys(grammar.rules, frozenset())

    def joined(left, right):
        return {a + b for a in left for b in right if len(a) + len(b) <= longest}

    def texts(node):
        if isinstance(node, Text | Chars):
            return joined({""}, {node.value} if isinstance(node, Text) else {c for c in alphabet if c in node})
        if isinstance(node, Ref):
            return known[node.name]
        if isinstance(node, Choice):
            return set().union(*map(texts, node.options))
        if isinstance(node, Seq):
            found = {""}
            for item in node.items:
                found = joined(found, texts(item))
            return found
        one, power, found = texts(node.item), {""}, set()
        for count in range((node.low + longest if node.high is None else node.high) + 1):
            found |= power if count >= node.low else set()
            power = joined(power, one)
        return found

    while (grown := {name: frozenset(texts(body)) for name, body in grammar.rules.items()}) != known:
        known = grown
    return set(known[ROOT])
