# club's own problems, in HumanEval's format. They are model-written, and meant for a quick look, not a ranking.

- task_id: run_lengths
  entry_point: run_lengths
  prompt: |
    def run_lengths(text: str) -> list[tuple[str, int]]:
        """Each run of equal characters, with its length, in order."""
  canonical_solution: |2
        from itertools import groupby
        return [(char, len(list(run))) for char, run in groupby(text)]
  test: |
    assert run_lengths("") == []
    assert run_lengths("aab") == [("a", 2), ("b", 1)]
    assert run_lengths("abba") == [("a", 1), ("b", 2), ("a", 1)]
    assert run_lengths("éé  ") == [("é", 2), (" ", 2)]

- task_id: format_ranges
  entry_point: format_ranges
  prompt: |
    def format_ranges(numbers: list[int]) -> str:
        """Write non-negative numbers, sorted and without repeats, as in "1-3,5,6,9".
        Only three or more consecutive numbers become a range.
        """
  canonical_solution: |2
        runs = []
        for n in sorted(set(numbers)):
            if runs and runs[-1][-1] == n - 1:
                runs[-1].append(n)
            else:
                runs.append([n])
        return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)
  test: |
    assert format_ranges([]) == ""
    assert format_ranges([9, 1, 2, 3, 5, 6]) == "1-3,5,6,9"
    assert format_ranges([4, 4, 5, 5]) == "4,5"
    assert format_ranges([0, 1, 2, 3, 10, 11, 12]) == "0-3,10-12"

