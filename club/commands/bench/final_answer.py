"""Finds the final answer in a reply, and compares it with the one that was expected."""

import re
import unicodedata
from contextlib import suppress
from fractions import Fraction

_BOXED = r"\\boxed\{(?P<boxed>(?:[^{}]|\{[^{}]*\}){1,300})\}"
_ANNOUNCEMENT = r"""\banswer(?:"?[ ]?:|[ ]is\b:?)"""
_FIRST_STEP = r":?[ ]*\n[\s#]*(?:1[.)][ ]|step[ ]1\b)"  # as after "To find the answer:"
_ANNOUNCED = r"[\s$\\\[]{0,20}?(?=(?P<announced>[^\n]{0,20}?\w[^\n]{0,300}))"
_STATED = re.compile(f"{_BOXED}|{_ANNOUNCEMENT}(?!{_FIRST_STEP}){_ANNOUNCED}", re.IGNORECASE)
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?<![\d.A-Za-z])(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?|\.\d+)")
_POWER = re.compile(r"\^\{?-?\d+\}?")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_ASIDE = re.compile(r"\([^()]*\)")
_CHOICE = re.compile(r"\W*([A-Z]\b|[a-z](?=[).]|$))")
_RESPELLINGS = (
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>"),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"(?<=\d)(?:\{,\}|,?\\[,!]|[\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}])(?=\d{3})", ","),
    (r"(?<=\d)\*(?=\d)", " * "),
    (r"\N{MINUS SIGN}", "-"),
    (r"\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    (r"[*`]|\\[()]|(?<=-)\\?[$€£]", ""),
)


def stated(reply: str) -> str | None:
    """What the reply last puts in `\\boxed{}`, or after "Answer:" or "the answer is"."""
    found = [match["boxed"] or match["announced"] for match in _STATED.finditer(_plain(reply))]
    return found[-1].strip() if found else None


def is_right(reply: str, expected: str, question: str) -> bool:
    final = stated(reply)
    wanted = _plain(expected).strip()
    if _NUMBER.fullmatch(number := wanted.lstrip("$€£").rstrip("% .")):
        return _final_number(final or "", _plain(reply), _plain(question)) == _value(number)
    wanted = wanted.rstrip(".") or wanted
    if len(wanted) > 1:
        return _says(final or _plain(reply), wanted)
    if choice := _CHOICE.match(final or ""):
        return choice[1].upper() == wanted.upper()
    return any(_says(final or _plain(reply), letter) for letter in {wanted, wanted.upper()} - {"a"})


def _final_number(final: str, reply: str, question: str) -> Fraction | str | None:
    """The first of the stated answer, or else the reply's last. Of "360 pens in 15 boxes", the question gave the 15."""
    in_final = next(filter(None, map(_results, _SENTENCE_END.split(final))), [])
    in_reply = next(filter(None, map(_results, reversed(_SENTENCE_END.split(reply)))), [])
    candidates = in_final or in_reply[::-1]
    given = set(_numbers(question))
    return min(candidates, key=lambda number: number in given, default=None)


def _results(sentence: str) -> list[Fraction | str]:
    """Its numbers, if possible without those in brackets and those before an equals sign."""
    main = _ASIDE.sub("", sentence)
    main = main if _numbers(main) else sentence
    return _numbers(main.rpartition("=")[2]) or _numbers(main)


def _numbers(text: str) -> list[Fraction | str]:
    return [_value(number) for number in _NUMBER.findall(_POWER.sub("", text))]


def _value(number: str) -> Fraction | str:
    with suppress(ValueError, ZeroDivisionError):
        return Fraction(number.replace(",", ""))
    return number


def _plain(text: str) -> str:
    """Without Markdown's emphasis, and with numbers as they are typed."""
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    return unicodedata.normalize("NFKC", text).replace("\N{FRACTION SLASH}", "/")


def _says(text: str, words: str) -> bool:
    """As whole words and whole numbers, and not straight after "not". A single letter keeps its case."""
    edge = r"[0-9A-Za-z\u00C0-\u052F]"  # scripts such as Chinese put no space between words
    phrase = r"\s+".join(map(re.escape, words.split()))
    before = rf"(?<!\bnot )(?<!\bnot a )(?<!n't )(?<!n't a )(?<!{edge})(?<!\d[.,](?=\d))"
    after = rf"(?!{edge}|(?<=\d)[.,]\d)"
    return re.search(before + phrase + after, text, re.IGNORECASE if len(words) > 1 else 0) is not None
