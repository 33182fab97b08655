import json
import re
from html.parser import HTMLParser

import pytest

from club.commands.bench.store import Run, Score, Store, StoredProblem, StoredReply
from club.commands.reports.statistics import mcnemar, wilson

HOSTILE = "</pre><script>alert(1)</script><img src=x> | `a` \x1b[2J"


def write_run(folder, arms, max_tokens=100, digest="d"):
    """For each arm, a letter a problem: pass, wrong, cut off, or cut off with right code in the thinking."""
    store, count = Store(folder), len(next(iter(arms.values())))
    problems = {f"s/{n}": StoredProblem("s", f"{n}{HOSTILE}", HOSTILE, digest) for n in range(count)}
    about = {"date": "2026-01-02", "hardware": "RTX 3090"}
    store.save(Run(settings={"max_tokens": max_tokens}, arms={arm: {} for arm in arms}, problems=problems, **about))
    for arm, letters in arms.items():
        for n, letter in enumerate(letters):
            think, finish = (80, "length" if letter in "cl" else "stop") if arm == "free" else (10, "stop")
            figures = {"think_tokens": think, "total_tokens": think + 20, "seconds": 2, "drafted": 8, "accepted": 6}
            store.add(
                StoredReply(
                    id=f"{arm}{n}",
                    problem=f"s/{n}",
                    arm=arm,
                    reasoning=HOSTILE,
                    content=HOSTILE,
                    finish_reason=finish,
                    **figures,
                )
            )
            verdict = {"p": "pass", "w": "wrong_answer"}.get(letter, "cut_off")
            store.add(Score(reply=f"{arm}{n}", verdict=verdict, detail=HOSTILE, lenient=letter in "pl"))
    return folder


@pytest.mark.parametrize(
    ("rescued", "lost", "p"), [(10, 3, 0.0923), (16, 4, 0.0118), (15, 1, 0.0005), (9, 8, 1), (0, 0, 1), (0, 6, 0.0312)]
)
def test_the_paired_test_gives_the_published_values(rescued, lost, p):
    assert mcnemar(rescued, lost) == pytest.approx(p, abs=1e-4)


def test_intervals_are_wilsons():
    assert [*wilson(81, 263), *wilson(0, 20)] == pytest.approx([0.2553, 0.3662, 0, 0.1611], abs=1e-4)  # Newcombe, 1998


def test_the_figures_and_the_words(club, tmp_path):
    run = write_run(tmp_path / "run", {"free": "ppcccclllwww", "plan": "pppppppppppw", "other": "pwpccclllwww"})
    found = club.json("bench", "report", run).json
    free, plan, _ = found["arms"]
    assert (free["passed"], free["passed_lenient"], free["hit_cap"], free["failures"]) == (
        2,
        5,
        7,
        {"cut_off": 7, "wrong_answer": 3},
    )
    expected = {
        "passed": 11,
        "total": 12,
        "mean_think_tokens": 10,
        "think_compression": 8,
        "tokens_per_second": 15,
        "draft_acceptance": 0.75,
    }
    assert expected.items() <= plan.items()
    better, noise = found["comparisons"]
    assert (len(better["rescued"]), better["lost"], better["rescued_from_cap"], better["verdict"]) == (
        9,
        [],
        7,
        "better",
    )
    assert "where it did not, it is 2 rescued and 0 lost" in better["words"]
    assert (noise["verdict"], "is noise" in noise["words"]) == ("noise", True)
    lenient = club.json("bench", "report", run, "--lenient", "--baseline", "PLAN").json
    assert (lenient["arms"][0]["passed"], lenient["comparisons"][0]["verdict"]) == (5, "worse")


def test_runs_are_compared_arm_with_arm_and_only_on_the_same_problems(club, tmp_path):
    runs = [
        write_run(tmp_path / "a", {"free": "pw", "plan": "pw"}),
        write_run(tmp_path / "b", {"plan": "pp"}, max_tokens=9),
    ]
    found = club.json("bench", "report", *runs, write_run(tmp_path / "c", {"plan": "pp"}, digest="changed")).json
    pairs = [(compared["arm"], compared["against"]) for compared in found["comparisons"]]
    assert pairs == [("a: plan", "a: free"), ("b: plan", "a: free"), ("b: plan", "a: plan")]
    assert found["notes"] == ["b has other settings than a: max_tokens, from '100' to '9'."]