- task_id: parse_duration
  entry_point: parse_duration
  prompt: |
    def parse_duration(text: str) -> int | None:
        """Seconds in a text such as "1h30m5s". The units d, h, m and s may each come once, in that order,
        and at least one must. Return None for anything else.
        """
  canonical_solution: |2
        import re
        found = re.fullmatch(r"(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
        if not text or not found:
            return None
        return sum(int(n or 0) * unit for n, unit in zip(found.groups(), (86400, 3600, 60, 1)))
  test: |
    assert parse_duration("1h30m5s") == 5405
    assert parse_duration("2d") == 172800
    assert parse_duration("0s") == 0
    assert parse_duration("") is None
    assert parse_duration("5s1m") is None
    assert parse_duration("1h1h") is None
    assert parse_duration("12") is None

- task_id: free_slots
  entry_point: free_slots
  prompt: |
    def free_slots(busy: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
        """The non-empty gaps between start and end that no busy interval covers, in order.
        Busy intervals have positive length, come in any order, may overlap and may reach outside.
        """
  canonical_solution: |2
        gaps = []
        for low, high in sorted(busy):
            if start < min(low, end):
                gaps.append((start, min(low, end)))
            start = max(start, high)
        return gaps + [(start, end)] * (start < end)
  test: |
    assert free_slots([], 0, 5) == [(0, 5)]
    assert free_slots([(6, 8), (1, 3), (2, 4)], 0, 10) == [(0, 1), (4, 6), (8, 10)]
    assert free_slots([(-5, 2), (2, 20)], 0, 10) == []
    assert free_slots([(12, 15)], 0, 10) == [(0, 10)]
    assert free_slots([(0, 9), (1, 2)], 0, 10) == [(9, 10)]

- task_id: natural_order
  entry_point: natural_order
  prompt: |
    def natural_order(names: list[str]) -> list[str]:
        """Sort names that start with a letter so that runs of digits compare as numbers and
        letter case is ignored. Ties keep their order.
        """
  canonical_solution: |2
        import re
        def key(name):
            return [int(part) if part.isdigit() else part.lower() for part in re.split(r"(\d+)", name)]
        return sorted(names, key=key)
  test: |
    assert natural_order(["gpu10", "gpu2", "GPU1"]) == ["GPU1", "gpu2", "gpu10"]
    assert natural_order(["a01", "A1", "a001"]) == ["a01", "A1", "a001"]
    assert natural_order(["v1.10", "v1.9", "v1"]) == ["v1", "v1.9", "v1.10"]

- task_id: first_unbalanced
  entry_point: first_unbalanced
  prompt: |
    def first_unbalanced(text: str) -> int:
        """Index of the first closing bracket among )]} that does not match the innermost open one; failing that,
        of the earliest bracket that is never closed; failing that, -1.
        """
  canonical_solution: |2
        opened = []
        for at, char in enumerate(text):
            if char in "([{":
                opened.append(at)
            elif char in ")]}" and (not opened or text[opened.pop()] + char not in ("()", "[]", "{}")):
                return at
        return opened[0] if opened else -1
  test: |
    assert first_unbalanced("a(b[c]){}") == -1
    assert first_unbalanced("([)]") == 2
    assert first_unbalanced("x)") == 1
    assert first_unbalanced("()([") == 2
    assert first_unbalanced("") == -1

- task_id: share_out
  entry_point: share_out
  prompt: |
    def share_out(total: int, weights: list[int]) -> list[int]:
        """Split total into whole parts in proportion to positive weights. Round each down, then give one
        more each to the largest remainders; of equal remainders the earlier comes first.
        """
  canonical_solution: |2
        parts = [divmod(total * weight, sum(weights)) for weight in weights]
        lucky = sorted(range(len(parts)), key=lambda i: -parts[i][1])[: total - sum(whole for whole, _ in parts)]
        return [whole + (i in lucky) for i, (whole, _) in enumerate(parts)]
  test: |
    assert share_out(10, [1, 1, 1]) == [4, 3, 3]
    assert share_out(0, [2, 5]) == [0, 0]
    assert share_out(7, [1, 2, 7]) == [1, 1, 5]
    assert share_out(10**18 + 1, [1, 1]) == [5 * 10**17 + 1, 5 * 10**17]

- task_id: cache_misses
  entry_point: cache_misses
  prompt: |
    def cache_misses(size: int, keys: list[str]) -> int:
        """How many of the lookups miss in a cache of this size, which starts empty and evicts
        the key that was used least recently.
        """
  canonical_solution: |2
        cache, misses = [], 0
        for key in keys:
            misses += key not in cache
            cache = ([key] + [other for other in cache if other != key])[:size]
        return misses
  test: |
    assert cache_misses(2, list("abacb")) == 4
    assert cache_misses(2, list("abaca")) == 3
    assert cache_misses(0, list("aa")) == 2
    assert cache_misses(3, []) == 0

- task_id: boot_order
  entry_point: boot_order
  prompt: |
    def boot_order(needs: dict[str, list[str]]) -> list[str] | None:
        """An order in which each service comes after all that it needs; of those that could come next, always take
        the first in the alphabet. A service may be named only as a need. Return None if there is a cycle.
        """
  canonical_solution: |2
        left, order = set(needs).union(*needs.values()), []
        while left:
            ready = [name for name in left if not left & set(needs.get(name, ()))]
            if not ready:
                return None
            order.append(min(ready))
            left.remove(min(ready))
        return order
  test: |
    assert boot_order({}) == []
    assert boot_order({"web": ["db", "cache"], "cache": ["net"]}) == ["db", "net", "cache", "web"]
    assert boot_order({"a": ["b"], "c": [], "b": []}) == ["b", "a", "c"]
    assert boot_order({"a": ["a"]}) is None
    assert boot_order({"a": ["b"], "b": ["a"], "c": []}) is None

- task_id: longest_steady
  entry_point: longest_steady
  prompt: |
    def longest_steady(readings: list[int], spread: int) -> int:
        """Length of the longest stretch whose highest and lowest readings differ by at most spread.
        There may be 200,000 readings.
        """
  canonical_solution: |2
        from collections import deque
        highs, lows, start, best = deque(), deque(), 0, 0
        for at, value in enumerate(readings):
            for queue, sign in ((highs, 1), (lows, -1)):
                while queue and sign * readings[queue[-1]] <= sign * value:
                    queue.pop()
                queue.append(at)
            while readings[highs[0]] - readings[lows[0]] > spread:
                start = min(highs, lows, key=lambda queue: queue[0]).popleft() + 1
            best = max(best, at - start + 1)
        return best
  test: |
    assert longest_steady([], 3) == 0
    assert longest_steady([60, 62, 70, 69, 71, 68, 50], 3) == 4
    assert longest_steady([5, 5, 6], 0) == 2
    assert longest_steady(list(range(200000)), 100000) == 100001

- task_id: wrap_words
  entry_point: wrap_words
  prompt: |
    def wrap_words(text: str, width: int) -> list[str]:
        """Fill lines greedily with words, one space between them. A word longer than width is first cut
        into pieces of width characters, and each piece counts as a word.
        """
  canonical_solution: |2
        lines = []
        for piece in (word[at : at + width] for word in text.split() for at in range(0, len(word), width)):
            if lines and len(lines[-1]) + 1 + len(piece) <= width:
                lines[-1] += " " + piece
            else:
                lines.append(piece)
        return lines
  test: |
    assert wrap_words("  ", 4) == []
    assert wrap_words("a bb  ccc d", 5) == ["a bb", "ccc d"]
    assert wrap_words("x abcdefg h", 3) == ["x", "abc", "def", "g h"]

- task_id: split_fields
  entry_point: split_fields
  prompt: |
    def split_fields(line: str) -> list[str]:
        """Split at commas. A backslash makes the next character ordinary and is dropped;
        a backslash at the very end stays.
        """
  canonical_solution: |2
        fields, chars = [""], iter(line)
        for char in chars:
            if char == ",":
                fields.append("")
            else:
                fields[-1] += next(chars, char) if char == "\\" else char
        return fields
  test: |
    assert split_fields("") == [""]
    assert split_fields("a,,b,") == ["a", "", "b", ""]
    assert split_fields(r"a\,b,c") == ["a,b", "c"]
    assert split_fields(r"a\\,b") == ["a\\", "b"]
    assert split_fields("a\\") == ["a\\"]

- task_id: fewest_cards
  entry_point: fewest_cards
  prompt: |
    def fewest_cards(sizes: list[int], capacity: int) -> int:
        """The fewest cards of this capacity that hold all the models, none of them split.
        There are at most 12 models, and each fits on a card.
        """
  canonical_solution: |2
        best = {0: (0, capacity)}
        for placed in range(1 << len(sizes)):
            cards, used = best[placed]
            for i, size in enumerate(sizes):
                if not placed >> i & 1:
                    option = (cards, used + size) if cards and used + size <= capacity else (cards + 1, size)
                    best[placed | 1 << i] = min(option, best.get(placed | 1 << i, option))
        return best[(1 << len(sizes)) - 1][0]
  test: |
    assert fewest_cards([], 24) == 0
    assert fewest_cards([13, 13, 13], 24) == 3
    assert fewest_cards([12, 10, 8, 7, 6, 5], 24) == 2
    assert fewest_cards([4, 4, 3, 3, 3, 3], 10) == 2
    assert fewest_cards([7] * 12, 24) == 4

- task_id: glob_match
  entry_point: glob_match
  prompt: |
    def glob_match(pattern: str, path: str) -> bool:
        """Whether the whole path matches. ? is one character and * any number of them, neither matching a slash;
        ** is any number of any characters. All else is literal.
        """
  canonical_solution: |2
        import re
        special = {"**": ".*", "*": "[^/]*", "?": "[^/]"}
        parts = re.split(r"(\*\*|\*|\?)", pattern)
        return bool(re.fullmatch("".join(special.get(part) or re.escape(part) for part in parts), path, re.DOTALL))
  test: |
    assert glob_match("*.gguf", "a.gguf") is True
    assert glob_match("*.gguf", "x/a.gguf") is False
    assert glob_match("**.gguf", "x/y/a.gguf") is True
    assert glob_match("a?b", "a/b") is False
    assert glob_match("a.[b]", "a.[b]") is True
    assert glob_match("a.b", "axb") is False
    assert glob_match("", "") is True

- task_id: merge_settings
  entry_point: merge_settings
  prompt: |
    def merge_settings(base: dict, changes: dict) -> dict:
        """A new dict with changes applied to base. Where both hold a dict, merge those the same way.
        A change to None removes the key. Neither argument may be modified.
        """
  canonical_solution: |2
        merged = dict(base)
        for key, value in changes.items():
            if value is None:
                merged.pop(key, None)
            elif isinstance(value, dict) and isinstance(base.get(key), dict):
                merged[key] = merge_settings(base[key], value)
            else:
                merged[key] = value
        return merged
  test: |
    assert merge_settings({"a": 1}, {"a": 0, "b": None}) == {"a": 0}
    assert merge_settings(base := {"a": {"x": 1, "y": 2}}, {"a": {"y": None, "z": 3}}) == {"a": {"x": 1, "z": 3}} and len(base["a"]) == 2 and "y" in base["a"]
    assert merge_settings({"a": {"x": 1}}, {"a": [1]}) == {"a": [1]}

- task_id: evaluate
  entry_point: evaluate
  prompt: |
    def evaluate(expression: str) -> int:
        """The value of a valid expression of non-negative integers, +, -, * and parentheses, with the usual
        precedence and perhaps spaces. A minus may also be a sign. Numbers may have leading zeros.
        """
  canonical_solution: |2
        import re
        return eval(re.sub(r"\d+", lambda number: str(int(number[0])), expression.strip()))
  test: |
    assert evaluate("2+3*4") == 14
    assert evaluate(" (2 + 3) * -4") == -20
    assert evaluate("10-2-3") == 5
    assert evaluate("007 - -(1)") == 8

- task_id: rejected_requests
  entry_point: rejected_requests
  prompt: |
    def rejected_requests(times: list[int], limit: int, window: int) -> list[int]:
        """Indices of the requests that a rate limiter rejects. Times do not decrease. A request at t is accepted
        if fewer than limit were accepted at times above t - window. Rejected ones do not count.
        """
  canonical_solution: |2
        accepted, rejected = [], []
        for at, time in enumerate(times):
            if sum(earlier > time - window for earlier in accepted) < limit:
                accepted.append(time)
            else:
                rejected.append(at)
        return rejected
  test: |
    assert rejected_requests([0, 1, 2, 10, 10, 11], 2, 10) == [2, 4]
    assert rejected_requests([5, 5, 5], 3, 1) == []
    assert rejected_requests([0, 9, 10], 1, 10) == [1]
    assert rejected_requests([1], 0, 5) == [0]

- task_id: cheapest_cable
  entry_point: cheapest_cable
  prompt: |
    def cheapest_cable(grid: list[str]) -> int:
        """A cable runs from S to E in steps up, down, left or right. Entering a # costs 1, and all else is free.
        Return the lowest cost.
        """
  canonical_solution: |2
        import heapq
        cells = {(y, x): cell for y, row in enumerate(grid) for x, cell in enumerate(row)}
        queue = [(0, place) for place, cell in cells.items() if cell == "S"]
        while True:
            cost, (y, x) = heapq.heappop(queue)
            if (cell := cells.pop((y, x), None)) == "E":
                return cost
            for near in ((y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1)):
                if cell and near in cells:
                    heapq.heappush(queue, (cost + (cells[near] == "#"), near))
  test: |
    assert cheapest_cable(["SE"]) == 0
    assert cheapest_cable(["S##E"]) == 2
    assert cheapest_cable(["S#E", ".#.", "..."]) == 0
    assert cheapest_cable(["E###.", ".###S", ".##..", ".#..."]) == 1

- task_id: count_without
  entry_point: count_without
  prompt: |
    def count_without(n: int, digit: int) -> int:
        """How many of the integers from 1 to n have no such digit in decimal. n may be 10**18."""
  canonical_solution: |2
        text, allowed = str(n + 1), [d for d in range(10) if d != digit]
        count = sum(sum(d > 0 for d in allowed) * 9 ** (length - 1) for length in range(1, len(text)))
        for at, char in enumerate(text):
            count += sum(d < int(char) and (d > 0 or at > 0) for d in allowed) * 9 ** (len(text) - at - 1)
            if int(char) == digit:
                break
        return count
  test: |
    assert count_without(0, 3) == 0
    assert count_without(20, 1) == 9
    assert count_without(105, 0) == 90
    assert count_without(4321, 3) == sum("3" not in str(n) for n in range(1, 4322))
    assert count_without(10**18, 7) == 9**18

- task_id: add_workdays
  entry_point: add_workdays
  prompt: |
    def add_workdays(day: str, count: int) -> str:
        """The date, written as "2026-03-09", that is count working days (Monday to Friday) after day,
        or before it if count is negative. With a count of 0 it is day itself.
        """
  canonical_solution: |2
        from datetime import date, timedelta
        now = date.fromisoformat(day)
        for _ in range(abs(count)):
            now += timedelta(1 if count > 0 else -1)
            while now.weekday() > 4:
                now += timedelta(1 if count > 0 else -1)
        return now.isoformat()
  test: |
    assert add_workdays("2026-03-06", 1) == "2026-03-09"
    assert add_workdays("2026-03-07", 0) == "2026-03-07"
    assert add_workdays("2026-03-08", -1) == "2026-03-06"
    assert add_workdays("2026-03-07", 5) == "2026-03-13"
    assert add_workdays("2024-02-28", 262) == "2025-02-28"
