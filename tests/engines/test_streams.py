from itertools import pairwise

from hypothesis import given, strategies as st

from club.engines import ENGINES
from club.engines.streams import InlineTags, StreamReader
from club.engines.think_format import KNOWN_FORMATS, USUAL


def read(deltas, marks=USUAL, thinks_first=False):
    reader = StreamReader(ENGINES["llamacpp"], InlineTags(marks, inside=thinks_first))
    for delta in deltas:
        reader.feed({"choices": [{"delta": delta}]})
    reader.feed({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    return reader.reply().reasoning, reader.reply().content


def cut(text, places):
    edges = [0, *sorted(places), len(text)]
    return [{"content": text[start:end]} for start, end in pairwise(edges)]


@given(st.lists(st.integers(0, 45)))
def test_inline_tags_are_found_wherever_the_chunks_end(places):
    assert read(cut("<think>\ni<n </b>\n</think>\n\nuse </think> <", places)) == ("i<n </b>\n", "use </think> <")
    assert read(cut("plan <</think>ok", places), thinks_first=True) == ("plan <", "ok")
    assert read(cut("<thin ice", places)) == ("", "<thin ice")
    assert read(cut("<think>cut off </thi", places)) == ("cut off </thi", "")


@given(st.sampled_from(list(KNOWN_FORMATS.values())), st.lists(st.integers(0, 120)), st.booleans())
def test_no_tag_of_any_format_is_left_in_the_text(marks, places, is_opened):
    opening = "" if is_opened else marks.opening
    text = f"{opening}a[i] < n{marks.closing}{marks.answer_opening}It is <b> [1]{marks.answer_closing}"
    assert read(cut(text, places), marks, thinks_first=is_opened) == ("a[i] < n", "It is <b> [1]")


def test_either_field_name_is_thinking():
    deltas = [{"reasoning": "a"}, {"reasoning_content": "b"}, {"content": "\n\n<think>c"}]
    assert read(deltas, thinks_first=True) == ("ab", "<think>c")