def test_the_published_csv_is_scored_both_ways(club, tmp_path):
    (tmp_path / "theirs.CSV").write_text(
        "\ufeffDataset,task,arm,passed,think_tokens,total_tokens,generation_ms,code_taken_from\r\n"
        "h,0,free,1,4096,4096,60000,last_fenced_anywhere\r\nh,1,free,1,9,99,1000,last_fenced_after_think\r\n"
    )
    [arm] = club.json("bench", "report", tmp_path / "theirs.CSV").json["arms"]
    assert (arm["passed"], arm["passed_lenient"], arm["hit_cap"], arm["mean_seconds"]) == (1, 2, 1, 30.5)


def test_text_stays_text_in_every_output(club, tmp_path):
    run = write_run(tmp_path / "run", {"free": "pw", HOSTILE: "pp"})
    ran = club("bench", "report", run, "--html", "a.html", "--markdown", "a.md")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, *dict(attributes))),
        texts.append,
    )
    parser.feed((tmp_path / "a.html").read_text())
    assert not {word for tag in tags for word in tag} & {"script", "img", "src", "href"}
    assert (sum(tag[0] == "circle" for tag in tags), sum("<script>alert(1)" in text for text in texts) > 10) == (
        2,
        True,
    )
    markdown = (tmp_path / "a.md").read_text()
    assert r"\<script\>alert(1)\</script\>\<img src=x\> \| \`a\`" in markdown
    assert club("bench", "report", "--markdown", run).out == markdown
    assert "\x1b" not in ran.out + markdown


def test_the_plot_moves_labels_and_never_dots(club, tmp_path):
    club("bench", "report", write_run(tmp_path / "run", dict.fromkeys("abc", "pw")), "--html", "a.html")
    page = (tmp_path / "a.html").read_text()
    assert len(set(re.findall(r'<circle cx="(.+?)" cy="(.+?)"', page))) == 1
    assert len(set(re.findall(r'class="label" x="(.+?)"', page))) == 3
    assert "RTX 3090, 2026-01-02, max tokens 100" in page


HEADING = "dataset,task,arm,passed,think_tokens,total_tokens,generation_ms,code_taken_from"
ROWS = ["h,0,free,1,9,99,1000,last_fenced_after_think", "h,1,free,0,9,99,1000,last_fenced_after_think"]


def report_on(club, *lines, code=0):
    return club.json("bench", "report", club.write("results.csv", "\n".join(lines)), code=code)


@pytest.mark.parametrize(
    "saved",
    [
        [line.replace(",", ";") for line in (HEADING, *ROWS)],
        [line.replace(",", "\t") for line in (HEADING, *ROWS)],
        [HEADING, ROWS[0].replace("free,1", "free,TRUE"), ROWS[1].replace("free,0", "free,False")],
        ["", HEADING, ROWS[0], ",,,,,,,", ROWS[1], ""],
    ],
)
def test_a_csv_from_a_spreadsheet_reads_like_a_clean_one(club, saved):
    assert report_on(club, *saved).json == report_on(club, HEADING, *ROWS).json


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROWS[0], "are on line 2"),
        ("Total,,,1,18,198,2000,", "a total"),
        ("h,2,free,2,9,99,1000,x", "`passed` is '2'"),
        ('h,2,free,1,9,"1,099",1000,x', "`total_tokens`"),
        ("h,2", "`arm` is empty"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(club, row, cause):
    said = report_on(club, HEADING, *ROWS, row, code=2).said
    assert "line 4" in said
    assert cause in said


def test_the_paired_test_holds_for_many_problems():
    assert mcnemar(100_300, 99_700) == pytest.approx(0.1804, abs=1e-3)  # by the normal approximation


def test_what_is_no_run_or_no_report_is_refused(club, tmp_path):
    run = write_run(tmp_path / "run", {"free": "p"})
    assert club.json("bench", "report", tmp_path, code=2).error["code"] == "bad_run"
    assert club.json("bench", "report", run, "--html", run / "replies.jsonl", code=2).error["code"] == "would_overwrite"
    (run / "run.json").write_text(json.dumps({"format": 2}))
    assert "newer club" in club.json("bench", "report", run, code=3).said
