"""What networks do on a GPU, with the CPU standing in for one that is right, wrong, small or able to replay."""

import copy
import itertools
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch.overrides import TorchFunctionMode

from fraudray import FraudrayError
from fraudray.models.batch import Batch
from fraudray.models.networks.checking import CheckedNetwork
from fraudray.models.networks.clst import ClstNetwork
from fraudray.models.networks.device import CPU, Device
from fraudray.models.networks.epochs import EpochSizes
from fraudray.models.networks.inference import attributions, margins
from fraudray.models.networks.training import NetworkFit, Schedule
from fraudray.models.registry import configure
from fraudray.testing.rows import LAYOUT, VALIDATION, batch_of, examples, fitting_for

GPU = "cpu:0"
COLUMNS = VALIDATION.features[:2000].T
SCHEDULE = Schedule(epochs=2, batch_size=64, learning_rate=0.01, cosine_decay=True, l2=1e-4, patience=9, seed=0)
FIT = NetworkFit(
    lambda: ClstNetwork(LAYOUT), examples(0, 3000, 0.03), examples(1, 1000, 0.03), EpochSizes(0, 900), SCHEDULE, 0.03
)


class Skewed(TorchFunctionMode):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * self.factor if function is torch.nn.functional.linear else result


def wrong_device(when=lambda device: True, factor=1.01):
    class Wrong(Device):
        @contextmanager
        def kernels(self):
            with super().kernels(), Skewed(factor) if when(self) else nullcontext():
                yield

    return Wrong(GPU)


@pytest.fixture(scope="module")
def network():
    return FIT.run(CPU)[0]


def assert_same_weights(network, expected):
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_right_gpu_keeps_its_kernels(network):
    checked = CheckedNetwork(network, Device(GPU))
    np.testing.assert_array_equal(checked.margins(COLUMNS), margins(network, COLUMNS))
    assert not checked.device.is_plain


@pytest.mark.parametrize("shift", [1e6, np.inf])
def test_rounding_of_extreme_log_odds_is_not_blamed_on_the_gpu(shift, network):
    extreme = copy.deepcopy(network)
    extreme.heads[0][-1].bias.data += shift
    checked = CheckedNetwork(extreme, wrong_device(factor=1 + 1e-6))
    assert (checked.margins(COLUMNS) > 1e5).all() and not checked.device.is_plain


@pytest.mark.parametrize("work", [margins, attributions])
def test_batches_are_halved_until_they_fit_in_memory(work, network):
    def run_out(_, inputs):
        if len(inputs[0]) > 50:
            raise torch.OutOfMemoryError

    expected = work(network, COLUMNS[:, :300])
    with network.register_forward_pre_hook(run_out):
        np.testing.assert_allclose(work(network, COLUMNS[:, :300], Device(GPU)), expected, atol=1e-4)


def test_cudnn_is_off_for_attention_and_while_an_lstm_moves(network, monkeypatch):
    with Device(GPU).kernels():
        assert torch.backends.cuda.flash_sdp_enabled() and not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
    enabled = []
    monkeypatch.setattr(torch.nn.LSTM, "flatten_parameters", lambda _: enabled.append(torch.backends.cudnn.enabled))
    CheckedNetwork(network, Device(GPU))
    assert enabled == [False]


@pytest.mark.parametrize("first_rows", [0, 1, 2000])
def test_a_wrong_gpu_scores_with_its_plainest_kernels(first_rows, network):
    checked = CheckedNetwork(network, wrong_device(lambda device: not device.is_plain))
    for columns in (COLUMNS[:, :first_rows], COLUMNS):
        np.testing.assert_array_equal(checked.margins(columns), margins(network, columns))
    assert checked.device.is_plain


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_gpu_that_stays_wrong_is_named_with_the_versions(factor, network):
    checked = CheckedNetwork(network, wrong_device(factor=factor))
    for work in (lambda: checked.margins(COLUMNS), lambda: checked.margins(COLUMNS), lambda: FIT.run(checked.device)):
        with pytest.raises(FraudrayError, match=r"The GPU cpu:0 on .*torch \d.*CUDA.*cuDNN") as refusal:
            work()
        assert refusal.value.exit_status == 2


@pytest.mark.parametrize(("passes_right", "checkpoints"), [(0, 2), (2, 2), (4, 4)], ids=["at once", "early", "late"])
def test_a_fit_on_a_wrong_gpu_begins_again_with_the_plainest_kernels(passes_right, checkpoints, network):
    saved, passes = [], itertools.count()
    device = wrong_device(lambda device: not device.is_plain and next(passes) >= passes_right)
    assert_same_weights(replace(FIT, save_checkpoint=saved.append).run(device)[0], network)
    assert len(saved) == checkpoints
    assert_same_weights(FIT.run(device, saved[-2])[0], network)


