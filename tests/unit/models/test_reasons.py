"""Features that say the same thing give one reason."""

from collections import Counter

import numpy as np
import pytest

from fraudray import Spec
from fraudray.features.facts import Facts
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import Profile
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


def reasons(parts, values=None, features=FEATURES, profile=None):
    row = np.float32([[(USUAL | (values or {}))[name] for name in features.names]])
    given = Given(np.array([[parts.get(name, 0.0) for name in features.names]]))
    return reasons_for(given, features, row, profile)[0].as_py()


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
    assert found[0]["text"] == "amount is 900.00, 14x this card's mean in this category (64.29)"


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


PAYMENTS = {"time": "t", "card": "pan", "amount": "amount", "category": "mcc", "tracked": ["declined"]}
PAYMENTS |= {"categorical": ["country", "card_country", "channel"], "numeric": ["abroad", "is_gift"]}
PAYMENTS |= {"derive": {"abroad": "country <> card_country", "declined": "status = 'declined'"}}
COUNTRIES = Counter(us=90, jp=10)
OF_PAYMENTS = FeatureSet.fit(
    Spec(**PAYMENTS, entities={"device": "device"}),
    {"category": Counter(food=9), "input.channel": Counter(ecom=9, pos=8)}
    | {"input.country": COUNTRIES, "input.card_country": COUNTRIES},
)
ORDINARY = dict.fromkeys(OF_PAYMENTS.names, 0) | {"card.count_all": 41, "device.count_all": 7, "hour": 3}
ORDINARY |= {"card.share_of.country": 1, "card.share_of.channel": 29 / 41, "device.seconds_since_first": 29 * 86400}


def reasons_of_a_payment(parts, values):
    """Against training rows that are all ordinary."""
    profile = Profile.of(OF_PAYMENTS, np.float32([list(ORDINARY.values())] * 20), {})
    return reasons(parts, ORDINARY | values, OF_PAYMENTS, profile)


JAPAN = {"input.country": 1, "card.share_of.country": 0, "input.abroad": 1}


@pytest.mark.parametrize(
    ("feature", "values", "text"),
    [
        ("input.country", JAPAN, "country is JP, but none of this card's 41 earlier transactions had that"),
        ("card.share_of.channel", {}, "channel is ecom, and 29 of this card's 41 earlier transactions had that"),
        ("input.abroad", JAPAN, "country differs from card country (JP and US)"),
        ("input.is_gift", {"input.is_gift": 1}, "is gift: yes, which is rare"),
        ("device.pair_count_all", {}, "none of this card's 41 earlier transactions had this device"),
        ("device.seconds_since_first", {}, "this device has been in use for 29 days or more"),
        ("device.cards_1h", {"device.cards_1h": 9}, "this device was used by 9 cards in the last hour (typically 0)"),
        (
            "card.count_share_24h",
            {"card.count_24h": 1},
            "this card made 1 transaction in the last 24 hours, and 40 in the rest of the last 30 days",
        ),
        (
            "card.hour_in_category",
            {"card.hour_in_category": -0.97},
            "made over 6 hours from this card's usual time of day in this category, between 03:00 and 03:59",
        ),
        (
            "card.average_1h.declined",
            {"card.average_1h.declined": 0.75},
            """75% of this card's transactions in the last hour were "declined" (typically 0%)""",
        ),
    ],
)
def test_a_reason_names_the_value_and_what_is_usual(feature, values, text):
    assert reasons_of_a_payment({feature: 1}, values)[0]["text"] == text


def test_unusual_facts_are_preferred_and_a_rare_value_is_not_unusual_for_a_card_that_always_has_it():
    parts = {"card.share_of.channel": 3, "input.country": 2, "input.abroad": 1, "device.cards_1h": 0.9, "amount": 0.8}
    values = JAPAN | {"card.share_of.country": 1, "device.cards_1h": 9, "amount": 900}
    chosen = [(reason["feature"], reason["contribution"]) for reason in reasons_of_a_payment(parts, values)]
    assert chosen == [("input.abroad", 1), ("device.cards_1h", 0.9), ("amount", 0.8)]
