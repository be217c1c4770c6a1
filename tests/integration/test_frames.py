"""Tables in memory in place of files, results without `out`, and results as tables."""

import json
import pickle
import tempfile
from dataclasses import asdict
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.api import given
from fraudray.api.backfill import BackfillResult
from fraudray.api.tune import TuneResult
from fraudray.data.storage.location import Location
from fraudray.runtime.tables import write_table
from fraudray.training.comparing import CompareResult
from tests.support.helpers import NIGHT, QUICK, TRAIN_UNTIL, cli, manifest_of


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The system's folder for temporary files."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def written(table, folder):
    write_table(table, Location.parse(folder))
    return Location.parse(folder).read_parquet().to_pydict()


def test_odd_pandas_columns_keep_their_values(tmp_path):
    card = 4111_1111_1111_1111_111
    frame = pd.DataFrame(
        {
            "mixed": [5411, "food", None],
            "long": pd.Series([10**20, None, 1], dtype=object),
            "card": pd.Categorical([card, card + 1, card]),
            "when": [date(2025, 1, 1), datetime(2025, 1, 1, 9), pd.NaT],
            "band": pd.cut([1, 5, 9], [0, 4, 8]),
            "notes": [{}, {}, None],
            7: [0.5, np.nan, 1],
        }
    )
    assert written(frame.set_axis(pd.Index(["a", "b", "b"], name="id")), tmp_path) == {
        "mixed": ["5411", "food", None],
        "long": [str(10**20), None, "1"],
        "card": [card, card + 1, card],
        "when": ["2025-01-01", "2025-01-01 09:00:00", None],
        "band": ["(0, 4]", "(4, 8]", None],
        "notes": ["{}", "{}", None],
        "7": [0.5, None, 1],
        "id": ["a", "b", "b"],
    }


def test_every_kind_of_table_gives_the_same_rows(tmp_path):
    rows = {"id": ["a", "b"], "amount": [1.5, None]}
    polars = pl.DataFrame(rows).with_columns(pl.col("id").cast(pl.Categorical))
    series = pd.DataFrame(rows).set_index("id")["amount"]
    tables = [pd.DataFrame(rows, [9, 3]), series, polars, polars.lazy(), pa.table(rows), pa.record_batch(rows)]
    assert all(written(table, tmp_path / str(number)) == rows for number, table in enumerate(tables))


def test_raw_rows_are_private_and_go_after_an_error_or_a_kill(temporary):
    (temporary / ".fraudray-tables-killed").mkdir()
    frame = pd.DataFrame({"card": ["4111"]})
    arguments = {"data": frame, "labels": [frame, "feed"], "champion": None}
    with (
        pytest.raises(FraudrayError, match=r"^the table in data= is wrong$"),
        given.tables_as_files(arguments, list(arguments), uses_ray=False),
    ):
        [folder] = arguments["data"]
        assert arguments["labels"] == [folder, "feed"] and arguments["champion"] is None
        with given.tables_as_files({"data": frame}, ["data"], uses_ray=False):  # which must spare a running call's
            pass
        assert folder.exists() and Path(folder.parent.path).stat().st_mode & 0o077 == 0
        raise FraudrayError(f"{folder}/part.parquet is wrong")
    assert not list(temporary.iterdir())


def test_on_several_nodes_tables_go_beside_the_output(ray, out, monkeypatch):
    monkeypatch.setattr(given, "is_one_node", lambda: False)
    arguments = {"data": pd.DataFrame({"a": [1]}), "out": out}
    with given.tables_as_files(arguments, ["data"], uses_ray=True):
        assert arguments["data"][0].parent.parent == Location.parse(out.parent)
    assert not list(out.parent.iterdir())


def test_what_is_no_table_is_refused_and_the_command_line_needs_out():
    with pytest.raises(FraudrayError, match="cannot take this ndarray"):
        fraudray.train(np.zeros((2, 2)))
    with pytest.raises(FraudrayError, match="Give the result of `score` itself"):
        fraudray.evaluate(pd.DataFrame({"score": [1]}), labels="labels")
    assert "Missing option '--out'" in cli("train", "dumps").stderr


