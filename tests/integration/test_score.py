"""`score` and `evaluate` end to end, on the shared Ray."""

import json
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import fraudray
from fraudray import FraudrayError, NotDeliveredError
from fraudray.config.specs import load_spec
from fraudray.data.reading.formats import line_splits
from fraudray.history import read_plan, shuffle
from tests.support.helpers import NIGHT, TRAIN_UNTIL, assert_same_scores, scores_by_id

TIME = "trans_date_trans_time"


@pytest.fixture
def before_night(dumps):
    return [file for file in sorted(dumps.glob("*.parquet")) if file.stem < NIGHT]


def test_the_output_folder(full_run, all_rows, dumps, model):
    scores, manifest = pd.read_parquet(full_run), json.loads((full_run / "_manifest.json").read_text())
    types = {"trans_num": "object", "source_file": "object", "source_row": "int64", "score": "float64", "alert": "bool"}
    assert list(scores.dtypes.astype(str).items()) == [*types.items(), ("reasons", "object")]
    assert manifest["rows_read"] == manifest["rows_scored"] == len(scores) == len(all_rows)
    trained = json.loads((model / "manifest.json").read_text())
    assert manifest["model_id"] == trained["id"]
    assert scores["alert"].equals(scores["score"] >= trained["threshold"])
    assert [file["path"] for file in manifest["inputs"]] == sorted(map(str, dumps.glob("*.parquet")))
    one_file = scores[scores["source_file"] == str(dumps / f"{NIGHT}.parquet")].sort_values("source_row")
    assert list(one_file["trans_num"]) == list(pd.read_parquet(dumps / f"{NIGHT}.parquet")["trans_num"])
    assert list(pd.read_parquet(full_run / "_rejects")) == ["source_file", "source_row", "column", "reason"]
    assert (full_run / "_SUCCESS").exists()
    assert list(full_run.parent.iterdir()) == [full_run]


def test_a_glob_gives_scores_and_nothing_else(model, night, tmp_path, out):
    pd.concat([night, night[:3]]).to_parquet(tmp_path / "a.parquet")
    for _ in range(2):  # the second result also keeps a record of the first
        fraudray.score(tmp_path / "a.parquet", model=model, out=out, cold_start=True, overwrite=True)
    for read in (pl.read_parquet, duckdb.read_parquet):
        assert read(f"{out}/**/*.parquet").shape == (len(night), 6)
        assert read(f"{out}/_rejects").shape == (3, 4)
    assert (len(pd.read_parquet(out)), len(pd.read_parquet(out / "_rejects"))) == (len(night), 3)


def test_a_night_equals_that_day_in_a_full_run(model, dumps, night, reference, tmp_path):
    result = fraudray.score(dumps / f"{NIGHT}.parquet", history=dumps, model=model, out=tmp_path / "a")
    assert_same_scores(tmp_path / "a", reference, len(night))
    assert result.rows_rejected == 0
    assert len(result.manifest["history"]) <= 34  # the rest were skipped by their statistics
    fraudray.score(dumps, date=NIGHT, model=model, out=tmp_path / "b")
    assert_same_scores(tmp_path / "b", reference, len(night))


