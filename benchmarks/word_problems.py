"""Short word problems with whole-number answers. The wording is model-written; the numbers come from a fixed seed."""

import json
from collections.abc import Callable, Iterator
from random import Random

SEED = 3090
ROUNDS = 8  # each has one problem of every kind, so the first problems of the list are a fair sample of it
# Not a system message: that would replace the template's own, without which SmolLM3 does not think.
_FORMAT = 'End your answer with a line of the form "Answer: NUMBER".'

Draw = Callable[[int, int], int]
Problem = tuple[str, int]


def _stock(draw: Draw) -> Problem:
    crates, each, broken, sold = draw(12, 28), draw(14, 36), draw(7, 29), draw(45, 130)
    text = (
        f"A grocer receives {crates} crates with {each} jars in each. {broken} jars are broken and thrown away, and"
        f" {sold} are sold. How many jars are left?"
    )
    return text, crates * each - broken - sold


def _change(draw: Draw) -> Problem:
    adults, adult_price, children, less = draw(3, 7), draw(17, 29), draw(4, 9), draw(5, 9)
    text = (
        f"A ferry ticket costs ${adult_price} for an adult, and ${less} less for a child. A group of {adults} adults"
        f" and {children} children pays with $500. How many dollars do they get back?"
    )
    return text, 500 - adults * adult_price - children * (adult_price - less)


def _discount(draw: Draw) -> Problem:
    price, percent, coupon, delivery = 20 * draw(9, 34), 5 * draw(3, 7), draw(11, 39), draw(6, 19)
    text = (
        f"A desk is listed at ${price}. The shop takes {percent}% off, and then accepts a coupon for ${coupon}."
        f" Delivery costs ${delivery}. How many dollars does the buyer pay in all?"
    )
    return text, price * (100 - percent) // 100 - coupon + delivery


def _ages(draw: Draw) -> Problem:
    youngest, gap, years = draw(6, 15), draw(3, 9), draw(4, 12)
    total = youngest + (youngest + gap) + 2 * (youngest + gap)
    text = (
        f"A girl is {gap} years older than her brother, and their cousin is twice as old as the girl. The three ages"
        f" add up to {total}. How old will the cousin be in {years} years?"
    )
    return text, 2 * (youngest + gap) + years


def _tank(draw: Draw) -> Problem:
    start, leak, gain, minutes = draw(40, 190), draw(3, 8), draw(6, 17), draw(13, 38)
    text = (
        f"A tank of {start + gain * minutes} litres already holds {start} litres. A hose adds {leak + gain} litres a"
        f" minute, while {leak} litres a minute leak out. After how many minutes is the tank full?"
    )
    return text, minutes


def _wages(draw: Draw) -> Problem:
    rate, hours, lunches, lunch = 2 * draw(7, 14), draw(43, 54), draw(3, 5), draw(6, 12)
    text = (
        f"A welder earns ${rate} an hour for the first 40 hours of a week, and one and a half times that for each"
        f" further hour. This week she works {hours} hours, and {lunches} lunches at ${lunch} each are taken from her"
        " pay. How many dollars does she receive?"
    )
    return text, 40 * rate + (hours - 40) * rate * 3 // 2 - lunches * lunch


def _buses(draw: Draw) -> Problem:
    classes, pupils, teachers, seats, cost = draw(6, 11), draw(22, 31), draw(9, 17), draw(38, 52), 5 * draw(21, 39)
    text = (
        f"A school trip takes {classes} classes of {pupils} pupils each, and {teachers} teachers. A bus seats {seats}"
        f" passengers and costs ${cost} to hire. How many dollars do the fewest buses that seat everyone cost?"
    )
    return text, -(-(classes * pupils + teachers) // seats) * cost


def _book(draw: Draw) -> Problem:
    first, more, left = draw(18, 47), draw(6, 19), draw(35, 160)
    pages = first + 2 * first + (2 * first + more) + left
    text = (
        f"A book has {pages} pages and {draw(11, 24)} chapters. A student reads {first} pages on Monday, twice as many"
        f" on Tuesday, and on Wednesday {more} pages more than on Tuesday. How many pages are still unread?"
    )
    return text, left


def _candles(draw: Draw) -> Problem:
    twos, fives = draw(9, 38), draw(9, 38)
    text = (
        f"A stall sells small candles for $2 and large ones for $5. One day it sells {twos + fives} candles and takes"
        f" ${2 * twos + 5 * fives}. How many of the candles are small?"
    )
    return text, twos


def _journey(draw: Draw) -> Problem:
    out, back, rest = 20 * draw(2, 5), 30 * draw(2, 3), draw(12, 48)
    distance = 60 * draw(1, 4)  # so that each way takes whole minutes
    text = (
        f"A van drives {distance} km to a depot at {out} km/h, waits there for {rest} minutes, and drives the same way"
        f" back at {back} km/h. How many minutes does the whole trip take?"
    )
    return text, 60 * distance // out + rest + 60 * distance // back


KINDS = (_stock, _change, _discount, _ages, _tank, _wages, _buses, _book, _candles, _journey)


def _rows() -> Iterator[dict[str, object]]:
    draw = Random(SEED).randint
    for number in range(1, ROUNDS + 1):
        for kind in KINDS:
            text, answer = kind(draw)
            yield {"id": f"{kind.__name__.strip('_')}-{number}", "prompt": f"{text} {_FORMAT}", "expected": answer}


def as_json_lines() -> str:
    return "".join(json.dumps(row) + "\n" for row in _rows())