@pytest.mark.parametrize("can_capture", [True, False])
def test_a_step_is_captured_once_and_else_runs_eagerly(can_capture, network):
    calls = []

    class Replaying(Device):
        can_replay = True

        def warm_up(self, step):
            calls.append("warm up")
            step()

        def capture(self, step):
            calls.append("capture")
            return (lambda: (calls.append("replay"), step())) if can_capture else None

    assert_same_weights(FIT.run(Replaying(GPU))[0], network)
    assert calls == ["warm up"] * 3 + ["capture"] + ["replay"] * (2 * 16 - 3) * can_capture


@pytest.mark.parametrize("room", [0, 10_000])
def test_rows_that_do_not_fit_come_in_pieces(room, network):
    class Small(Device):
        def room_for_rows(self):
            return room

    before = FIT.train.features.copy()
    assert_same_weights(FIT.run(Small(GPU))[0], network)
    np.testing.assert_array_equal(FIT.train.features, before)


def test_a_gpu_runs_in_float32_without_cudnn_and_the_settings_come_back(network):
    def settings():
        return torch.backends.cudnn.enabled, torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu")

    seen = []
    hook = network.register_forward_pre_hook(lambda *_: seen.append(settings()))
    torch.set_float32_matmul_precision("high")
    try:
        for device in (Device(GPU), CPU):
            margins(network, COLUMNS[:, :9], device)
        assert seen == [(False, "highest", False), settings()] and settings() == (True, "high", False)
    finally:
        torch.set_float32_matmul_precision("highest")
        hook.remove()


def test_only_bert_asks_for_half_precision_and_it_survives_overflow(encoder):
    class Half(Device):
        def uses_half(self, wanted):
            return wanted and not self.is_plain

    [bert] = configure("gan-bert", {"encoder": str(encoder), "sampler": "none", "epochs": 1, "r_maj": 5})
    network, columns = bert.load(bert.fit(fitting_for(bert))).on("cpu").network, COLUMNS[: LAYOUT.own, :200]
    assert 0 < np.abs(margins(network, columns, Half(GPU)) - margins(network, columns)).max() < 0.02
    network.get_parameter("encoder.encoder.layer.0.intermediate.dense.weight").data *= 1e8
    np.testing.assert_allclose(margins(network, columns, Half(GPU)), margins(network, columns), rtol=0.05)
    assert not ClstNetwork.half_precision


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
def test_a_gpu_that_cannot_be_used_is_not_replaced_by_the_cpu():
    with pytest.raises(FraudrayError, match=r"was given a GPU, but torch .* cannot use it.*--gpus 0"):
        Device.usable("cuda")


def subnormals(tensors):
    return sum(int(((values != 0) & (values.abs() < torch.finfo().tiny)).sum()) for values in tensors)


def test_no_training_step_meets_a_subnormal(monkeypatch):
    counts, step = [], torch.optim.Adam.step

    def counting(adam):
        averages = [state[name] for state in adam.state.values() for name in ("exp_avg", "exp_avg_sq")]
        counts.append(subnormals([*adam.state, *averages]))
        step(adam)

    monkeypatch.setattr(torch.optim.Adam, "step", counting)
    schedule = replace(SCHEDULE, epochs=2, batch_size=1, l2=1e-3)
    small = replace(FIT, new_network=lambda: ClstNetwork(LAYOUT.up_to(0), "mlp", dense_units=16), schedule=schedule)
    network, _ = small.run(CPU)
    assert len(counts) > 1900 and np.mean(counts) < 0.5
    assert any((weights == 0).any() for weights in network.heads.parameters())


def test_a_stored_network_loses_its_subnormals_as_it_loads_and_leaves_the_seed_alone():
    [mlp] = configure("mlp", {"epochs": 1, "r_maj": 5})
    files = mlp.fit(fitting_for(mlp))
    weights = load(files["weights.safetensors"])
    weights["heads.0.0.weight"][:9] = 1e-40
    stored, state = mlp.load(files | {"weights.safetensors": save(weights)}), torch.get_rng_state()
    assert subnormals(weights.values()) and not subnormals(stored.on("cpu").network.parameters())
    assert torch.equal(torch.get_rng_state(), state)


def test_a_batch_has_sequences_with_lengths_and_goes_to_a_device_as_columns():
    matrix = np.asfortranarray(VALIDATION.features[:3])
    matrix[0, LAYOUT.own :], matrix[1, -2:], matrix[2, -1] = np.nan, np.nan, np.nan
    batch = batch_of(matrix)
    assert batch.earlier.lengths.tolist() == [0, 2, 3] and np.shares_memory(batch.earlier.values, matrix)
    assert batch.columns(LAYOUT.up_to(2)).flags.c_contiguous
    uploaded = Batch.of(CPU.upload(batch.columns(LAYOUT.up_to(2))), LAYOUT.up_to(2))
    np.testing.assert_array_equal(uploaded.earlier.values, batch.earlier.values[:, :2])
    assert uploaded.earlier.lengths.tolist() == [0, 2, 2]
