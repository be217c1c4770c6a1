"""Placeholders in key columns, card numbers inside text, and versions."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fraudray
from fraudray import Spec
from fraudray.config.specs import load_spec
from fraudray.data.reading.values.card_numbers import mask_cards
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import digest_of
from fraudray.features.wording import Wording
from fraudray.models.bundle import load_bundle
from tests.support.helpers import FIXTURES, QUICK, TRAIN_UNTIL, keyed_rows, typed_rows


@pytest.fixture
def read(tmp_path):
    def rows(columns, **keys):
        pd.DataFrame(columns).assign(amount=1).to_parquet(tmp_path / "a.parquet", row_group_size=2)
        roles = {name: name for name in columns if name in Spec.model_fields}
        return pa.concat_tables(typed_rows(tmp_path / "a.parquet", Spec(amount="amount", **roles | keys))).to_pydict()

    return rows


@pytest.mark.parametrize(
    "placeholder", ["0", "-1", "0000 0000 0000 0000", "N/A", "Unknown", "XXXX-XXXX", "(null)", "--"]
)
def test_a_placeholder_is_not_one_very_busy_card(placeholder, night, tmp_path):
    cards, found = night["cc_num"].astype(str), []
    for name, blank in (("a.csv", placeholder), ("b.csv", None)):
        night.assign(cc_num=cards.mask(night.index % 20 == 0, blank)).to_csv(tmp_path / name)
        found.append(keyed_rows(tmp_path / name, load_spec("sparkov")))
    assert found[0] == found[1]


@pytest.mark.parametrize("role", ["card", "merchant", "id"])
@pytest.mark.parametrize(
    ("others", "zero", "minus_one"),
    [
        ([4321], "0", None),
        ([4990, 4995, 4999], "0", None),
        ([-3, -2, 5], "0", "-1"),
        (list(range(100_000, 999_999, 9001)), None, None),
        ([60416207185], None, None),
        (["tok_a", "tok_b"], None, None),
    ],
)
def test_zero_is_a_key_only_where_it_fits(role, others, zero, minus_one, read):
    values = [type(others[0])(value) for value in (0, -1, *others)]
    assert read({role: values})[role] == [zero, minus_one, *map(str, others)]


def test_a_card_is_the_same_however_its_digits_are_grouped(read):
    forms = ["4000-0000-0000-0001", "4000\xa00000\xa00000\xa00001", "4 000 000 000 000 001", "4,000,000,000,000,001"]
    assert read({"card": forms})["card"] == ["4000000000000001"] * 4


def test_a_file_of_zeros_follows_the_recorded_format(read):
    assert read({"card": [0]})["card"] == ["0"]
    assert read({"card": [0]}, recorded_formats={"card": "never-zero"})["card"] == [None]


def test_cards_inside_text_are_masked(read):
    notes = {
        "CARD 9999000000000012": "card [card]",
        "to 4111 1111-1111.1111 ok": "to [card] ok",
        "x630423337322y": "x[card]y",
        "own TOK-9f 3a77": "own [card]",
        "4111111111111111": "[card]",
        "2025-03-05 12:30:00 order 12345678": "2025-03-05 12:30:00 order 12345678",
        "0.30000000000000004": "0.30000000000000004",
    }
    assert read({"card": "tok_9f3a77", "category": list(notes)})["category"] == list(notes.values())


def test_long_numbers_that_are_no_cards_can_be_kept(read):
    numbers = ["123456789012345", "4111111111111111"]
    assert read({"merchant": numbers}, categorical=["merchant"])["input.merchant"] == [numbers[0], "[card]"]
    assert read({"category": numbers}, unmasked=["category"])["category"] == numbers


def test_an_earlier_model_keeps_its_long_numbers_but_shows_none(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-2/trees/model", tmp_path / "model")
    record = json.loads((folder / "manifest.json").read_text())
    del record["manifest_checksum"]
    record["features"]["vocabularies"]["category"][0] = "ref 123456789012345"
    (folder / "manifest.json").write_text(json.dumps(record | {"manifest_checksum": digest_of(record)}))
    features = load_bundle(Location.parse(folder)).manifest.features
    assert features.spec.unmasked == ("category",)
    assert Wording(features).sentence(features.names.index("category"), 0) == "category is ref [card]"


def test_a_card_in_text_reaches_no_spec_model_or_score(ray, all_rows, tmp_path):
    rows = all_rows.assign(descriptor=np.where(all_rows["is_fraud"], "ATM ", "CARD ") + all_rows["cc_num"].astype(str))
    rows.to_parquet(data := tmp_path / "a.parquet")
    proposal = fraudray.init(data)
    assert "descriptor: holds the card" in proposal.text
    spec = load_spec("sparkov").model_copy(update={"categorical": ("descriptor",)})
    fraudray.train(data, spec=spec, out=tmp_path / "model", until=TRAIN_UNTIL, settings=QUICK)
    fraudray.score(data, model=tmp_path / "model", out=tmp_path / "scores", since=TRAIN_UNTIL)
    reasons = str(pd.read_parquet(tmp_path / "scores")["reasons"].dropna().tolist())
    assert "atm [card]" in reasons
    written = [path.read_text() for path in tmp_path.glob("*/*") if path.suffix in (".json", ".csv", ".html")]
    assert not any("99990000000" in text for text in (proposal.text, reasons, *written))


@pytest.mark.parametrize(
    "rising",
    [
        [None, -1.5, 0, 0.25, 2, 10],
        [None, "2", "10", "10.5", "1700000000000000001", "1700000000000000002"],
        [None, "2025-03-05 10:00:00", "2025-03-05T12:00:00+01:00", "2025-03-05 11:00:00.5"],
        pd.to_datetime([None, "1969-01-01", "2025-03-05"]),
    ],
)
def test_versions_sort_as_their_values_do(rising, read):
    rows = read({"id": "a", "version": rising})
    assert rows["version"] == sorted(set(rows["version"])) and not any(rows["problem"])


def test_an_unreadable_version_rejects_its_row(read):
    assert np.flatnonzero(read({"id": "a", "version": ["1", "latest", "N/A"]})["problem"]).tolist() == [1]


@pytest.mark.parametrize("seed", range(20))
def test_a_category_is_masked_exactly_where_it_holds_its_own_rows_card(seed):
    random = np.random.default_rng(seed)

    def word(longest):
        return "".join(random.choice(list("abC1_ é"), random.integers(longest)))

    def squeezed(text):
        return re.sub("[^a-z0-9]", "", (text or "").lower())

    cards = [word(14) if random.random() < 0.9 else None for _ in range(200)]
    texts = [(word(4) + (card or "") * (random.random() < 0.3) + word(9)).lower() or None for card in cards]
    masked = mask_cards(*(pa.array(its, pa.string()).dictionary_encode() for its in (texts, cards)), False)
    holds = [
        len(squeezed(card)) >= 6 and squeezed(card) in squeezed(text) for card, text in zip(cards, texts, strict=True)
    ]
    assert any(holds)
    assert ["[card]" in (text or "") for text in masked.to_pylist()] == holds
