"""The contract that every model keeps, as tests that pytest collects from a subclass."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from fraudray.models.calibration import sigmoid
from fraudray.models.cascade import Cascade
from fraudray.models.contract import BatchPredictor, Fitted
from fraudray.models.ensemble import load_predictor, train_members
from fraudray.models.registry import configure, parameters_named
from fraudray.reporting.measures.metrics import curve_of
from fraudray.testing.rows import LAYOUT, VALIDATION, ContractTrainer, batch_of, examples

_fits: dict[str, tuple[Fitted, BatchPredictor]] = {}


@dataclass(frozen=True)
class Case:
    """A model to test, and what may be expected of it.

    Attributes
    ----------
    model, settings, cascade
        As `train` takes them. A family from another package must be installed.
    least_average_precision
        On the test rows, where 0.5% are frauds and a good model reaches about 0.9.
    tolerance
        By how much a row's probability may change with the other rows of its batch.
    is_additive
        Whether a row's contributions add up to its log-odds, less a constant. If not, they must only follow them.
    """

    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    cascade: bool = False
    least_average_precision: float = 0.75
    tolerance: float = 1e-5
    is_additive: bool = False

    def fit(self, seed: int = 0) -> tuple[Fitted, BatchPredictor]:
        """A new fit on the contract's rows, and the predictor that its files load as."""
        members = configure(self.model, {**self.settings, "seed": seed}, self.cascade)
        fitted = train_members([member.sized_for(20_000, 100) for member in members], ContractTrainer())
        return fitted, load_predictor([member.name for member in members], fitted.files)

    def fitted(self) -> tuple[Fitted, BatchPredictor]:
        """One fit, which all the tests share."""
        if repr(self) not in _fits:
            _fits[repr(self)] = self.fit()
        return _fits[repr(self)]


class ModelContract:
    """Subclass it under a name that begins with `Test`, and give it a fixture called `case`.

    Examples
    --------
    >>> class TestNaiveBayes(ModelContract):
    ...     @pytest.fixture
    ...     def case(self):
    ...         return Case("naive-bayes")
    """

    def test_it_learns_rare_labels(self, case: Case) -> None:
        test = examples(2)
        precision = curve_of(case.fitted()[1].log_odds(batch_of(test.features)), test.labels).average_precision
        assert precision > case.least_average_precision, f"its average precision is {precision:.3f}"

    def test_each_row_stands_alone(self, case: Case) -> None:
        rows, (_, predictor) = examples(2).features, case.fitted()
        scores = sigmoid(predictor.log_odds(batch_of(rows)))
        for some in (slice(None, None, -7), slice(1), slice(0)):
            alone = sigmoid(predictor.log_odds(batch_of(rows[some])))
            np.testing.assert_allclose(alone, scores[some], rtol=0, atol=case.tolerance)

    def test_the_saved_model_is_the_one_that_was_judged(self, case: Case) -> None:
        if parameters_named(case.model, "refit"):  # which, by design, saves a second fit
            case = replace(case, settings={**case.settings, "refit": False})
        if case.cascade:
            case = replace(case, settings={**case.settings, "screen.refit": False})
        fitted, predictor = case.fitted()
        np.testing.assert_allclose(predictor.log_odds(batch_of(VALIDATION.features)), fitted.margins, atol=1e-4)

    def test_its_files_hold_no_pickle(self, case: Case) -> None:
        for name, content in case.fitted()[0].files.items():
            kind = PurePosixPath(name).suffix
            assert kind in (".json", ".txt", ".npz", ".safetensors"), f"{name} is of a kind that may hold code"
            if kind == ".npz":
                dict(np.load(io.BytesIO(content), allow_pickle=False))
            elif kind == ".safetensors":
                json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            else:
                content.decode()

    def test_missing_unseen_and_huge_values_get_a_score(self, case: Case) -> None:
        rows = np.full((4, LAYOUT.width), np.nan, np.float32)
        rows[1:, LAYOUT.numeric] = np.array([[1e30], [-1e30], [0]])
        rows[3, LAYOUT.categorical] = 9  # the code for unseen values, which training never met
        margins = case.fitted()[1].log_odds(batch_of(rows))
        assert np.isfinite(margins).all(), f"the log-odds are {margins}"

    def test_contributions_explain_the_margin(self, case: Case) -> None:
        test, (_, predictor) = examples(2), case.fitted()
        rows = test.features[np.argsort(-test.labels, kind="stable")[:400]]
        parts = predictor.attributions(batch_of(rows))
        margins = (predictor.screen if isinstance(predictor, Cascade) else predictor).log_odds(batch_of(rows))
        assert parts.shape == rows.shape, "there must be one for every column, also for those that it does not read"
        assert 0 in np.argsort(-parts[:80].mean(axis=0))[:2], "the number that gives frauds away must stand out"
        if case.is_additive:
            assert np.ptp(margins - parts.sum(axis=1)) < 1e-3 * np.ptp(margins), "they do not add up to the log-odds"
        else:
            assert np.corrcoef(margins, parts.sum(axis=1))[0, 1] > 0.6, "their sum does not follow the log-odds"

    def test_the_same_seed_gives_the_same_weights(self, case: Case) -> None:
        assert case.fit()[0].files == case.fitted()[0].files, "a model's id depends on its files"