def test_frames_give_the_results_of_files(model, all_rows, reference, temporary):
    trained = fraudray.train(all_rows, until=TRAIN_UNTIL, settings=QUICK)
    assert trained.model_id == manifest_of(model)["id"]
    assert trained.to_pandas()["validation_average_precision"].item() == trained.validation["average_precision"]

    frame = all_rows.sample(frac=1, random_state=0).set_index("trans_num")
    scored = fraudray.score(frame, since=TRAIN_UNTIL, model=trained)
    scores = scored.to_pandas()
    assert 0 < len(scores) == scored.rows_scored < len(frame)
    assert list(scores.index) == list(scores["trans_num"]) == list(frame.index[frame.index.isin(scores.index)])
    assert (scores["score"] == reference[scores.index]).all()

    frame["score"] = scores["score"]
    judged = fraudray.evaluate(scored, labels=frame["is_fraud"], champion=-frame["score"])
    assert judged.metrics["champion"]["is_better"] and judged.metrics["money"]["fraud_amount"] > 0
    row = judged.to_pandas().iloc[0]
    assert row["rows"] == len(scores) and row["average_precision_low"] <= row["average_precision"]
    assert all(len(repr(result)) < 200 + len(str(temporary)) for result in (trained, scored, judged))
    assert pickle.loads(stored := pickle.dumps(scored)) == scored and len(stored) < 100_000
    assert json.dumps(asdict(scored)) and not list(temporary.glob(".*"))


def test_a_dataset_and_files_are_scored_in_their_order(model, dumps, all_rows, night, reference):
    import ray.data

    night = night.sample(frac=1, random_state=0)
    dataset = ray.data.from_pandas([night[:300], night[300:310], night[310:]])
    scores = fraudray.score(dataset, history=pl.from_pandas(all_rows), model=model).to_pandas()
    assert list(scores["trans_num"]) == list(night["trans_num"]) and list(scores.index) == list(range(len(night)))
    assert list(scores["score"]) == list(reference[night["trans_num"]])
    assert not dataset.context.execution_options.preserve_order
    from_files = fraudray.score(dumps / f"{NIGHT}.parquet", history=dumps, model=model).to_pandas()
    assert list(from_files["trans_num"]) == list(night.sort_index()["trans_num"])


def test_results_with_many_parts_have_a_row_for_each():
    first, second = date(2025, 3, 1), date(2025, 3, 2)
    scored = {second: SimpleNamespace(rows_scored=9, rows_rejected=0, alerts=2)}
    backfilled = BackfillResult("days", scored, [first], {}, [], [])
    assert backfilled.to_pandas()[["state", "alerts"]].to_numpy().tolist() == [["current", pd.NA], ["scored", 2]]
    assert repr(backfilled) == "BackfillResult(scored=1, current=1, stale=0, empty=0, out='days')"
    tuned = TuneResult(SimpleNamespace(out="model"), {}, [{"number": 0, "settings": {"trees": 5}}])
    assert tuned.to_pandas().to_dict("records") == [{"number": 0, "settings.trees": 5}] and Path(tuned) == Path("model")
    board = {"leaderboard": [{"name": "svm", "mean": {"f1": 0.5}, "deviation": {"f1": 0.1}, "runs": []}]}
    assert list(CompareResult("out", board, []).to_pandas()) == ["name", "mean.f1", "deviation.f1"]
    study = {"experiments": [{"title": "One", "table": [{"model": "svm"}]}]}
    assert CompareResult("out", study, []).to_pandas().to_dict("records") == [{"model": "svm", "title": "One"}]


def test_rows_without_an_id_are_matched_by_their_place(ray):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": random.uniform(1, 100, 6000), "risk": random.normal(size=6000)})
    frame["fraud"] = frame["risk"] > 1.8
    spec = fraudray.Spec(amount="amount", numeric=["risk"], label="fraud")
    trained = fraudray.train(pa.table(frame[:4000]), spec=spec, settings=QUICK)
    later = frame[4000:].astype({"amount": object})
    later.loc[4007, "amount"] = "unknown"
    scored = fraudray.score([later[:1000], later[1000:]], model=trained)
    assert list(scored.to_pandas().index) == list(later.index.drop(4007))
    judged = fraudray.evaluate(scored, labels=[later[:1000], later[1000:]])
    assert judged.metrics["rows"] == 1999 and judged.metrics["average_precision"] > 0.9
