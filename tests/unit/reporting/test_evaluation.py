"""Metrics, calibration and the validation split, without Ray."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as reference

from fraudray import FraudrayError
from fraudray.models.calibration import Calibration, choose_threshold
from fraudray.reporting.measures.metrics import intervals, measure
from fraudray.training.split import refuse_collapsed_labels, validation_start


def sample(seed, rows=20_000):
    random = np.random.default_rng(seed)
    margins = random.normal(-5, 2.5, rows)
    return margins, (random.random(rows) < expit(margins)).astype(np.int64)


@pytest.mark.parametrize("digits", [1, 2, 12])
def test_metrics_equal_scikit_learns(digits):
    margins, labels = sample(digits)
    scores = expit(margins).round(digits)
    found = measure(scores, scores >= 0.3, labels)
    false_positive_rate, recall, _ = reference.roc_curve(labels, scores, drop_intermediate=False)
    assert found["average_precision"] == pytest.approx(reference.average_precision_score(labels, scores))
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(labels, scores))
    assert found["recall_at_1pct_fpr"] == pytest.approx(recall[false_positive_rate <= 0.01].max())
    by_class = np.array([list(found["per_class"][name].values()) for name in ("legitimate", "fraud")])
    np.testing.assert_allclose(by_class.T, reference.precision_recall_fscore_support(labels, scores >= 0.3))
    passed, false_alarms, missed, caught = reference.confusion_matrix(labels, scores >= 0.3).ravel()
    assert list(found["confusion_matrix"].values()) == [caught, false_alarms, missed, passed]


def test_repeating_a_cards_rows_does_not_narrow_the_intervals():
    margins, labels = sample(0, 3000)
    low, high = intervals(margins, margins > 0, labels)["average_precision"]
    assert low < measure(margins, margins > 0, labels)["average_precision"] < high
    repeated = [np.repeat(values, 10) for values in (margins, margins > 0, labels, np.arange(3000))]
    assert np.ptp(intervals(*repeated)["average_precision"]) == pytest.approx(high - low, rel=0.25)
    assert np.ptp(intervals(*repeated[:3])["average_precision"]) < (high - low) / 2


def test_calibration_undoes_a_distortion():
    margins, labels = sample(0, 200_000)
    calibration = Calibration.fit(margins / 2 + 1, labels)
    assert (calibration.slope, calibration.intercept) == pytest.approx((2, -2), abs=0.1)


@pytest.mark.parametrize("relation", ["separable", "reversed", "none"])
def test_calibration_keeps_every_rank(relation):
    margins = np.linspace(-12, 12, 5001)
    labels = {"separable": margins > 0, "reversed": margins < -11, "none": np.arange(5001) % 50 == 0}[relation]
    assert np.all(np.diff(Calibration.fit(margins, labels.astype(int))(margins)) > 0)


def test_thresholds():
    margins, labels = sample(0)
    scores = expit(margins)
    precision, recall, _ = reference.precision_recall_curve(labels, scores)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert reference.f1_score(labels, scores >= choose_threshold(scores, labels)) == pytest.approx(best)
    assert np.mean(scores >= choose_threshold(scores, labels, 0.02)) == 0.02
    tied = scores.round(1)
    assert 0 < np.mean(tied >= choose_threshold(tied, labels, 0.02)) <= 0.02


@pytest.mark.parametrize(("every", "held_out_frauds"), [(10, 100), (50, 50), (500, 10), (5000, 1)])
def test_the_validation_slice_is_the_latest_and_grows_to_fifty_frauds(every, held_out_frauds):
    times = np.arange(10_000)
    labels = (times % every == 1).astype(int)
    assert labels[times >= validation_start(times, labels)].sum() == held_out_frauds


def test_no_frauds_is_refused():
    with pytest.raises(FraudrayError, match="0 frauds"):
        validation_start(np.arange(100), np.zeros(100, int))


def test_unreported_frauds_are_told_from_a_quiet_week():
    times = np.arange(100_000)
    labels = ((times % 100 == 0) & (times < 90_000)).astype(int)
    with pytest.raises(FraudrayError, match="label_maturity"):
        refuse_collapsed_labels(times, labels, times)
    refuse_collapsed_labels(times, labels, times // 9000)  # ten stolen cards in all, so none lately is chance