def test_order_files_formats_labels_and_partitions_change_no_score(model, all_rows, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", 9000)
    rows = all_rows.sample(frac=1, random_state=0).drop(columns="is_fraud")
    (tmp_path / "in").mkdir()
    rows[:30_000].to_parquet(tmp_path / "in/a.parquet", row_group_size=7000)
    rows[30_000:50_000].rename(columns=str.upper).to_csv(tmp_path / "in/b.csv.gz", sep=";", decimal=",")
    rest = rows[50_000:].astype({"cc_num": str, TIME: "datetime64[ms]"}).assign(extra=1)
    rest[rest.columns[::-1]].to_parquet(tmp_path / "in/c.parquet")
    rows[:0].to_parquet(tmp_path / "in/d.parquet")
    result = fraudray.score(tmp_path / "in", model=model, out=tmp_path / "out", cold_start=True)
    assert result.manifest["partitions"] > 6
    assert_same_scores(tmp_path / "out", reference)


@pytest.mark.parametrize("cards", [None, 2])  # two cards leave most runs of partitions empty
def test_a_wide_shuffle_takes_two_passes(cards, model, all_rows, reference, tmp_path, out, monkeypatch):
    rows = all_rows[all_rows["cc_num"].isin(all_rows["cc_num"].unique()[:cards])]
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=len(rows) // 20)
    monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", len(rows) // 10)
    monkeypatch.setattr(read_plan, "_MOST_ROWS_A_TASK", len(rows) // 8)
    monkeypatch.setattr(shuffle, "_WIDEST_ON_DISK", 4)
    stages = set()
    options = {"cold_start": True, "allow_gaps": True, "progress": lambda stage, *_: stages.add(stage)}
    fraudray.score(tmp_path / "rows.parquet", model=model, out=out, **options)
    assert "Dividing" in stages
    assert_same_scores(out, reference, len(rows))


def test_one_large_csv_file_is_read_by_several_tasks(model, all_rows, reference, tmp_path, out, monkeypatch):
    monkeypatch.setattr(line_splits, "SPLIT_BYTES", 1 << 20)
    all_rows.to_csv(tmp_path / "all.csv")
    steps = set()
    fraudray.score(tmp_path / "all.csv", model=model, out=out, cold_start=True, progress=lambda *step: steps.add(step))
    assert max(total for stage, _, total in steps if stage == "Reading") > 1
    assert_same_scores(out, reference)
    assert list(pd.read_parquet(out).sort_values("source_row")["trans_num"]) == list(all_rows["trans_num"])


def test_a_very_busy_card_is_shared_out_and_scores_the_same(model, all_rows, tmp_path, monkeypatch):
    rows = all_rows.assign(cc_num=all_rows["cc_num"].where(all_rows.index % 3 == 0, all_rows["cc_num"][0]))
    rows.loc[::5000, TIME] = "unreadable"
    pd.concat([rows, rows[::700]]).to_parquet(tmp_path / "busy.parquet")

    def scored(name, most_rows):
        monkeypatch.setattr(read_plan, "ROWS_A_PARTITION", most_rows)
        monkeypatch.setattr(read_plan, "FEWEST_ROWS_A_TASK", most_rows)
        return fraudray.score(tmp_path / "busy.parquet", model=model, out=tmp_path / name, since="2025-02-01").manifest

    whole, shared = scored("whole", 10**6), scored("shared", 9000)
    assert whole["partitions"] == 1
    assert (
        max(len(pd.read_parquet(part)) for part in (tmp_path / "shared").glob("*.parquet")) < shared["rows_scored"] / 5
    )
    assert_same_scores(tmp_path / "shared", scores_by_id(tmp_path / "whole"))
    for key in ("rows_read", "rows_rejected", "history_rows", "alerts", "drift"):
        assert shared[key] == whole[key]


def test_late_rows_are_scored_with_their_own_past(model, all_rows, night, reference, tmp_path, out):
    late = all_rows[all_rows[TIME].str.startswith("2025-02-20")].head(30)
    archive = all_rows[all_rows[TIME] < NIGHT].drop(late.index)
    archive.to_parquet(tmp_path / "archive.parquet", row_group_size=2000)
    pd.concat([night, late]).to_csv(tmp_path / "tonight.csv")
    fraudray.score(tmp_path / "tonight.csv", history=tmp_path / "archive.parquet", model=model, out=out)
    assert_same_scores(out, reference, len(night) + 30)


def test_a_dump_delivered_twice_changes_no_score(model, dumps, night, reference, tmp_path, out):
    copies = [shutil.copy(dumps / f"{NIGHT}.parquet", tmp_path / name) for name in ("a.parquet", "b.parquet")]
    again = shutil.copy(dumps / "2025-03-04.parquet", tmp_path)
    result = fraudray.score(copies, history=[dumps, again], model=model, out=out)
    assert_same_scores(out, reference, len(night))
    assert (result.rows_read, result.rows_rejected) == (2 * len(night), len(night))
    assert set(pd.read_parquet(out / "_rejects")["source_file"]) == {str(copies[1])}


def test_lost_or_respelt_cards_are_refused(model, before_night, night, tmp_path, out):
    options = {"data": tmp_path / "a.parquet", "history": before_night, "model": model, "out": out}
    night.assign(cc_num=None).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match=r"'cc_num' is empty in every row.*a\.parquet"):
        fraudray.score(**options)
    night.assign(cc_num="token-" + night["cc_num"].astype(str)).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match=r"'cc_num' has a new format.*a\.parquet"):
        fraudray.score(**options)
    assert "of the rows have no earlier row" in fraudray.score(**options, accept_drift="cc_num").warnings[-1]


