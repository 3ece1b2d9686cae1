"""One test for each thing that the models need of a library, and that its documentation does not promise."""

import inspect

import numba
import numpy as np
import pytest
from pytest import approx
from river import linear_model, optim

from wattline.models.forest.simd import PLANES, ROWS, WORDS, load, no_rows, spread, store
from wattline.models.learners.contract import Samples
from wattline.models.learners.descent import Trainer
from wattline.models.learners.transformer import Transformer
from wattline.models.network import Network
from wattline.models.online.learner import Minute, OnlineLearner, Weights
from wattline.models.seeding import seeded_global_generator


def test_numbas_context_still_gives_an_arrays_address_and_casts_an_index():
    @numba.njit
    def combine(sets, codes):
        store(sets, np.uint32(0), (load(sets, 1) & load(sets, 2)) ^ load(sets, 3) | no_rows())
        spread(sets, codes)

    sets, codes = np.random.default_rng(0).integers(0, 2**64, (PLANES, WORDS), np.uint64), np.empty(ROWS, np.uint8)
    combine(sets, codes)
    assert list(sets[0]) == list(sets[1] & sets[2] ^ sets[3])
    bits = np.unpackbits(sets.view(np.uint8), axis=1, bitorder="little")
    assert list(codes) == list(np.packbits(bits, axis=0, bitorder="little")[0])


def test_scikit_learns_mlp_still_trains_on_from_weights_that_are_assigned_to_it():
    inputs = np.random.default_rng(0).normal(size=(50, 2))
    samples = Samples(inputs, inputs[:, 0], [])
    trainer = Trainer(samples, samples)
    for start in (0.5, -0.3):
        network = Network([2, 3, 1], [start] * 13)
        done = trainer.take_round(network, 0)
        assert done.validation_mse == approx(np.mean((network.predict(inputs) - samples.target) ** 2))
        assert 0 < np.abs(np.subtract(done.network.weights, start)).max() < 0.1


def test_the_transformers_blocks_still_apply_the_activation_that_is_assigned_to_them():
    torch = pytest.importorskip("torch", reason="needs the extra neural")
    model, calls = Transformer.untrained(2, (), 0, 1), []
    for part in model.module.modules():
        if isinstance(part, torch.nn.GELU):
            part.register_forward_hook(lambda *_: calls.append("gelu"))
    model.predict(np.zeros((1, 2)))
    assert calls == ["gelu"] * 3


def test_flower_still_has_its_plain_grpc_link_and_its_switch_for_usage_reports():
    from wattline.study.federated import flower

    assert {"max_message_length", "certificates"} <= inspect.signature(flower.start_grpc_server).parameters.keys()
    assert list(inspect.signature(flower.fit_clients).parameters)[1:] == ["max_workers", "timeout", "group_id"]
    assert list(inspect.signature(flower.reconnect_clients).parameters)[1:] == ["max_workers", "timeout"]
    assert "FLWR_TELEMETRY_ENABLED" in inspect.getsource(flower.telemetry.create_event)


@pytest.mark.parametrize("error", [-40, -0.3, 1.2, 9])
def test_a_step_of_the_online_gain_is_that_of_rivers_own_regression(error):
    start = optim.initializers.Constant(0.1)
    regression = linear_model.LinearRegression(optim.SGD(1), optim.losses.Huber(1.5), intercept_lr=0, initializer=start)
    regression.learn_one({"x": 8}, error, 0.1 / 8**2)
    assert OnlineLearner().learn(Weights(0.2, 0.1, 4), Minute(0, 0, 8, error)).gain == regression.weights["x"]


def test_the_callers_global_generator_is_restored_even_after_an_error():
    np.random.seed(7)
    with pytest.raises(ZeroDivisionError), seeded_global_generator():
        np.random.random() / 0
    assert np.random.random() == np.random.RandomState(7).random()
