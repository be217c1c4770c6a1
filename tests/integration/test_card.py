"""The model card."""

import html
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle
from fraudray.reporting.measures.metrics import curve_of
from tests.support.helpers import QUICK, manifest_of, run

MARKUP = "<script>document.title='run'</script><img src=x>"
COLUMN = "<b>shop</b>"
CARD = 4_111_111_111_110_000


@pytest.fixture(scope="module")
def noisy(ray, tmp_path_factory):
    """Rows whose labels are mostly noise, which a fit that has seen them learns by heart."""
    folder, random, count = tmp_path_factory.mktemp("card"), np.random.default_rng(0), 4000
    rows = pd.DataFrame({"t": pd.date_range("2025-01-01", periods=count, freq="10min"), "x": random.random(count)})
    rows = rows.assign(card=CARD + random.integers(1, 99, count), amount=random.random(count) * 200)
    rows[COLUMN] = random.choice([MARKUP, "plain", f"ref {CARD + 7}"], count)
    rows["y"] = (random.random(count) < 0.05 + 0.3 * (rows.x > 0.8)).astype(int)
    rows.to_parquet(folder / "rows.parquet")
    keys = {"time": "t", "card": "card", "amount": "amount", "label": "y", "lookback": "2d", "hindsight": "day"}
    spec = fraudray.Spec(**keys, numeric=["x"], categorical=[COLUMN])
    fraudray.train(folder / "rows.parquet", spec=spec, out=folder / "model", settings=QUICK)
    return folder


def cells(page, title):
    """The cells of each line of the first table after a title."""
    table = page.partition(title)[2].partition("</thead>")[2].partition("</table>")[0]
    lines = re.split(r"<tr[^>]*>", table)[1:]
    return [[html.unescape(cell.strip()) for cell in re.split(r"<t[hd][^>]*>", line)[1:]] for line in lines]


def test_its_figures_are_those_of_the_fit_that_had_not_seen_the_rows(noisy):
    page, manifest = (noisy / "model/card.html").read_text(), manifest_of(noisy / "model")
    held_out, (_, value, interval) = manifest["validation"], cells(page, "Held-out quality")[0]
    low, high = map(float, interval.split(" to "))
    assert low < float(value) == round(held_out["average_precision"], 4) < high
    for title in ("By amount", "By week", f"By column {html.escape(COLUMN)}"):
        lines = [[int(cell.replace(",", "")) for cell in line[1:4]] for line in cells(page, title)]
        matrix = held_out["confusion_matrix"]
        alerts = matrix["true_positives"] + matrix["false_positives"]
        assert list(np.sum(lines, axis=0)) == [held_out["rows"], held_out["frauds"], alerts]

    table = fraudray.features(noisy / "rows.parquet", model=noisy / "model", keep="t", out=noisy / "table")
    rows = table.to_pandas().sort_values("t").tail(held_out["rows"])
    expected = rows.groupby(pd.cut(rows.amount, [0, 1, 10, 100, 1000], right=False), observed=True).y.sum()
    assert [int(line[2]) for line in cells(page, "By amount")] == list(expected)
    published = load_bundle(Location.parse(noisy / "model")).scores(rows[table.names].to_numpy())
    assert curve_of(published, rows.y.to_numpy()).average_precision > float(value)
    assert cells(page, "The features that matter")[0][0] == "input.x"
    for limit in ("fitted again with the held-out rows", "With hindsight: day", f"Only {held_out['frauds']} fraud(s)"):
        assert limit in page


def test_it_shows_no_key_and_is_no_part_of_the_model(noisy, tmp_path):
    page, manifest = (noisy / "model/card.html").read_text(), manifest_of(noisy / "model")
    assert str(CARD)[:12] not in page
    assert manifest["id"] in page and manifest["training"]["files"][0]["digest"] in page
    (shutil.copytree(noisy / "model", tmp_path / "model") / "card.html").unlink()
    assert load_bundle(Location.parse(tmp_path / "model")).id == manifest["id"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.slow
def test_a_browser_shows_the_users_text_as_text(noisy, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    shown = run("chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", (noisy / "model/card.html").as_uri())
    assert "<title>Model card: lightgbm</title>" in shown.stdout
    assert html.escape(MARKUP, quote=False) in shown.stdout
    assert shown.stdout.count("<svg") == 3
    assert not re.search(r"<(script|img|link|iframe)|<b>shop", shown.stdout)
