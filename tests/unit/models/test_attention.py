"""The network that attends to neighbours. Without Ray."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from fraudray.features.examples import Examples, Layout
from fraudray.features.neighbour_lists import NeighbourLists
from fraudray.models.attended import Attended
from fraudray.models.batch import Batch
from fraudray.models.contract import Fitting
from fraudray.models.networks.training import epochs_kept
from fraudray.models.registry import configure

# Two lists of four. A neighbour has its seconds, a flag, a number that the row has too, and one that it has not.
LAYOUT = Layout(codes=(0, 3), step_codes=(0,), steps=1, neighbours=(2, 4, 4), compared=(0, -1))
SETTINGS = {"epochs": 5, "batch_size": 64, "learning_rate": 0.01, "neighbours": 4, "dense_units": 16}


def rows_of(seed, rows=2000):
    """A fraud has the very number of some neighbour in its second list. Also gives that neighbour's place."""
    random = np.random.default_rng(seed)
    matrix, labels = random.normal(size=(rows, LAYOUT.width)).astype(np.float32), random.random(rows) < 0.1
    matrix[:, 1], neighbours = random.integers(0, 3, rows), Batch.of(matrix, LAYOUT).neighbours
    neighbours[..., :2] = random.integers(0, [10_000, 2], (*neighbours.shape[:3], 2))
    places = random.integers(0, 3, rows)
    neighbours[labels, 1, places[labels], 2] = matrix[labels, 0]
    neighbours[::2, :, 3], neighbours[::3, 0] = np.nan, np.nan
    return Examples(matrix, labels.astype(np.int8)), places


def fitting_of(**changes):
    train = rows_of(0)[0]
    return replace(Fitting(train, rows_of(1, 500)[0], LAYOUT, train.features[train.labels == 1]), **changes)


@pytest.fixture(scope="module")
def predictor():
    [family] = configure("attention", SETTINGS)
    return family.load(family.fit(fitting_of()))


def test_it_finds_the_neighbour_that_gives_a_fraud_away(predictor):
    test, places = rows_of(2)
    batch, is_fraud = Batch.of(test.features, LAYOUT), test.labels == 1
    assert average_precision_score(test.labels, predictor.log_odds(batch)) > 0.95
    parts = Batch.of(predictor.attributions(batch.where(is_fraud)), LAYOUT).neighbours.sum(axis=3)
    assert np.mean(parts.reshape(len(parts), -1).argmax(axis=1) == 4 + places[is_fraud]) > 0.9
    assert not parts[np.isnan(batch.neighbours[is_fraud, ..., 0])].any()


def test_a_score_depends_on_neither_the_batch_nor_the_order_in_a_list(predictor):
    batch = Batch.of(rows_of(2)[0].features, LAYOUT)
    margins = predictor.log_odds(batch)
    turned = replace(batch, neighbours=batch.neighbours[:, :, ::-1])
    for some in (slice(None, None, -7), slice(1), slice(0)):
        np.testing.assert_allclose(predictor.log_odds(turned.where(some)), margins[some], atol=2e-5)


def test_a_step_never_waits_for_a_value_so_a_gpu_can_replay_it():
    [family] = configure("attention", SETTINGS)
    network = family._build(LAYOUT, family._shape(fitting_of())).to("meta")  # whose tensors have no values to wait for
    for part in (network.encoding, network.lists):
        part(Batch.of(torch.empty(8, LAYOUT.width, device="meta"), LAYOUT)).sum().backward()
        assert all(weights.grad is not None for weights in part.parameters()), "DDP needs every weight to be used"


def test_held_out_rows_choose_the_epochs_but_not_in_the_refit():
    curve = [{"held_out_loss": loss} for loss in (3, 1, 1.05, 1.5)]
    assert [epochs_kept(curve, tolerance) for tolerance in (0, 0.1, math.inf)] == [2, 3, 4]
    [family] = configure("attention", SETTINGS | {"epochs": 3})
    held_out = fitting_of().validation
    misleading = replace(held_out, labels=1 - held_out.labels)
    fits = (family.fit(fitting_of(validation=misleading, is_refit=is_refit)) for is_refit in (False, True))
    assert [json.loads(files["adapted.json"])["epochs"] for files in fits] == [1, 3]


def test_a_neighbour_is_named_with_what_it_does_not_share():
    lists = NeighbourLists(
        length=1, keys=("card", "ip"), kinds=("earlier", "frauds"), categories=("input.email_domain",), numbers=()
    )
    values = np.float32([[40, 1, 1, 1], [np.nan] * 4, [7200, 0, 1, 0], [864_000, 0, 1, 1]]).ravel()

    def sentences(ids):
        return [neighbour["text"] for neighbour in Attended(lists, values, np.zeros(16), ids).neighbours()]

    assert sentences(["t1", None, "t2", "t3"]) == [
        "follows transaction t1 on this card, 40 seconds earlier",
        "follows transaction t2 on this ip, 2 hours earlier, but shares no card or email domain with it",
        "like transaction t3 on this ip, a known fraud",
    ]
    assert sentences([None] * 4)[-1] == "like a transaction on this ip, a known fraud 10 days earlier"
