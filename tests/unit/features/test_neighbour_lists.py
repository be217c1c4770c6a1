"""The lists of neighbours, against a plain statement of what they hold. Without Ray."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraudray import Spec
from fraudray.features import neighbour_search
from fraudray.features.inputs import taken
from fraudray.features.neighbour_lists import MOST_CARRIED, NeighbourLists
from fraudray.features.neighbour_search import NeighbourSearch
from fraudray.training.neighbour_survey import best_columns
from tests.unit.features import test_known_labels as labelled

KEYS = {"card": "c", "numeric": ["x"], "categorical": ["kind"], "tracked": ["declined"], "hindsight": "day"}
SPEC = Spec(**labelled.SPEC.model_dump() | KEYS | {"calendar": ["hour"]})
LISTS = NeighbourLists.allowed_by(SPEC, 3)
SEARCH = NeighbourSearch(SPEC, LISTS)


def transactions(seed, rows):
    """Many share an instant. Key 0 is no key."""
    random, frame = np.random.default_rng(seed), labelled.transactions(seed, rows)
    frame["input.x"] = random.choice([1, 2.5, np.nan], rows).astype(np.float32)
    frame["tracked.declined"] = random.integers(0, 2, rows).astype(np.float32)
    frame["input.kind"], frame["card"] = (
        random.choice(np.uint64([0, 7, 8]), rows),
        random.integers(0, 30, rows, np.uint64),
    )
    return frame.assign(id=[f"t{number}" for number in range(rows)])


def searched(frame, key, parts=1):
    """The values and the ids of each row that has the key, by its id."""
    own = {name: frame[name].to_numpy() for name in ("card", "input.x", "input.kind", "tracked.declined")}
    columns, ids = own | labelled.columns_of(frame), pa.array(frame["id"])
    keyed = np.flatnonzero(columns[key])
    shares = (keyed[part::parts] for part in range(parts))
    tables = (table for share in shares for table in SEARCH.candidates(taken(columns, share), ids.take(share)))
    questions = SEARCH.questions(taken(columns, keyed)).append_column("id", ids.take(keyed))
    answers = SEARCH.answers(LISTS.keys.index(key), questions, (b for table in tables for b in table.to_batches()))
    shape = len(LISTS.kinds), LISTS.length, -1
    return {
        row["id"]: (np.reshape(row["neighbours"], shape), np.reshape(row["neighbour_ids"], shape[:2]))
        for row in pa.concat_tables(answers).to_pylist()
    }


def allowed(row, frame, key):
    """For each kind, all the rows that may be the row's neighbours."""
    midnight, own = row["time"].normalize(), frame[frame[key] == row[key]]
    recent = own[own["time"] + labelled.DELAY >= midnight - 10 * labelled.ONE_DAY]
    return {
        "earlier": own[own["time"].between(row["time"] - 10 * labelled.ONE_DAY, row["time"], "left")],
        "frauds": recent.loc[[len(turns) % 2 == 1 for turns in labelled.turns_before(midnight, recent)]].query(
            "applies"
        ),
        "later": own[own["time"].between(row["time"], midnight + labelled.ONE_DAY, "neither")],
    }


def channels(row, other):
    same = [row[key] == other[key] != 0 for key in LISTS.keys] + [row["input.kind"] == other["input.kind"]]
    numbers = other["amount"], other["time"].hour, other["input.x"], other["tracked.declined"]
    return [abs((row["time"] - other["time"]).total_seconds()), *same, *numbers]


