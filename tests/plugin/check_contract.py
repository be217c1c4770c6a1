"""The package's own tests: `pytest check_contract.py`, once it is installed."""

import pytest

from fraudray.testing import Case, ModelContract


class TestNaiveBayes(ModelContract):
    @pytest.fixture
    def case(self):
        return Case("naive-bayes", is_additive=True)
