"""How the benchmarks write their figures into the docs."""

import re
import shutil

import pytest

from fraudray import __version__
from tests.support.helpers import REPOSITORY
from tools import results
from tools.timings import Run, summed_up, timing_table

MARKED = r"(?s)<!-- measured: (\w+) -->(.*?)<!-- end -->"


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """Copies of the results page and the README, which the writers then use."""
    for name in ("RESULTS", "README"):
        monkeypatch.setattr(results, name, shutil.copyfile(getattr(results, name), tmp_path / name))
    return results.RESULTS, results.README


def test_a_table_replaces_only_its_own(pages):
    before = pages[0].read_text()
    for figure in ("a longer first try", r"1|2 \1"):
        results.write_table("night", "make it", ("Work", "Time"), [("ours", figure)])
    table = "| Work | Time |\n|---|---|\n" + r"| ours | 1\|2 \1 |"
    written = f"\n\n{table}\n\n`make it`, with fraudray {__version__} on {results.hardware()}.\n\n"
    assert pages[0].read_text() == before.replace(dict(re.findall(MARKED, before))["night"], written)
    assert re.fullmatch(r"\d+ cores of .+ with \d+ GiB", results.hardware())


def test_a_headline_stays_in_its_cell(pages):
    results.write_headline("night", "9 s")
    assert "| <!-- measured: night -->9 s<!-- end --> |\n" in pages[1].read_text()


@pytest.mark.parametrize(
    "text", ["", "<!-- measured: a -->", "<!-- measured: a --> prose <!-- measured: b -->1<!-- end -->"]
)
def test_a_page_without_the_pair_of_markers_is_left_alone(text, pages):
    pages[1].write_text(text)
    with pytest.raises(ValueError, match="no pair of markers for 'a'"):
        results.write_headline("a", "9 s")
    assert pages[1].read_text() == text


def test_every_table_that_a_benchmark_names_has_one_place():
    source = "".join(file.read_text() for file in (REPOSITORY / "benchmarks").rglob("*.py"))
    for page, writers in ((results.RESULTS, "write_table|bench.compare|report"), (results.README, "headline")):
        places = [name for name, _ in re.findall(MARKED, page.read_text())]
        named = set(re.findall(rf'(?:{writers})\(\s*"(\w+)"', source))
        assert named and named <= set(places)
        assert len(places) == len(set(places))


def test_a_rival_is_compared_with_the_whole_process():
    runs = {"ours": Run(16, 0.3, 0.7, warm=8), "cached": Run(12, 0.3, 0.7, warm=4), "rival": Run(24, 6, 0)}
    header, rows = timing_table(runs)
    assert header[2:4] == ["Whole process", "Without start-up"]
    assert [row[2:4] for row in rows] == [
        ["16.0 s", "8.0 s"],
        ["12.0 s (0.75x)", "4.0 s (0.50x)"],
        ["24.0 s (1.50x)", ""],
    ]
    assert [row[2:4] for row in timing_table(runs, ratios_only=True)[1]] == [
        ["1x", "1x"],
        ["0.75x", "0.50x"],
        ["1.50x", ""],
    ]
    assert "Without start-up" not in timing_table({"rival": runs["rival"]})[0]


def test_runs_give_their_median_time_and_peak_memory():
    assert summed_up([Run(9, 1, 5, 3), Run(1, 3, 4, 1), Run(2, 2, 6, 8)]) == Run(2, 3, 6, warm=3, count=3)