@pytest.mark.parametrize(("seed", "key"), [(0, "card"), (1, "merchant")])
def test_a_list_has_the_nearest_rows_that_a_score_may_use(seed, key):
    frame = transactions(seed, 600).assign(amount=np.arange(600))
    answers, by_id, lengths = searched(frame, key), frame.set_index("id"), set()
    for _, row in frame[frame[key] != 0][::6].iterrows():
        for (kind, rows), values, ids in zip(allowed(row, frame, key).items(), *answers[row["id"]], strict=True):
            nearest = sorted((rows["time"] - row["time"]).abs().dt.total_seconds())[: LISTS.length]
            named = ids[: len(nearest)]
            assert values[: len(nearest), 0].tolist() == nearest and len(set(named) & set(rows["id"])) == len(nearest)
            assert np.isnan(values[len(nearest) :]).all() and not any(ids[len(nearest) :])
            for name, given in zip(named, values, strict=False):
                np.testing.assert_array_equal(given, np.float32(channels(row, by_id.loc[name])))
            lengths.add((kind, bool(nearest)))
    assert len(lengths) == 2 * len(LISTS.kinds), "each kind of list must be met both empty and not"


def test_neither_order_nor_salt_nor_pruning_nor_later_events_change_a_list(monkeypatch):
    frame, day = transactions(2, 4000), pd.Timestamp("2025-01-20", tz=SPEC.timezone)
    frame["amount"] %= 2  # so that many rows are twins, which differ only in their cards
    whole = searched(frame, "merchant")
    monkeypatch.setattr(neighbour_search, "_FEWEST_ROWS_PRUNED", 50)
    monkeypatch.setattr(neighbour_search, "_VALUES_A_STEP", 10_000)
    then = frame.assign(turns=labelled.turns_before(day, frame), card=frame["card"] * np.uint64(0x9E3779B97F4A7C15))
    night = searched(then[then["time"] < day + labelled.ONE_DAY].sample(frac=1, random_state=0), "merchant", parts=7)
    tonight = frame["id"][(frame["time"].dt.normalize() == day) & (frame["merchant"] != 0)]
    assert len(tonight) > 50
    for name in tonight:
        np.testing.assert_array_equal(night[name][0], whole[name][0])
        assert night[name][1].tolist() == whole[name][1].tolist()


def test_an_entity_called_category_has_columns_of_its_own():
    lists = NeighbourLists.allowed_by(Spec(time="t", category="kind", entities={"category": "mcc"}), 2)
    assert len(set(lists.columns)) == np.prod(lists.shape)


def wide_sample():
    """Two of sixty columns find the person inside a key."""
    random, rows, people = np.random.default_rng(0), 6000, 600
    spec = Spec(time="t", card="c", amount="a", label="y", label_delay="1d", numeric=[f"n{i}" for i in range(60)])
    search, person = NeighbourSearch(spec, NeighbourLists.allowed_by(spec, 8)), random.integers(0, people, rows)
    columns = {name: random.normal(size=rows).astype(np.float32) for name in search.lists.numbers}
    columns |= {name: random.normal(size=people).astype(np.float32)[person] for name in ("input.n41", "input.n57")}
    columns |= {"time": np.arange(rows) * 600_000_000, "card": (person % 20 + 1).astype(np.uint64)}
    sample = next(search.candidates(columns, pa.nulls(rows))).drop_columns("id")
    sample = sample.append_column("label", [(person < 40).astype(np.int8)]).append_column("draw", [np.arange(rows)])
    return search, sample


def test_a_wide_table_carries_the_columns_that_find_a_person_inside_a_key():
    search, sample = wide_sample()
    chosen = best_columns(search, 1, sample.append_column("stands_for", [np.ones(len(sample))]))
    assert len(chosen) == MOST_CARRIED and set(chosen[:3]) == {"amount", "input.n41", "input.n57"}


def test_the_test_rows_choose_no_column_though_more_of_them_are_sampled():
    search, sample = wide_sample()
    sample = sample.append_column("stands_for", [np.repeat([8.0, 1.0], [2000, 4000])])  # so the last fifth is 4,000
    assert best_columns(search, 0.8, sample) == best_columns(search, 1, sample[:2000])
    assert len(best_columns(search, 0, sample)) == MOST_CARRIED  # a random split leaves no row to choose on
