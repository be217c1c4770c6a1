"""Review files as labels, beside a feed of chargebacks. Without Ray."""

import io
from datetime import date

import numpy as np
import pandas as pd
import pytest

from fraudray import FraudrayError, Spec
from fraudray.clock import DAY, NO_TIME, day_of
from fraudray.data.keys import keys_of
from fraudray.data.labels.changes import label_changes
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.indexing import index_labels
from fraudray.data.labels.outcomes import case_id
from fraudray.data.storage.location import Location
from fraudray.reporting.queue import queue_csv
from fraudray.scoring.review.review_file import case_ids, keep_filled_reviews, review_lines

KEYS = {"id": "id", "time": "t", "card": "c", "amount": "a", "label_delay": "7d", "timezone": "Asia/Tokyo"}
SPEC = Spec(**KEYS, label_status="status", reported=["opened"], reversed=["won"])
CASE = case_id(date(2025, 1, 10), "7")
FEED, REVIEW = "id,status,reported_at\n", "id,case_id,outcome\n"
OTHER = FEED + "99,opened,2025-01-30\n"


def at(text):
    return pd.Timestamp(text, tz=SPEC.timezone).value // 1000


@pytest.fixture
def index_of(tmp_path):
    def build(texts, until="2025-02-01", spec=SPEC, paths="", time=None):
        folder = tmp_path / f"labels{len(list(tmp_path.iterdir()))}"
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return index_labels(LabelFiles.to_join(folder / paths, spec, time, until), Location.parse(f"{folder}-index"))

    return build


def joined(index, ids, time="2025-01-10 09:00"):
    with index.joining("test") as join:
        labels = join(keys_of(ids), np.full(len(ids), at(time)), is_due=False)
    return labels, join.record


def story(index):
    """The label of id 7, and the days from which features count it as a fraud, and then not, in turn."""
    labels, _ = joined(index, ["7"])
    columns = {"time": np.array([at("2025-01-10 09:00")]), "label": labels.labels}
    changes = label_changes(SPEC, columns | {"known": labels.known, "changes": labels.changes})
    return labels.labels[0], [f"{day_of(day):%m-%d}" for day in changes.usable]


@pytest.mark.parametrize(
    ("outcome", "feed", "expected"),
    [
        ("fraud", "", (1, ["01-11"])),
        ("legitimate", "", (0, [])),
        ("", "", (-1, [])),
        ("fraud", "7,opened,2025-01-25\n", (1, ["01-11"])),
        ("legitimate", "7,opened,2025-01-25\n", (1, ["01-26"])),
        ("legitimate", "7,opened,2025-01-10\n", (1, ["01-11"])),
        ("legitimate", "7,opened,\n", (1, ["01-18"])),
        ("fraud", "7,opened,2025-01-20\n7,won,2025-01-25\n", (0, ["01-11", "01-26"])),
    ],
)
def test_how_an_outcome_and_the_feed_combine(outcome, feed, expected, index_of):
    texts = {"feed.csv": OTHER + feed, "2025-01-29/_review.csv": f"{REVIEW}7,{CASE},{outcome}\n"}
    assert story(index_of(texts)) == expected


@pytest.mark.parametrize("time", [None, "reported_at"])
def test_an_outcome_with_a_time_is_known_from_then(time, index_of):
    review = f"id,case_id,outcome,Reviewed At,updated by\n7,{CASE},fraud,2025-01-14 10:00,x\n8,,fraud,,x\n"
    labels, _ = joined(index_of({"feed.csv": OTHER, "done.csv": review}, time=time), ["7", "8"])
    assert labels.known.tolist() == [at("2025-01-14 10:00"), at("2025-01-11") - 1]


def test_a_labelled_export_without_a_chargeback_yet_does_not_withdraw_an_outcome(index_of):
    texts = {"2025-01-20/all.csv": "id,label\n7,0\n8,0\n", "_review.csv": f"{REVIEW}7,{CASE},fraud\n"}
    assert story(index_of(texts, until=None, spec=Spec(**KEYS, label="label"))) == (1, ["01-11"])


IDS = ["4000000000000000001", "123456789012", "007", "1-2", "=a", "12"]


def written_review():
    rows = pd.DataFrame({"id": IDS, "case": [0, 0, 0, 1, 1, 1], "time": at("2025-01-10") + np.arange(6)})
    rows = rows.assign(address=range(6), own_amount=1234.5, score=0.5, rank=rows["case"] + 1)
    rows["case_id"] = rows["case"].map(case_ids(SPEC, rows, at("2025-01-10 23:30")))
    assert rows["case_id"].equals(rows["case"].map(case_ids(SPEC, rows[::-1], at("2025-01-10 01:00"))))
    return queue_csv(review_lines(SPEC, rows))


