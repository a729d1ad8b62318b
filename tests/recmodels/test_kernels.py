"""The compiled kernels against plain PyTorch."""

import numpy as np
import pytest
import torch

from tailwise.recmodels.kernels.products import product
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.training.trainer import seeded_model
from tests.recmodels import toys

LENGTHS = [2, 3, 8, 9, 10, 17, 26, 33, 2, 150, 201, 41, 5]
"""Around the sizes of a vector and of a tile, and long enough for several chunks."""


def sasrec(compiled, **settings):
    """A trainer whose weights, gains and biases are all disturbed, and a batch."""
    settings = {"method": "none", "max_len": 200} | settings
    model = seeded_model(ModelSettings(**settings), len(LENGTHS), toys.popularity(np.ones(300)), 0)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    rng = np.random.default_rng(0)
    batch = toys.batch([rng.integers(300, size=n).tolist() for n in LENGTHS], 300, **settings)
    return toys.trainer(model, compiled=compiled), batch


def gradients(trainer, batch):
    torch.manual_seed(0)
    with trainer.threads():
        loss = trainer.backward(batch)
    return {"loss": loss} | {name: p.grad.to_dense() for name, p in trainer.model.named_parameters()}


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    assert torch.get_num_threads() == request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize("adds", [False, True])
def test_a_product_of_any_size_writes_its_own_numbers_and_no_others(adds):
    rng = np.random.default_rng(0)
    for rows, depth, columns in np.ndindex(10, 3, 44):
        a, b, whole = (rng.random((size, 60), np.float32) for size in (rows + 1, depth + 1, rows + 3))
        a, b, inner = a[:, : depth + 1], b[:, : columns + 8], np.s_[1:-1, 1 : columns + 9]
        expected = whole.copy()
        expected[inner] = a @ b + adds * whole[inner]
        product(a, b, whole[inner], adds)
        np.testing.assert_allclose(whole, expected, rtol=1e-5)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    "settings",
    [{"width": 8, "blocks": 1}, {"width": 50}, {"width": 27, "blocks": 3, "user_width": 4}, {"method": "dcr"}],
)
def test_sasrec_has_the_plain_loss_and_gradients(settings):
    compiled, plain = (gradients(*sasrec(each, dropout=0, **settings)) for each in (True, False))
    torch.testing.assert_close(compiled, plain, atol=2e-6, rtol=1e-3)
    assert any((compiled[name] != plain[name]).any() for name in plain if "feed_in" in name), "no kernel has run"


def test_under_dropout_the_gradient_is_the_slope_of_the_loss():
    trainer, batch = sasrec(True, dropout=0.3, width=12)
    found = gradients(trainer, batch)
    for name, parameter in trainer.model.named_parameters():
        if (slope := found[name].norm()) > 0:
            step, losses = 0.003 * found[name] / slope, []
            for factor in (1, -2):
                parameter.data += factor * step
                losses.append(gradients(trainer, batch)["loss"])
            parameter.data += step
            assert float(losses[0] - losses[1]) / 0.006 == pytest.approx(float(slope), rel=0.05, abs=2e-4), name


def test_dropout_costs_as_much_loss_as_the_plain_one():
    def mean_loss(compiled, dropout):
        trainer, batch = sasrec(compiled, dropout=dropout, width=12)
        trainer.train([batch] * 40)
        return np.mean([trainer.backward(batch) for _ in range(30)])

    assert mean_loss(True, 0.4) == pytest.approx(mean_loss(False, 0.4), rel=0.05)
    assert mean_loss(True, 0.4) > 1.5 * mean_loss(True, 0)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("updates", ["dense", "rows"])
@pytest.mark.parametrize("settings", [{"method": "none", "loss": "bpr"}, {"method": "pd"}])
def test_tables_train_as_they_do_without_kernels(updates, settings):
    found = []
    for compiled in (True, False):
        model = toys.model(backbone="mf", **settings)
        trainer = toys.trainer(model, compiled=compiled, updates=updates, weight_decay=0.001)
        found.append({"losses": [trainer.run_epoch().loss for _ in range(3)], **model.state_dict()})
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_a_compiled_training_repeats_itself():
    first, second = (toys.trainer(toys.model(method="none"), compiled=True) for _ in range(2))
    assert [first.run_epoch().loss for _ in range(2)] == [second.run_epoch().loss for _ in range(2)]
