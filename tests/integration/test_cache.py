"""`--cache` is never a source of truth, and history gives the same scores whole or narrow."""

import os
import shutil
import time
from datetime import date
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

import fraudray
from fraudray import FraudrayError
from fraudray.config.specs import Spec, built_in_specs
from fraudray.data.keys import STABLE_SALT, keys_of
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.source import inspect_all
from fraudray.data.reading.span import Span
from fraudray.data.storage.location import Location
from fraudray.history.cache import Cache
from fraudray.history.cached_parsing import CachedParser
from fraudray.history.parsing import Parser
from fraudray.history.read_plan import HISTORY, Piece, ReadPlan
from fraudray.history.read_stats import ReadStats
from fraudray.history.reader import Reader
from fraudray.history.shuffle import Shuffle
from tests.support.helpers import NIGHT, assert_same_scores, scores_by_id
from tests.support.lakes import sources_of

KEY = "correct horse battery staple"


@pytest.fixture
def archive(dumps, tmp_path):
    (folder := tmp_path / "archive").mkdir()
    for file in sorted(dumps.glob("*.parquet"))[30:]:
        shutil.copy(file, folder)
    return folder


@pytest.fixture
def score(model, archive, out, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)

    def score(day=NIGHT, **options):
        defaults = {"history": archive, "model": model, "out": out, "cache": tmp_path / "cache", "reasons": False}
        return fraudray.score(archive / f"{day}.parquet", overwrite=True, **defaults | options).manifest

    return score


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def test_a_cold_warm_or_damaged_cache_gives_the_same_night(score, out, night, reference, tmp_path):
    assert score("2025-03-04")["cache"]["rows_reused"] == 0
    warm = score(keep=["cc_num"])
    assert_same_scores(out, reference, len(night))
    assert warm["cache"]["rows_parsed"] < 0.15 * warm["cache"]["rows_reused"]

    stored = b"".join(file.read_bytes() + file.name.encode() for file in files_in(tmp_path / "cache"))
    card = str(night["cc_num"].iloc[0])
    secrets = card.encode(), np.int64(card).tobytes(), keys_of([card], STABLE_SALT).tobytes(), KEY.encode()
    assert not any(secret in stored for secret in secrets) and KEY not in str(warm)

    entries = files_in(tmp_path / "cache" / "_entries")
    entries[0].write_bytes(entries[1].read_bytes())
    for entry in entries[2:12]:
        entry.write_bytes(entry.read_bytes()[:-1000])
    for entry in entries[12:20]:
        entry.write_bytes(entry.read_bytes()[:5000] + b"12345678" + entry.read_bytes()[5008:])
    files_in(tmp_path / "cache" / "_uses")[0].write_text("{")
    damaged = score()
    assert_same_scores(out, reference, len(night))
    assert 0 < damaged["cache"]["rows_reused"] < warm["cache"]["rows_reused"]
    assert (damaged["history_rows"], damaged["drift"]) == (warm["history_rows"], warm["drift"])


def test_history_that_stays_in_the_cache_gives_the_same_files(large_days, model, in_place, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)
    *history, night = sorted(large_days.glob("*.parquet"))

    def files_of(cache, progress=lambda *_: None):
        options = {"model": model, "cold_start": True, "cases": 20, "cache": cache, "progress": progress}
        fraudray.score(night, history=history, out=(out := tmp_path / uuid4().hex), **options)
        return {file.name: file.read_bytes() for file in files_in(out) if file.suffix in (".parquet", ".csv")}

    def delete_after_reading(stage, done, total):
        if stage == "Reading" and done == total:
            shutil.rmtree(cache)

    expected, cache = files_of(None), tmp_path / "cache"
    assert files_of(cache) == files_of(cache) == files_of(cache, delete_after_reading) == expected
    assert in_place == [3, 3] and "_cases.csv" in expected


def test_a_change_to_the_files_or_the_spec_is_noticed(score, archive, out, reference):
    score()
    file = archive / "2025-03-02.parquet"
    day = pd.read_parquet(file)
    day.assign(amt=day["amt"][::-1].to_numpy()).to_parquet(file)
    (archive / "2025-03-01.parquet").unlink()
    assert score(allow_gaps=True)["cache"]["rows_reused"] > 0
    cached = scores_by_id(out)
    score(allow_gaps=True, cache=None)
    assert_same_scores(out, cached)
    assert not cached.equals(reference[cached.index])
    assert score(allow_gaps=True, settings={"decimal": "."})["cache"]["rows_reused"] == 0


def test_a_broken_day_is_still_found_in_the_cache(score, archive):
    day = pd.read_parquet(file := archive / "2025-02-20.parquet")
    day.assign(amt=day["amt"] * 100).to_parquet(file)
    for _ in range(2):
        with pytest.raises(FraudrayError, match=r"100 times larger.*2025-02-20"):
            score()


def test_entries_leave_after_a_look_back_without_use(score, tmp_path, monkeypatch):
    score()
    theirs, notes = set(files_in(tmp_path / "cache" / "_entries")), tmp_path / "cache" / "_entries" / "notes.txt"
    notes.write_text("not the cache's own")
    monkeypatch.setenv("FRAUDRAY_KEY", "another job's key")
    for days, stay in ((29, True), (31, False)):
        for file in files_in(tmp_path / "cache"):
            os.utime(file, (time.time() - days * 86_400,) * 2)
        reused = score()["cache"]["rows_reused"]
        assert {file.exists() for file in theirs} == {stay} and bool(reused) != stay
    assert notes.exists()


