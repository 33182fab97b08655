from itertools import pairwise

from hypothesis import given, strategies as st

from club.engines import ENGINES
from club.engines.streams import StreamReader


def read(deltas, **options):
    reader = StreamReader(ENGINES["llamacpp"], **options)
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


def test_either_field_name_is_thinking():
    deltas = [{"reasoning": "a"}, {"reasoning_content": "b"}, {"content": "\n\n<think>c"}]
    assert read(deltas, thinks_first=True) == ("ab", "<think>c")