def test_a_stray_timestamp_costs_only_its_row(model, before_night, night, reference, tmp_path, out):
    strays = night.head(2).assign(trans_num=["a", "b"], **{TIME: ["1970-01-01 00:00:00", "2052-03-05 10:00:00"]})
    pd.concat([strays, night]).to_parquet(tmp_path / "a.parquet")
    fraudray.score(tmp_path / "a.parquet", history=before_night, model=model, out=out)
    assert_same_scores(out, reference, len(night))
    assert list(pd.read_parquet(out / "_rejects")["reason"]) == ["far from the times of all other rows"] * 2


def test_an_ambiguous_spelling_is_settled_when_scoring(model, before_night, night, reference, tmp_path, out):
    (folder := tmp_path / "in").mkdir()
    night.assign(**{TIME: pd.to_datetime(night[TIME]).dt.strftime("%d/%m/%Y %H:%M:%S")}).to_csv(folder / "a.csv")
    (folder / "READY").write_text("1 file")
    options = {"history": before_night, "model": model, "out": out, "ready_marker": folder / "READY"}
    with pytest.raises(FraudrayError, match=r"time_format.*--set"):
        fraudray.score(folder, **options)
    with pytest.raises(FraudrayError, match="cannot change 'lookback'"):
        fraudray.score(folder, **options, settings={"lookback": "1d"})
    fraudray.score(folder, **options, settings={"time_format": "%d/%m/%Y %H:%M:%S"})
    assert_same_scores(out, reference, len(night))


def test_without_an_id_a_copied_file_counts_once_and_a_changed_one_gives_no_labels(ray, dumps, tmp_path, out):
    spec = load_spec("sparkov").model_copy(update={"id": None})
    archive = shutil.copytree(dumps, tmp_path / "archive")
    fraudray.train(archive, spec=spec, until="2025-01-25", settings={"trees": 5}, out=tmp_path / "model")
    options = {"data": archive / f"{NIGHT}.parquet", "history": archive, "model": tmp_path / "model"}
    fraudray.score(**options, out=tmp_path / "once")
    for day in (NIGHT, "2025-03-04"):
        shutil.copy(archive / f"{day}.parquet", archive / f"{day} (1).parquet")
    twice = fraudray.score(**options, out=out)
    once, again = (pd.read_parquet(path).sort_values("source_row")["score"] for path in (tmp_path / "once", out))
    assert list(once) == list(again)
    assert not any("(1)" in file["path"] and NIGHT in file["path"] for file in twice.manifest["history"])
    with pytest.raises(NotDeliveredError, match="the history already has them"):
        fraudray.score(**options, expect_rows=True, out=tmp_path / "date=2025-03-06")
    pd.read_parquet(options["data"])[::-1].to_parquet(options["data"])
    with pytest.raises(FraudrayError, match="has changed since it was scored"):
        fraudray.evaluate(out, labels=options["data"], out=tmp_path / "judged")


def test_missing_history_is_refused(model, dumps, before_night, out):
    tonight = {"data": dumps / f"{NIGHT}.parquet", "model": model, "out": out}
    with pytest.raises(FraudrayError, match=r"needs rows from 2025-02-03.*only from 2025-03-05.*--cold-start"):
        fraudray.score(**tonight)
    with_hole = before_night[:-10] + before_night[-7:]
    with pytest.raises(FraudrayError, match=r"none from 2025-02-22.*to 2025-02-26.*--allow-gaps"):
        fraudray.score(**tonight, history=with_hole, cold_start=True)
    assert list(out.parent.iterdir()) == []
    assert fraudray.score(**tonight, history=with_hole, allow_gaps=True).manifest["options"]["allow_gaps"]


def test_honest_cards_without_a_past_seldom_alert(model, night, tmp_path, out):
    night[night["is_fraud"] == 0].to_parquet(tmp_path / "new.parquet")
    result = fraudray.score(tmp_path / "new.parquet", model=model, out=out, cold_start=True)
    assert result.alerts / result.rows_scored < 0.02


def test_old_date_folders_are_not_even_opened(model, dumps, before_night, night, reference, tmp_path, out):
    for file in before_night:
        (folder := tmp_path / "archive" / f"date={file.stem}").mkdir(parents=True)
        (folder / "part.parquet").write_bytes(file.read_bytes() if file.stem > "2025-01-25" else b"unreadable")
    fraudray.score(dumps / f"{NIGHT}.parquet", history=tmp_path / "archive", model=model, out=out)
    assert_same_scores(out, reference, len(night))