def test_a_cache_needs_its_key_but_need_not_be_writable(score, tmp_path, out, monkeypatch):
    (tmp_path / "file").touch()
    assert any("Could not write to --cache" in warning for warning in score(cache=tmp_path / "file")["warnings"])
    with pytest.raises(FraudrayError, match="inside --out"):
        score(cache=out / "cache")
    monkeypatch.setenv("FRAUDRAY_KEY", " ")
    with pytest.raises(FraudrayError, match="needs a secret in the variable FRAUDRAY_KEY"):
        score()


def test_an_entry_is_named_after_the_file_s_content_even_if_its_time_is_set_back(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)
    cache, file, names = Cache.checked(tmp_path / "cache", built_in_specs()["sparkov"]), tmp_path / "a.csv", []
    for digit in "12":
        file.write_text("amt,cc_num\n" + "5,5\n" * 9000 + f"{digit},5\n" + "5,5\n" * 9000)
        os.utime(file, (0, 0))
        names += cache.reserve([(sources_of(file)[0], 0)], with_own_labels=True).values()
    assert len(set(names)) == 2


def test_an_entry_of_other_code_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)
    cache, names = Cache.checked(tmp_path / "cache", built_in_specs()["sparkov"]), set()
    (file := tmp_path / "a.csv").write_text("amt,cc_num\n5,5\n")
    for digest in "aab":
        monkeypatch.setattr("fraudray.history.cache.code_digest", digest.upper)
        names.update(cache.reserve([(sources_of(file)[0], 0)], with_own_labels=True).values())
    assert len(names) == 2


def test_narrow_history_still_tells_copies_from_conflicts(score, archive, out, night, reference, tmp_path):
    day = pd.read_parquet(archive / "2025-02-20.parquet")
    day[:40].to_parquet(archive / "again.parquet")
    assert not any("out of the history" in text for text in score(scratch=tmp_path / "scratch")["warnings"])
    assert_same_scores(out, reference, len(night))
    assert not files_in(tmp_path / "scratch")
    day[:40].assign(city_pop=day["city_pop"][:40] + 1).to_parquet(archive / "again.parquet")
    assert any("Left 80 row(s) out of the history" in text for text in score()["warnings"])


def test_narrow_history_keeps_only_the_numbers_that_lookalikes_compare(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)
    spec = Spec(time="t", card="card", amount="amount", label="y", numeric=["n"], label_delay="1d")
    (file := tmp_path / "rows.csv").write_text("t,card,amount,n,y\n2025-01-01 12:00,c1,5,1,0\n")
    [source], cache = inspect_all(list_files(file).files, spec), Cache.checked(tmp_path / "cache", spec)
    for compared in ((), ("input.n",)):  # the second must not get the entry of the first
        plan = ReadPlan(spec, (), [Span()], Span(), Location.parse(tmp_path), 1, compared=compared, cache=cache)
        parser = CachedParser.reserving(Parser(plan, (), STABLE_SALT), [piece := Piece(HISTORY, source, (0,))])
        [(rows, _)] = parser.batches(piece, ReadStats())
        assert ("input.n" in rows.column_names) == bool(compared)


def test_an_empty_dump_beside_its_history_gives_an_empty_result(model, archive, night, out, tmp_path):
    night[:0].to_parquet(tmp_path / "empty.parquet")
    assert fraudray.score(tmp_path / "empty.parquet", history=archive, model=model, out=out).rows_scored == 0


@pytest.mark.parametrize("keys", [{}, {"version": "v"}], ids=["plain", "version"])
def test_history_is_parsed_once_even_if_it_is_out_of_reach_or_may_correct_the_night(keys, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", KEY)
    spec = Spec(id="id", time="t", card="card", amount="amount", numeric=["n"], lookback="1d", **keys)
    days = {"old": "2025-01-01", "recent": "2025-01-09", "later": "2025-01-11"}
    for number, (name, day) in enumerate(days.items()):
        (tmp_path / f"{name}.csv").write_text(f"id,t,card,amount,n,v\nt{number},{day} 12:00,c1,5,1,1\n")
    sources = inspect_all(list_files([tmp_path / f"{name}.csv" for name in days]).files, spec)
    pieces, cache = [Piece(HISTORY, source, (0,)) for source in sources], Cache.checked(tmp_path / "cache", spec)
    reach = Span.of_day(date(2025, 1, 10), "UTC").with_past(spec)
    names = {str(source): HISTORY - number for number, source in enumerate(sources)}

    def read(cache):
        plan = ReadPlan(spec, (), [Span()], reach, Location.parse(tmp_path), 1, narrow_history=True, cache=cache)
        shuffle = Shuffle.begun(plan.scratch / uuid4().hex, 1)
        parser = Parser(plan, names if keys else (), STABLE_SALT)
        reader = Reader(parser, CachedParser.reserving(parser, pieces), shuffle, None, names, filter_cells=0)
        spills, stats = reader((0, pieces))
        return shuffle.read(spills, 0), stats

    (rows, stats), *cached = read(None), read(cache), read(cache)
    assert [dict(its.cached) for _, its in cached] == [{"parsed": 3}, {"reused": 3}]
    for its_rows, its in cached:
        assert its_rows.equals(rows) and its.history_rows == stats.history_rows == 1
        assert its.summaries.file_days == stats.summaries.file_days
