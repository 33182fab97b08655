"""What each built-in grammar costs vLLM's grammar engine, against the same grammar as published."""

from statistics import mean, median

from benchmarks import qwen
from benchmarks.masks import CompiledGrammar
from club.engines import ENGINES
from club.gbnf.emit import emit
from club.gbnf.fast import fast_form
from club.gbnf.think import closing_with_token
from club.thinking.grammars import GrammarFile, load_built_in

ROUNDS = 5
_LINES = (
    "Walk both lists with two indices while i<n and j < m, always taking the smaller head, then append whatever is left"
    " of the other list. Each element is copied once, so the cost is O(n + m) in time and in space, and taking from the"
    " left list on a tie keeps the merge stable, which matters when the items are records that compare by one key.",
    "Either list may be empty, so the loop must not read a[0] first. If left[i] <= right[j] we take the left one. In"
    " C++ the signature would use std::vector<int> and 1 << 20 elements is no trouble, but in Python a slice copies, so"
    " extend with left[i:] once at the end instead of slicing inside the loop, or the whole thing becomes quadratic.",
    "Use the two-pointer merge with a final extend, return a new list, and leave the inputs unchanged. Mention that"
    " heapq.merge does the same lazily, and that sorted(a + b) is nearly as fast in practice since Timsort finds runs.",
)
_ANSWER = """</think>

```python
def merge(left, right):
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]
```"""
REPLIES = {
    "scratchpad": "PLAN: {0}\nNOTE: {1}\nNOTE: {0}\nNOTE: {1}\nVERDICT: {2}\n".format(*_LINES) + _ANSWER,
    "goal-approach-edge": "GOAL: {2}\nAPPROACH: {0}\nEDGE: {1}\n".format(*_LINES) + _ANSWER,
    "tagline": "Q=code\nM=derive\nK=two_pointers,stable_merge,linear_time,empty_inputs\nR=merged_list,sorted\nV=done\n"
    + _ANSWER,
}


def as_sent(file: GrammarFile) -> str:
    dialect = ENGINES["vllm"].dialect
    return emit(closing_with_token(fast_form(file.source.grammar, dialect), qwen.ADDED_TOKENS["</think>"]), dialect)


def _measure(text: str, tokens: list[int]) -> tuple[float, float]:
    """Seconds to compile, and mean milliseconds for a mask."""
    compiled = CompiledGrammar(text)
    followed = compiled.follow(tokens)
    if followed.accepted < len(tokens):
        raise RuntimeError(f"refused or too slow after {followed.accepted} of {len(tokens)} tokens:\n{text}")
    return compiled.compile_s, mean(followed.mask_s) * 1000


def main() -> None:
    print(f"\nxgrammar on Qwen3.6's vocabulary (CPU time; medians of {ROUNDS} interleaved rounds)")
    for name, reply in REPLIES.items():
        file = load_built_in(name)
        tokens = qwen.encode(reply)
        rounds = [
            (*_measure(as_sent(file.as_published()), tokens), *_measure(as_sent(file), tokens)) for _ in range(ROUNDS)
        ]
        published_compile_s, published_mask_ms, compile_s, mask_ms = map(median, zip(*rounds, strict=True))
        print(
            f"  {name:<19}{len(tokens)} tokens  mask {mask_ms:.3f} ms, {mask_ms / published_mask_ms:.2f}x as published"
            f"  compile {compile_s:.2f} s, {compile_s / published_compile_s:.2f}x"
        )


if __name__ == "__main__":
    main()
