"""Feeds of labels: their events, their faults and their maturity. Without Ray."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from fraudray import FraudrayError, Spec
from fraudray.clock import DAY, HOUR, NO_TIME
from fraudray.data.keys import keys_of
from fraudray.data.labels import shards
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.indexing import index_labels
from fraudray.data.labels.maturity import count_delays, maturity_of
from fraudray.data.labels.statuses import with_label_keys
from fraudray.data.reading.span import Span
from fraudray.data.storage.batches import read_batch
from fraudray.data.storage.location import Location

PLAIN = Spec(id="id", time="t", card="c", amount="a", label="y", label_delay="2d", timezone="Asia/Tokyo")
SPEC = with_label_keys(PLAIN, {"label_status": "status", "reversed": "reversed, Won"})
CLASSED = with_label_keys(SPEC, {"reported": "opened,lost,blank", "ignored": "warning_closed"})
UNTIL = "2025-02-01"


def at(text):
    return pd.Timestamp(text, tz=SPEC.timezone).value // 1000


@pytest.fixture
def index_of(tmp_path):
    def build(texts, until=UNTIL, spec=PLAIN, time=None, accepted=()):
        folder = tmp_path / f"feed{len(list(tmp_path.iterdir()))}"
        for name, text in (texts if isinstance(texts, dict) else {"labels.csv": text_of(texts)}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return index_labels(LabelFiles.to_join(folder, spec, time, until, accepted), Location.parse(f"{folder}-index"))

    return build


def text_of(rows):
    return rows if isinstance(rows, str) else rows.to_csv(index=False)


def joined(index, ids, times=0, is_due=True, **more):
    with index.joining("test") as join:
        found = join(keys_of(ids), np.broadcast_to(times, len(ids)), is_due, **more)
    return found, [join.record]


def history_of(index):
    """The label of id 7, with the times of its first report and of its changes."""
    found, _ = joined(index, ["7"])
    return found.labels[0], [found.known[0], *np.frombuffer(found.changes[0] or b"", np.int64)]


@pytest.mark.parametrize(
    "text",
    [
        "id,known_at\n7,2025-01-13\n8,\n7,2025-01-20\n7,\n",
        "Chargebacks, January\n\nID;Y;Reported At\n7.0;yes;13/01/2025\n\n8;TRUE;\n",
        "id,y,Chargeback Time\n7,0,2025-01-02\n7,1,13 Jan 2025\n8,1,\n7,,2025-01-20\n",
        "id,known_at,reversed_at\n7,2025-01-13,\n8,,\n",
        "id,state,transaction,known_at\n7,NY,hotel cancellation fee,2025-01-13\n8,CA,taxi,\n",
    ],
)
def test_label_files_as_people_save_them(text, index_of):
    found, _ = joined(index_of(text), ["8", "7", "9", "10", None], is_due=np.array([True, False, True, False, True]))
    assert found.labels.tolist() == [1, 1, 0, -1, -1]
    assert found.known[:2].tolist() == [NO_TIME, at("2025-01-13")]


@pytest.mark.parametrize("seed", range(3))
def test_a_label_is_its_latest_event_before_the_cut_off_in_any_number_of_shards(seed, index_of, monkeypatch):
    monkeypatch.setattr(shards, "ROWS_A_SHARD", 100)
    random = np.random.default_rng(seed)
    events = pd.DataFrame(
        {
            "ID": random.integers(1, 200, 600).astype(str),
            "Status": random.choice(["opened", "lost", "", " REVERSED", "won", "Warning_Closed"], 600),
            "known_at": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.permutation(1000)[:600], "h"),
        }
    )
    known = events[(events["known_at"] < UNTIL) & (events["Status"] != "Warning_Closed")].sort_values("known_at")
    expected = (~known["Status"].isin([" REVERSED", "won"])).groupby(known["ID"]).last()
    index = index_of({"a.csv": text_of(events[:400]), "b.csv": text_of(events[300:])}, spec=CLASSED)
    ids = list(map(str, range(1, 150)))
    found, joins = joined(index, ids)
    assert found.labels.tolist() == expected.reindex(ids, fill_value=False).astype(int).tolist()
    assert (index.feed.frauds, index.feed.reversed) == (expected.sum(), (~expected).sum())
    assert index.matches(joins).unmatched == len(set(expected.index) - set(ids))
    assert max(len(read_batch(shard)) for shard in index.shards) < len(expected) / 3


STATUSES, LABELS = "id,status,known_at\n", "id,y,known_at\n"


@pytest.mark.parametrize(
    ("files", "label", "times"),
    [
        ({"a.csv": STATUSES + "7,won,2025-01-05\n7,opened,2025-01-05\n"}, 0, ["01-05", "01-05"]),
        ({"a.csv": STATUSES + "7,opened,2025-01-05\n7,won,2025-02-01\n"}, 1, ["01-05"]),
        ({"b.csv": LABELS + "7,1,2025-01-05\n", "a.csv": LABELS + "7,0,2025-01-09\n"}, 0, ["01-05", "01-09"]),
        ({"dt=2025-01-05/a.csv": "id,y\n7,1\n", "dt=2025-01-09/a.csv": "id,y\n7,0\n"}, 0, [None, "01-09"]),
        ({"y_20250105.csv": "id,y\n7,0\n", "y_20250109.csv": "id,y\n7,1\n"}, 1, ["01-09"]),
        (  # whole exports, in which a case keeps its date when its status changes
            {
                "2025-01-06/all.csv": STATUSES + "7,opened,2025-01-05\n",
                "2025-01-20/all.csv": STATUSES + "7,won,2025-01-05\n",
                "2025-01-27/all.csv": STATUSES + "7,won,2025-01-05\n",
            },
            0,
            ["01-05", "01-20"],
        ),
        (  # exports that lag behind the reports
            {
                "2025-01-01/all.csv": LABELS + "7,0,\n",
                "2025-01-06/all.csv": LABELS + "7,0,\n",
                "2025-01-13/all.csv": LABELS + "7,1,2025-01-05\n",
            },
            1,
            ["01-05"],
        ),
        (
            {"2025-01-06/all.csv": LABELS + "7,1,2025-01-05\n", "2025-01-13/all.csv": LABELS + "7,0,\n"},
            0,
            ["01-05", "01-13"],
        ),
        (  # an old event is delivered again
            {
                "dt=2025-01-09/a.csv": STATUSES + "7,opened,2025-01-05\n7,won,2025-01-09\n",
                "dt=2025-01-20/a.csv": STATUSES + "7,opened,2025-01-05\n",
            },
            0,
            ["01-05", "01-09"],
        ),
    ],
)
def test_the_order_of_events(files, label, times, index_of):
    expected = [at(f"2025-{day}") if day else NO_TIME for day in times]
    assert history_of(index_of(files, spec=SPEC)) == (label, expected)


def test_a_dated_folder_can_give_the_times(index_of):
    files = {"dt=2025-01-05/a.csv": "id\n7\n", "dt=2025-02-05/a.csv": "id\n8\n"}
    index = index_of(files, time="dt")
    assert (history_of(index), index.feed.frauds) == ((1, [at("2025-01-05")]), 1)
    with pytest.raises(FraudrayError, match="give --label-time dt"):
        index_of(files)
    assert index_of(files, time="none").feed.frauds == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id\n7\n", {"until": None}, "--labels-until"),
        ("id,fraud_flag\n7,0\n", {}, "but the label is 'y'"),
        ("id,y\n7,1\n7,0\n", {}, "both fraud and legitimate"),
        ("id,y,known_at\n7,1,2025-01-09\n7,0,2025-01-09\n", {}, "both fraud and legitimate"),
        ("id,y\n7,1\n8,perhaps\n", {}, "Record 2"),
        ("id,y,known_at\n7,1,03/04/2025\n", {}, "day and month"),
        ("id,y,date\n7,1,2025-01-09\n", {}, "Does column 'date'.*--label-time none"),
        ("txn,y\n7,1\n", {}, "no column 'id'"),
        ("id\n7\n", {"until": "soon"}, "not a time"),
        ({"a.csv": "id,Case Status\n7,A\n", "b.csv": "id,Case Status\n8,B\n"}, {}, r"\(a, b\).*label_status"),
        ("id,y,type\n7,1,Reversal\n8,0,\n", {}, "'type'.*looks like a status"),
        ("id,status\n7,opened\n7,reversal\n", {"spec": SPEC}, "not classed: opened, reversal"),
        (
            {"a.csv": "id,status\n7,opened\n", "b.csv": "id,status\n8,Cleared\n"},
            {"spec": SPEC},
            "cleared, opened.*b.csv",
        ),
        ("id,status\n7,warning_closed\n8,won\n", {"spec": SPEC}, "not classed: warning_closed"),
        ("id,status\n7,opened\n8,\n", {"spec": SPEC}, "not classed: blank, opened"),
        ("id,status\n7,opened\n8,cb1\n", {"spec": CLASSED}, "not classed: cb1 .*--set reported="),
        ("id,y,status\n7,1,cb1\n8,0,cb2\n9,1,\n", {"spec": CLASSED}, r"not classed: cb1 \("),
        ("id,status\n7,jo@mail.example\n8,4111111111111111\n", {"spec": CLASSED}, r"not classed: \*\*\* \("),
        ("id,eventCode\n7,CHARGEBACK\n7,CHARGEBACK_REVERSED\n", {}, "'eventCode'.*looks like a status"),
        ("id,x\n7,lost\n8,warning_closed\n", {}, "'x'.*looks like a status"),
        ("id,is_fraud\n7,1\n8,0\n", {"spec": SPEC}, "(?s)^(?!.*none).*--set label=is_fraud"),
        ("id,is_fraud\n7,1\n8,0\n", {"until": None}, "--set label=is_fraud"),
        ({"a.csv": "id,status\n7,opened\n", "b.csv": "id,is_fraud\n8,1\n"}, {"spec": SPEC}, "0 for none.$"),
        (
            "id,s\n7,opened\n8,won\n",
            {"spec": with_label_keys(PLAIN, {"label_status": "s"})},
            "not classed: opened, won",
        ),
        ("id,known_at,Reversed At\n7,2025-01-05,2025-01-09\n8,2025-01-05,\n", {}, "some frauds were withdrawn"),
        ("id,status,chargeback_date,updated_at\n7,won,2025-01-05,2025-02-09\n", {"spec": SPEC}, "column 'updated_at'"),
        ("id,state\n7,opened\n", {"spec": SPEC}, "no column 'status'"),
    ],
)
def test_label_files_that_could_mislead_are_refused(text, options, message, index_of):
    with pytest.raises(FraudrayError, match=message):
        index_of(text, **options)


def test_verdicts_can_be_given_beside_a_feed_that_keeps_its_reversals(index_of):
    files = {"a.csv": STATUSES + "7,opened,2025-01-05\n7,won,2025-01-09\n", "b.csv": "id,is_fraud\n8,1\n9,0\n"}
    found, _ = joined(index_of(files, spec=with_label_keys(SPEC, {"label": "is_fraud"})), ["7", "8", "9"])
    assert found.labels.tolist() == [0, 1, 0]


def test_set_moves_a_status_to_another_list_and_a_spec_lists_it_once():
    spec = with_label_keys(CLASSED, {"ignored": "Lost,won"})
    assert (spec.reported, spec.reversed, spec.ignored) == (("opened", "blank"), ("reversed",), ("Lost", "won"))
    with pytest.raises(FraudrayError, match="'won' is listed under both"):
        with_label_keys(SPEC, {"reported": "won", "ignored": "WON"})


def test_a_status_column_can_be_disowned(index_of):
    spec = with_label_keys(SPEC, {"label_status": "none"})
    assert index_of("id,status\n7,opened\n8,reversed\n", spec=spec).feed.frauds == 2
    with pytest.raises(FraudrayError, match="needs 'label_status'"):
        with_label_keys(PLAIN, {"reversed": "won"})


@pytest.mark.parametrize(("every", "passes", "stalls"), [("D", 4, 6), ("B", 10, 14), ("W", 20, 30)])
def test_a_stalled_feed_is_judged_by_its_own_gaps(every, passes, stalls, index_of):
    days = pd.date_range(end="2025-01-31", periods=30, freq=every)
    events = pd.DataFrame({"id": range(1, 32), "known_at": [*days, pd.Timestamp("2052-01-01")]})
    assert not index_of(events, days[-1] + pd.Timedelta(days=passes)).accepted
    until = days[-1] + pd.Timedelta(days=stalls)
    with pytest.raises(FraudrayError, match=f"last event is on {days[-1].date()}.*--accept-stalled-labels"):
        index_of(events, until)
    assert "stalled" in index_of(events, until, accepted=["--accept-stalled-labels"]).accepted[0]


def test_daily_events_may_wait_for_their_weekly_file(index_of):
    events = pd.DataFrame({"id": range(1, 29), "known_at": pd.date_range("2025-01-01", "2025-01-28")})
    files = {f"to-2025-01-{end:02}.csv": text_of(events[end - 7 : end]) for end in (7, 14, 21, 28)}
    assert index_of(files, "2025-02-07").feed.frauds == 28
    with pytest.raises(FraudrayError, match="stalled"):
        index_of(files, "2025-02-08")


def test_dated_files_without_times_can_stall(index_of):
    files = {f"2025-01-{day}.csv": f"id,y\n{day},1\n" for day in range(10, 20)}
    with pytest.raises(FraudrayError, match="last event is on 2025-01-19"):
        index_of(files)


def lake_of(seed, days=150, frauds_a_day=10):
    """Transactions, and the reports of their frauds. The feed fills at its start and runs out at its end."""
    random, size = np.random.default_rng(seed), days * 50
    rows = pd.DataFrame({"id": np.arange(1, size + 1).astype(str), "t": at("2025-01-01") + np.arange(size) * DAY // 50})
    frauds = rows.sample(int(days * frauds_a_day), random_state=random)
    known = frauds["t"] + (random.gamma(2, 7, len(frauds)) * DAY).astype(np.int64)
    return rows, frauds[["id"]].assign(known_at=pd.to_datetime(known, unit="us").dt.floor("s"))


@pytest.fixture
def matches_of(index_of):
    def match(rows, events, *wanted, accepted=(), **more_files):
        spec = PLAIN.model_copy(update={"label_delay": None, "label_maturity": "30d"})
        files = {"feed.csv": text_of(events)} | {f"{name}.csv": text_of(table) for name, table in more_files.items()}
        index = index_of(files, events["known_at"].max().date(), spec, accepted=accepted)
        return index.matches(joined(index, rows["id"].tolist(), rows["t"].to_numpy())[1], wanted=wanted or [Span()])

    return match


@pytest.mark.parametrize("frauds_a_day", [0.3, 1, 3, 20])
def test_a_healthy_feed_has_no_hole_and_no_unexplained_label(frauds_a_day, matches_of):
    for seed in range(8):
        rows, events = lake_of(seed, frauds_a_day=frauds_a_day)
        events = events[events["known_at"] < "2025-06-15"]
        for read in (rows, rows[:3000], rows[2000:], rows[1500:5000]):
            matches = matches_of(read, events)
            assert not matches.accepted
            assert not matches.unexplained((read["t"].min(), read["t"].max()), is_all_read=False)


def test_a_hole_in_the_feed_stops_the_work_that_needs_it(matches_of):
    rows, events = lake_of(0)
    events = events[events["known_at"] < "2025-06-01"]
    holed = events[~events["known_at"].between("2025-03-01", "2025-03-09")]
    verdicts = pd.DataFrame({"id": rows["id"][::50], "y": 0, "known_at": pd.date_range("2025-01-01", periods=150)})
    for more in ({}, {"verdicts": verdicts}):
        with pytest.raises(FraudrayError, match=r"no event from 2025-03-01 to 2025-03-08\..*--accept-stalled-labels"):
            matches_of(rows, holed, **more)
    assert "has a hole" in matches_of(rows, holed, accepted=["--accept-stalled-labels"]).accepted[0]
    assert not matches_of(rows, holed, Span(start=at("2025-03-09"))).accepted
    assert not matches_of(rows[: 20 * 50], holed).accepted


def test_a_feed_that_begins_long_after_the_transactions_is_refused(matches_of):
    rows, events = lake_of(0)
    events = events[events["known_at"].between("2025-03-01", "2025-06-01")]
    with pytest.raises(FraudrayError, match="begins on 2025-03-01, but the transactions begin on 2025-01-01"):
        matches_of(rows, events)
    assert not matches_of(rows, events, Span(start=at("2025-03-01"))).accepted


def test_ids_in_a_new_format_are_unexplained(matches_of):
    rows, events = lake_of(0)
    events = events[events["known_at"] < "2025-06-01"]
    changed = events["known_at"].between("2025-03-10", "2025-03-20")
    read = rows[1000:4500]
    matches = matches_of(read, events.assign(id=events["id"].where(~changed, "ch_" + events["id"])))
    assert changed.sum() <= matches.unexplained((read["t"].min(), read["t"].max()), False) < changed.sum() * 1.2


def test_unlabelled_transactions_are_no_list_of_frauds(matches_of):
    rows, events = lake_of(0)
    events, dump = events[events["known_at"] < "2025-06-01"], rows.assign(c=1, a=1)
    with pytest.raises(FraudrayError, match=r"dump.csv in --labels has the transactions' columns but no label"):
        matches_of(rows, events, dump=dump[3000:3050])
    assert matches_of(rows, events, export=dump[::20]).frauds_by_day.total() > len(dump[::20])


def test_an_id_may_fit_copies_but_not_different_transactions(index_of):
    def matches(times, cards, applies=True, **options):
        index = index_of("id\n7\n", **options)
        more = {"cards": np.array(cards, np.uint64), "applies": np.array(applies)}
        return index.matches(joined(index, ["7", "7"], np.array(times), **more)[1])

    assert not matches([0, HOUR], [1, 1]).shared
    assert not matches([0, DAY], [1, 1], applies=[True, False]).shared  # a refund under its purchase's id
    assert not matches([0, DAY], [1, 2], spec=PLAIN.model_copy(update={"version": "v"})).shared
    assert matches([0, DAY], [1, 1], applies=False).outside == 1
    assert matches([0, DAY], [1, 1], accepted=["--accept-shared-ids"]).accepted
    for times, cards in (([0, DAY], [1, 1]), ([0, 0], [1, 2])):
        with pytest.raises(FraudrayError, match=r"several different transactions.*list of columns"):
            matches(times, cards)


def test_a_label_file_holds_the_parts_of_an_id_or_the_whole(index_of):
    spec = Spec(id=["business_date", "seq"], time="t", amount="a", label="y")
    files = {"a.csv": "Seq,Business Date\n007,2025-01-05\n", "b.csv": "business_date+seq,y\n2025-01-06|8,1\n"}
    found, _ = joined(index_of(files, spec=spec), ["2025-01-05|7", "2025-01-06|7", "2025-01-06|8"])
    assert found.labels.tolist() == [1, 0, 1]


def filling_feed(seed, days):
    """The delays that have shown by the end of `days`, where 95% of all are within 63 days."""
    random, until = np.random.default_rng(seed), at(UNTIL)
    times = until - (random.random(20_000) * days * DAY).astype(np.int64)
    known = times + (random.gamma(3, 10, len(times)) * DAY).astype(np.int64)
    return count_delays((known < until).astype(np.int8), known, times)


@pytest.mark.parametrize("seed", range(3))
def test_the_wait_is_not_shortened_by_a_feed_that_is_still_filling(seed, index_of):
    files, delays = index_of("id\n7\n").files, filling_feed(seed, 150)
    assert np.quantile([lag for _, lag in delays.elements()], 0.95) < 59
    maturity = maturity_of(PLAIN, None, files, delays + Counter({(0, 20_000): 5}))  # and stray times
    assert 61 <= maturity.days <= 66
    assert maturity.before == at(UNTIL) - maturity.days * DAY
    assert f"in {maturity.days:g} days" in maturity.sentence
    assert not maturity.warnings


def test_transactions_too_recent_to_show_the_wait(index_of):
    files, delays = index_of("id\n7\n").files, filling_feed(0, 40)
    assert "may be longer" in maturity_of(PLAIN, None, files, delays).warnings[0]
    assert maturity_of(PLAIN, None, files, delays, trained_days=63).days == 63
    assert maturity_of(PLAIN.model_copy(update={"label_maturity": "10d"}), None, files, delays).days == 10


def test_old_transactions_are_mature_by_a_feed_that_reaches_far_beyond_them(index_of):
    spec, files, newest = (
        PLAIN.model_copy(update={"label_maturity": "10d"}),
        index_of("id\n7\n").files,
        at("2025-01-05"),
    )
    assert maturity_of(spec, newest, files, filling_feed(0, 40)).before == at("2025-01-22")
    assert maturity_of(spec, newest, files, Counter()).before == at("2024-12-26") + 1