def test_bad_rows_are_rejected_and_left_out_of_history(model, before_night, night, reference, tmp_path, out):
    bad = night.head(3).assign(trans_num=["a", "b", "c"]).astype({"amt": object})
    bad.loc[0, "amt"], bad.loc[1, TIME] = "lots", "yesterday"
    lines = pd.concat([bad, night]).to_csv(index=False).splitlines()
    lines[3] += ",one too many"
    (tmp_path / "a.csv").write_text("\n".join(lines))
    options = {"data": tmp_path / "a.csv", "history": before_night, "model": model, "out": out}
    with pytest.raises(FraudrayError, match=r"3 input rows.*limit of 0.1%.*a\.csv.*--max-rejects"):
        fraudray.score(**options, max_rejects=0.001)
    assert not out.exists()
    result = fraudray.score(**options)
    assert (result.rows_read, result.rows_rejected) == (len(night) + 3, 3)
    assert_same_scores(out, reference, len(night))
    rejects = pd.read_parquet(out / "_rejects").sort_values("source_row")
    assert rejects[["source_row", "column"]].to_numpy().tolist() == [[0, "amt"], [1, TIME], [2, None]]


def test_unusable_history_is_not_dropped_silently(model, dumps, all_rows, tmp_path, out):
    all_rows.assign(amt=all_rows["amt"].where(all_rows.index % 2 == 0)).to_parquet(tmp_path / "half.parquet")
    with pytest.raises(FraudrayError, match=r"history rows.*half\.parquet.*'amt'"):
        fraudray.score(dumps / f"{NIGHT}.parquet", history=tmp_path / "half.parquet", model=model, out=out)


def test_odd_but_ordinary_rows_are_scored(model, night, tmp_path, out):
    rows = night.head(6).astype({"cc_num": str}).assign(amt=[-20, 0, 1e9, 5, 5, 5], city_pop=None, category="new")
    rows.loc[3, "cc_num"] = rows.loc[4, "dob"] = rows.loc[5, "trans_num"] = None
    rows.to_parquet(tmp_path / "a.parquet")
    assert fraudray.score(tmp_path / "a.parquet", model=model, out=out, cold_start=True).rows_scored == 6
    assert pd.read_parquet(out)["score"].between(0, 1).all()


def test_no_rows(model, dumps, night, full_run, tmp_path, out):
    night[:0].to_csv(tmp_path / "empty.csv")
    for undelivered in (
        {"data": tmp_path / "empty.csv", "expect_rows": True},
        {"data": tmp_path / "absent.csv", "expect_rows": True},
        {"data": dumps, "date": "2026-01-01"},
        {"data": dumps, "ready_marker": tmp_path / "_READY"},
    ):
        with pytest.raises(NotDeliveredError):
            fraudray.score(**undelivered, model=model, out=out)
    assert fraudray.score(tmp_path / "empty.csv", model=model, out=out).rows_read == 0
    assert pd.read_parquet(out).dtypes.equals(pd.read_parquet(full_run).dtypes)


def test_a_missing_column_names_the_file(model, night, tmp_path, out):
    night.drop(columns="amt").to_parquet(tmp_path / "a.parquet")
    with pytest.raises(FraudrayError, match=r"a\.parquet has no column 'amt'"):
        fraudray.score(tmp_path / "a.parquet", model=model, out=out, cold_start=True)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_keep_threshold_and_overwrite(name, model, before_night, night, tmp_path, out):
    night = night.assign(trans_num=night.index, code="007")
    night.to_csv(tmp_path / name) if name.endswith("csv") else night.to_parquet(tmp_path / name)
    options = {"data": tmp_path / name, "history": before_night, "model": model, "out": out}
    fraudray.score(**options)
    with pytest.raises(FraudrayError, match="--overwrite"):
        fraudray.score(**options)
    kept = ["trans_num", "cc_num", "amt", "code", "first"]
    fraudray.score(**options, overwrite=True, keep=kept, threshold=0)
    scores = pd.read_parquet(out).sort_values("source_row", ignore_index=True)
    pd.testing.assert_frame_equal(scores[kept], night[kept])
    assert scores["alert"].all()


