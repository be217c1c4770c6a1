"""Features that say the same thing give one reason."""

from collections import Counter

import numpy as np
import pytest

from fraudray import Spec
from fraudray.features.facts import Facts
from fraudray.features.feature_set import FeatureSet
from fraudray.features.wording import Wording
from fraudray.models.reasons import reasons_for

KEYS = {"time": "t", "card": "pan", "amount": "amount", "category": "mcc", "merchant": "shop", "tracked": ["declined"]}
KEYS |= {"entities": {"device": "device", "customer": "customer", "merchant": "shop"}, "numeric": ["amount_z"]}
KEYS |= {"hindsight": "day", "label_delay": "7d", "home_location": ["a", "b"], "merchant_location": ["c", "d"]}
FEATURES = FeatureSet.fit(Spec(**KEYS), {"category": Counter(food=9)}, steps=2)
USUAL = {name: 5 if name.endswith(".count_all") else 1 for name in FEATURES.names}


class Given:
    def __init__(self, parts):
        self.parts = parts

    def attributions(self, batch):
        return self.parts


def reasons(parts, values=None, features=FEATURES):
    row = np.float32([[(USUAL | (values or {}))[name] for name in features.names]])
    given = Given(np.array([[parts.get(name, 0.0) for name in features.names]]))
    return reasons_for(given, features, row)[0].as_py()


def of_the_device(value):
    return {name: value for name in FEATURES.names if "device." in name and "choices" not in name}


def test_three_reasons_are_three_facts_ranked_by_their_sums():
    parts = {"amount": 1, "card.amount_to_category_mean": 1.5, "merchant.amount_z": 1, "card.amount_to_mean": -0.5}
    parts |= {"device.cards_1h": 1, "device.new_cards_24h": 0.75, "card.count_1h": 2, "hour": 1.5}
    found = reasons(parts, {"amount": 900, "card.amount_to_category_mean": 14})
    assert [(its["feature"], its["value"], its["contribution"]) for its in found] == [
        ("card.amount_to_category_mean", "14", 3),
        ("card.count_1h", "1", 2),
        ("device.cards_1h", "1", 1.75),
    ]
    assert found[0]["text"] == "amount is 900.00, 14x this card's mean in this category"


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (of_the_device(np.nan), "the transaction names no device"),
        (of_the_device(0) | {"device.mean_all": np.nan}, "this device has no past in the last 30 days"),
    ],
)
def test_a_missing_device_and_a_new_one_are_each_one_fact(values, text):
    parts = {"device.mean_all": 2, "device.count_24h": 1, "device.pair_count_all": 1, "device.cards_all": 1}
    first, *others = reasons(parts | {"hour": 0.5, "weekday": 0.25}, values)
    assert (first["text"], first["contribution"]) == (text, 5)
    assert [its["feature"] for its in others] == ["hour", "weekday"]


def test_no_feature_of_a_missing_device_speaks_of_its_past():
    values, wording = of_the_device(np.nan), Wording(FEATURES)
    row = np.float32(list((USUAL | values).values()))
    assert {wording.in_row(FEATURES.names.index(name), row) for name in values} == {"the transaction names no device"}


def test_an_entity_that_only_this_card_has_used_repeats_the_card():
    parts = {"customer.count_1h": 2, "card.count_1h": 1}
    assert [its["contribution"] for its in reasons(parts)] == [2, 1, 0]
    assert [its["contribution"] for its in reasons(parts, {"customer.pair_count_all": 5})] == [3, 0, 0]


def test_a_model_with_few_facts_gives_few_reasons():
    few = FeatureSet(spec=FEATURES.spec, names=("amount", "card.amount_z", "card.count_all"), vocabularies={})
    assert [its["feature"] for its in reasons({"amount": 1, "card.count_all": -1}, features=few)] == [
        "amount",
        "card.count_all",
    ]


def test_every_feature_of_a_past_belongs_to_a_wider_fact():
    alone = {fact.subject for fact in Facts(FEATURES).all} & set(FEATURES.names)
    assert alone == {"amount", "hour", "weekday", "category", "input.amount_z"}
