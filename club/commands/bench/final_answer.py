"""Finds the final answer in a reply, and compares it with the one that was expected."""

import re
import unicodedata
from contextlib import suppress
from fractions import Fraction

_BOXED = r"\\boxed\{(?P<boxed>(?:[^{}]|\{[^{}]*\}){1,300})\}"
_ANNOUNCED = r"""\banswer(?:"?[ ]?:|[ ]is\b:?)[\s$\\\[]{0,20}?(?=(?P<announced>[^\n]{0,20}?\w[^\n]{0,300}))"""
_STATED = re.compile(f"{_BOXED}|{_ANNOUNCED}", re.IGNORECASE)
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?<![\d.])(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/\d+)?|\.\d+)")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")


def stated(reply: str) -> str | None:
    """What the reply last puts in `\\boxed{}`, or after "Answer:" or "the answer is"."""
    found = [match["boxed"] or match["announced"] for match in _STATED.finditer(_plain(reply))]
    return found[-1].strip() if found else None


def is_right(reply: str, expected: str) -> bool:
    final = stated(reply)
    wanted = _plain(expected).strip()
    if _NUMBER.fullmatch(number := wanted.lstrip("$€£").rstrip("% .")):
        # Of "6 x 7 = 42 pens in 3 boxes", the answer is the first number after the last equals sign.
        given = _NUMBER.findall((final or "").rpartition("=")[2])[:1] or _NUMBER.findall(_plain(reply))[-1:]
        return any(_value(each) == _value(number) for each in given)
    return _says(final or _plain(reply), wanted.rstrip(".") or wanted)


def _plain(text: str) -> str:
    """Without Markdown's emphasis, and with numbers as they are typed."""
    text = _LATEX_FRACTION.sub(r"\1/\2", unicodedata.normalize("NFKC", text))
    text = text.replace("{,}", ",").replace("\N{MINUS SIGN}", "-").replace("\N{FRACTION SLASH}", "/")
    return re.sub(r"[*`]|(?<=-)\\?[$€£]", "", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _value(number: str) -> Fraction | str:
    with suppress(ValueError, ZeroDivisionError):
        return Fraction(number.replace(",", ""))
    return number


def _says(text: str, words: str) -> bool:
    """As whole words, and not straight after "not". The letter of a choice keeps its case, so "a" is no "A"."""
    edge = r"[0-9A-Za-z\u00C0-\u052F]"  # scripts such as Chinese put no space between words
    phrase = r"\s+".join(map(re.escape, words.split()))
    pattern = rf"(?<!\bnot )(?<!\bnot a )(?<!n't )(?<!n't a )(?<!{edge}){phrase}(?!{edge})"
    return re.search(pattern, text, re.IGNORECASE if len(words) > 1 else 0) is not None