def test_evaluate_leaves_out_the_training_period(full_run, dumps, all_rows, reference, out):
    result = fraudray.evaluate(full_run, labels=dumps, out=out)
    later = all_rows[all_rows[TIME] >= TRAIN_UNTIL]
    metrics = json.loads((out / "metrics.json").read_text())
    expected = average_precision_score(later["is_fraud"], reference[later["trans_num"]])
    assert next(iter(metrics)) == "average_precision"
    assert metrics["average_precision"] == pytest.approx(expected)
    assert expected > 0.3
    assert f"{len(all_rows) - len(later):,} scored row(s) from the model's own training period" in result.warnings[0]


def test_evaluate_joins_by_id(model, dumps, all_rows, reference, tmp_path, out):
    fraudray.score(dumps, since=TRAIN_UNTIL, model=model, out=tmp_path / "scores")
    labels = all_rows[all_rows[TIME] >= TRAIN_UNTIL][["is_fraud", "trans_num"]].sample(frac=0.9, random_state=0)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    metrics = fraudray.evaluate(tmp_path / "scores", labels=tmp_path / "labels.csv", out=out).metrics
    expected = average_precision_score(labels["is_fraud"], reference[labels["trans_num"]])
    assert (metrics["rows"], metrics["average_precision"]) == (len(labels), pytest.approx(expected))
    assert metrics["left_out"]["without_label"] > 0
    pd.concat([labels, labels.head(1).assign(is_fraud=lambda row: 1 - row["is_fraud"])]).to_csv(tmp_path / "labels.csv")
    with pytest.raises(FraudrayError, match="both fraud and legitimate"):
        fraudray.evaluate(tmp_path / "scores", labels=tmp_path / "labels.csv", out=out, overwrite=True)


def test_evaluate_warns_only_of_labels_that_match_no_transaction(model, dumps, all_rows, tmp_path):
    def evaluated(labels, **options):
        if isinstance(labels, pd.DataFrame):
            labels.to_csv(tmp_path / "labels.csv", index=False)
            labels = tmp_path / "labels.csv"
        result = fraudray.evaluate(scores.out, labels=labels, out=tmp_path / "out", overwrite=True, **options)
        return result.metrics["unmatched_labels"], [text for text in result.warnings if "label(s) match" in text]

    scores = fraudray.score(dumps / "2025-03-0*", history=dumps, since=NIGHT, model=model, out=tmp_path / "scores")
    read = all_rows[all_rows[TIME].between("2025-02-10", "2025-03-10")][["trans_num", "is_fraud"]]
    others = len(all_rows) - scores.rows_scored
    assert evaluated(dumps) == (others, [])
    assert evaluated(all_rows[["trans_num", TIME, "is_fraud"]]) == (others, [])
    assert evaluated(read) == (len(read) - scores.rows_scored, [])
    frauds = all_rows[(all_rows["is_fraud"] == 1) & (all_rows[TIME] < "2025-03-10")]
    assert evaluated(frauds[["trans_num"]].assign(known_at=frauds[TIME]), labels_until="2025-03-12")[1] == []
    misspelt = read.assign(
        trans_num=read["trans_num"].where(~read.index.isin(read.index[-7:]), "T" + read["trans_num"])
    )
    [warning] = evaluated(misspelt)[1]
    assert warning.startswith("7 label(s) match no transaction") and "'trans_num'" in warning


def test_no_card_name_or_address_is_written_anywhere(model, full_run, dumps, night, tmp_path):
    night.assign(amt=night["cc_num"].astype(str).where(night.index == 0, "1") + " Holder").to_csv(tmp_path / "a.csv")
    with pytest.raises(FraudrayError) as refusal:
        fraudray.score(tmp_path / "a.csv", model=model, out=tmp_path / "bad", cold_start=True)
    fraudray.score(tmp_path / "a.csv", model=model, out=tmp_path / "bad", cold_start=True, max_rejects=1)
    fraudray.evaluate(full_run, labels=dumps, out=tmp_path / "report")
    texts = [str(refusal.value), fraudray.init(dumps).text]
    for folder in (model, full_run, tmp_path / "bad", tmp_path / "report"):
        for file in filter(Path.is_file, folder.rglob("*")):
            is_table = file.suffix == ".parquet"
            texts.append(pd.read_parquet(file).to_csv() if is_table else file.read_text("latin-1"))
    everything = "\n".join(texts)
    for secret in ("Holder", "Simulated Street", "Town ", *night["cc_num"].astype(str)[:50], *night["dob"][:50]):
        assert secret not in everything
