"""What an engine would refuse or misread in a grammar."""

from collections import Counter

from club.gbnf.ambiguity import explodes
from club.gbnf.dialect import HAZARDS, Dialect, Finding, Quirk
from club.gbnf.graph import productive_rules
from club.gbnf.nodes import ROOT
from club.gbnf.recursion import left_recursive_groups
from club.gbnf.source import Source

MAX_OF_A_KIND = 20


def objections(source: Source, dialect: Dialect, only_hazards: bool = False) -> list[Finding]:
    quirks = list(source.quirks)
    left_recursive = left_recursive_groups(source.grammar) if HAZARDS & dialect.objections.keys() else []
    quirks += [(Quirk.LEFT_RECURSION, min(source.definitions[name] for name in group)) for group in left_recursive]
    if Quirk.AMBIGUITY in dialect.objections and not left_recursive and explodes(source.grammar):
        quirks.append((Quirk.AMBIGUITY, source.definitions[ROOT]))
    findings = []
    counts: Counter[Quirk] = Counter()
    for quirk, at in sorted(quirks, key=lambda pair: pair[1]):
        counts[quirk] += 1
        objection = dialect.objections.get(quirk)
        if objection and counts[quirk] <= MAX_OF_A_KIND and (quirk in HAZARDS or not only_hazards):
            findings.append(source.finding(objection.severity, at, objection.message, objection.fix, dialect.engine))
    return findings


def dead_ends(source: Source) -> list[Finding]:
    """Rules that a model could enter but never leave."""
    alive = productive_rules(source.grammar)
    return [
        source.finding(
            "error" if name == ROOT else "warning",
            at,
            f"No text can complete the rule {name}, so a reply that enters it runs to the token limit.",
            "Give it an alternative that ends.",
        )
        for name, at in source.definitions.items()
        if name not in alive
    ][:MAX_OF_A_KIND]