@pytest.mark.parametrize(
    ("name", "saving"),
    [
        ("a/_review.csv", {}),
        ("_review (1).csv", {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "encoding": "cp1252"}),
        ("_review.txt", {"sep": "\t", "encoding": "utf-16"}),
        ("Monday.csv", {"encoding": "utf-8-sig"}),
    ],
)
def test_a_review_file_as_spreadsheets_save_it(name, saving, index_of):
    lines, saved = pd.read_csv(io.BytesIO(written_review()), dtype={"id": str}), io.BytesIO()
    assert lines["outcome"].isna().all() and lines["id"].str.startswith("'").tolist() == [True] * 5 + [False]
    lines["outcome"] = ["Fraud", " FRAUD ", "legitimate", "fraud", "Legitimate", None]
    lines.assign(note="vérifié")[::-1].to_csv(saved, index=False, **saving)
    labels, _ = joined(index_of({"feed.csv": OTHER, name: saved.getvalue()}), IDS)
    assert labels.labels.tolist() == [1, 1, 0, 1, 0, -1]
    assert set(labels.known[:5]) == {at("2025-01-11") - 1}


def test_a_glob_finds_review_files_and_an_empty_one_says_nothing(index_of):
    texts = {"a/_review.csv": f"{REVIEW}7,{CASE},fraud\n", "b/_review.csv": written_review(), "c/_review.csv": REVIEW}
    feed = index_of(texts, until=None, paths="*/_review.csv").feed
    assert (feed.labels, feed.pending, feed.outcomes) == (1, 0, 1)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"f.csv": OTHER, "r.csv": f"{REVIEW}6,{CASE},\n7,{CASE},frod\n"}, "Record 2 of .* has the outcome 'frod'"),
        ({"f.csv": OTHER, "r.csv": f"{REVIEW}1.23457E+11,{CASE},fraud\n"}, "rounded"),
        ({"f.csv": OTHER, "r.csv": f"{REVIEW}7,{CASE},fraud\n7,{CASE},legitimate\n"}, "both fraud and legitimate"),
        ({"r.csv": f"{REVIEW}7,{CASE},fraud\n"}, "nothing but review files"),
    ],
)
def test_what_is_refused(texts, message, index_of):
    with pytest.raises(FraudrayError, match=message):
        index_of(texts)


def test_a_dispute_export_with_the_same_columns_is_still_a_feed(index_of):
    spec = Spec(**KEYS, label_status="outcome", reported=["lost"], reversed=["won"])
    labels, _ = joined(index_of({"d.csv": REVIEW + "7,c1,lost\n8,c2,won\n"}, spec=spec), ["7", "8"])
    assert labels.labels.tolist() == [1, 0]


def daily(days):
    """A chargeback on each of these days of January, and an outcome on every day."""
    feed = FEED + "".join(f"f{day},opened,2025-01-{day:02}\n" for day in days)
    outcomes = "".join(f"r{day},{case_id(date(2025, 1, day), 'r')},fraud\n" for day in range(1, 32))
    return {"feed.csv": feed, "_review.csv": REVIEW + outcomes}


def test_outcomes_hide_neither_a_stall_nor_a_hole(index_of):
    with pytest.raises(FraudrayError, match="has stalled"):
        index_of(daily(range(1, 15)))
    index = index_of(daily([*range(1, 11), *range(22, 32)]))
    with pytest.raises(FraudrayError, match="has a hole"):
        index.matches([joined(index, ["7"])[1]])


def test_outcomes_do_not_shorten_the_wait_for_labels(index_of):
    texts = {"feed.csv": OTHER + "7,opened,2025-01-25\n", "r.csv": f"{REVIEW}7,{CASE},fraud\n8,{CASE},fraud\n"}
    labels, record = joined(index := index_of(texts), ["7", "8"])
    assert labels.reported.tolist() == [at("2025-01-25"), NO_TIME]
    assert index.matches([record]).delays == {(at("2025-01-10 09:00") // DAY, 15): 1}


def test_only_a_filled_review_file_outlives_its_folder(tmp_path):
    old, new = Location.parse(tmp_path / "old"), Location.parse(tmp_path / "new")
    (old / "_review.csv").write_bytes(written_review())
    keep_filled_reviews(old, new)
    assert not new.files()
    (old / "_review.csv").write_bytes(filled := f"{REVIEW}7,{CASE},Fraud\n".encode("utf-16"))
    keep_filled_reviews(old, new)
    assert [(new / name).read_bytes() for name in new.files()] == [filled]
