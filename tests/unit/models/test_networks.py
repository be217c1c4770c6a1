"""The networks, their training loop and their scorer. Without Ray."""

import json
import shutil
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from safetensors.torch import load
from sklearn.metrics import average_precision_score
from transformers import AutoConfig

from fraudray import FraudrayError, extras
from fraudray.models.networks.bert import BertNetwork
from fraudray.models.networks.clst import ClstNetwork, Variant
from fraudray.models.networks.device import CPU
from fraudray.models.networks.epochs import EpochSizes
from fraudray.models.networks.inference import margins
from fraudray.models.networks.plain_bert import PlainBert
from fraudray.models.networks.training import NetworkFit, Schedule
from fraudray.models.registry import configure
from fraudray.testing.rows import LAYOUT, VALIDATION, batch_of, examples, fitting_for


def family(model, **settings):
    return configure(model, {"epochs": 4, "batch_size": 32} | settings)[0]


@pytest.mark.parametrize("variant", get_args(Variant))
def test_only_variants_with_an_lstm_learn_from_the_cards_earlier_transactions(variant):
    def by_sequence(seed):
        rows = examples(seed, 4000, rate=0)
        return replace(rows, labels=((rows.features[:, 6] > 1) & (rows.features[:, 4] < 0)).astype(np.int8))

    clst, test = family("clst", variant=variant, learning_rate=0.01), by_sequence(2)
    predictor = clst.load(clst.fit(fitting_for(clst, by_sequence(0), by_sequence(1))))
    found = average_precision_score(test.labels, predictor.log_odds(batch_of(test.features)))
    assert found < 0.2 if variant in ("mlp", "cnn") else found > 0.85


def test_each_ablation_removes_its_part():
    def parts(variant):
        names = [name for name, _ in ClstNetwork(LAYOUT, variant).named_parameters()]
        return [any(part in name for name in names) for part in ("filters", "lstm", "heads.0.3", "heads.1")]

    assert {variant: parts(variant) for variant in get_args(Variant)} == {
        "full": [True, True, True, False],
        "mlp": [False, False, True, False],
        "cnn": [True, False, True, False],
        "lstm": [False, True, True, False],
        "no-dense": [True, True, False, False],
        "no-fusion": [True, True, True, True],
    }


def test_each_epoch_draws_every_real_fraud_and_fresh_rows_in_the_given_numbers():
    rows = examples(0, 1000, rate=0)
    rows.features[:, 0], rows.labels[:10], rows.labels[-200:] = np.arange(1000), 1, 1
    network, seen = ClstNetwork(LAYOUT), []
    network.register_forward_pre_hook(
        lambda own, given: seen.append(given[0].features[:, 0].numpy()) if own.training else None
    )
    schedule = Schedule(epochs=2, batch_size=999, learning_rate=0.01, cosine_decay=True, l2=0, patience=9, seed=0)
    NetworkFit(lambda: network, replace(rows, synthetic=200), VALIDATION, EpochSizes(20, 50), schedule, 0.01).run(CPU)
    assert [np.histogram(epoch, [0, 10, 800, 1000])[0].tolist() for epoch in seen] == [[10, 50, 20]] * 2
    assert set(seen[0]) != set(seen[1])


def test_resuming_from_a_checkpoint_gives_the_same_weights():
    clst, saved = family("clst"), []
    whole = clst.fit(replace(fitting_for(clst), save_checkpoint=saved.append))
    assert clst.fit(replace(fitting_for(clst), checkpoint=saved[1], save_checkpoint=saved.append)) == whole
    assert len(saved) == 4 + 2


def test_the_encoding_is_fitted_on_training_rows_alone():
    clst, far = family("clst", epochs=1), examples(1)
    far.features[:, 0] += 1000
    one, other = (
        load(clst.fit(fitting_for(clst, validation=rows))["weights.safetensors"]) for rows in (VALIDATION, far)
    )
    assert all(torch.equal(one[name], other[name]) for name in one)


def test_a_bert_starts_from_the_encoders_weights_and_scores_without_it(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    bert = family("gan-bert", encoder=str(folder), sampler="none", epochs=1, learning_rate=1e-7)
    files = bert.fit(fitting_for(bert))
    shutil.rmtree(folder)
    name = "encoder.layer.0.attention.self.query.weight"
    original = load((encoder / "model.safetensors").read_bytes())[f"bert.{name}"]
    torch.testing.assert_close(load(files["weights.safetensors"])[f"encoder.{name}"], original, atol=1e-4, rtol=0)
    assert str(tmp_path) not in files["network.json"].decode()
    assert np.isfinite(bert.load(files).log_odds(batch_of(VALIDATION.features[:9]))).all()


@pytest.mark.parametrize("kind", [{"model_type": "bert"}, {"model_type": "albert", "embedding_size": 16}], ids=str)
def test_scoring_gives_what_transformers_gives(kind):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
    config = AutoConfig.for_model(**kind, **shape, vocab_size=9, initializer_range=0.5).to_dict()
    trained, loaded = (BertNetwork(LAYOUT.up_to(0), config, to_score=to_score) for to_score in (False, True))
    loaded.load_state_dict(trained.state_dict())
    assert isinstance(loaded.encoder, PlainBert) == (kind["model_type"] == "bert")
    rows = VALIDATION.features[:300, : LAYOUT.own].T
    np.testing.assert_allclose(margins(loaded, rows), margins(trained, rows), atol=1e-4)


def test_an_encoder_converted_from_tensorflow(encoder, tmp_path):
    shutil.copy(encoder / "config.json", tmp_path)
    weights = load((encoder / "model.safetensors").read_bytes())
    torch.save({name: value.t().contiguous().t() for name, value in weights.items()}, tmp_path / "pytorch_model.bin")
    found, expected = (family("gan-bert", encoder=str(one)).fetch_pretrained() for one in (tmp_path, encoder))
    assert found["weights.safetensors"] == expected["weights.safetensors"]


def test_a_batch_too_large_for_the_device_is_halved():
    def fail_if_large(_, given):
        if len(given[0]) > 100:
            raise torch.OutOfMemoryError

    network, rows = ClstNetwork(LAYOUT), VALIDATION.features[:3000].T
    expected = margins(network, rows)
    network.register_forward_pre_hook(fail_if_large)
    np.testing.assert_allclose(margins(network, rows), expected, atol=1e-5)


def test_an_encoder_from_the_hub():
    bert = family("gan-bert", encoder="google/bert_uncased_L-2_H-128_A-2", sampler="none", epochs=3)
    try:
        fitting = fitting_for(bert, validation=examples(1, 2000, rate=0.02))
    except FraudrayError as error:
        pytest.skip(str(error))
    files, test = bert.fit(fitting), examples(2, 4000, rate=0.02)
    assert json.loads(files["network.json"])["config"]["hidden_size"] == 128
    assert average_precision_score(test.labels, bert.load(files).log_odds(batch_of(test.features))) > 0.8


def test_a_missing_extra_names_the_cure(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: name not in ("ctgan", "transformers"))
    extras.require_extras(["deep"], "clst")
    with pytest.raises(FraudrayError, match=r"pip install '.\[bert,ctgan\]'.*Business Source License"):
        extras.require_extras(["deep", "bert", "ctgan"], "gan-bert")
