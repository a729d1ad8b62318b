"""What a GPU must do. `benchmarks.gpu` runs these too, so they need no pytest."""

import math
import os
import tempfile
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import torch

from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.choosing import Rankers
from tailwise.recmodels.fitting.examples import Examples
from tailwise.recmodels.fitting.rankers import calibrated, scores_of
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.ranking.two_stage import prior_of
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, METHODS
from tailwise.recmodels.settings.two_stage import TwoStageSettings
from tailwise.recmodels.training.trainer import in_parallel
from tests.recmodels import toys
from tests.recmodels.markets import fitted, share_of_hot


def follows_the_cpu(device, backbone, method, updates="auto"):
    """In float32, and in the device's own precision.

    Rounding flips the sign of cosines near zero, and with it the gradient of DCR's overlap. On LightGCN that alone
    moves the loss by over 1%, so there the overlap weighs less in the second comparison.
    """
    rounded = DCRSettings(gamma=0.05) if backbone == "lightgcn" else DCRSettings()
    for precision, dcr, tolerance in (("float32", DCRSettings(), 0.001), ("auto", rounded, 0.01)):
        models = (toys.model(backbone=backbone, method=method, dropout=0, dcr=dcr).to(each) for each in ("cpu", device))
        cpu, gpu = (toys.trainer(model, updates=updates, precision=precision).run_epoch().loss for model in models)
        assert math.isclose(gpu, cpu, rel_tol=tolerance), (precision, gpu, cpu)


def lists_equal_the_cpus(device, method):
    """Histories of one item make products that torch would hand to a compiler."""
    model, histories, scores = toys.model(method=method), Ragged.from_lists([[1], [2], [7]]), []
    for each in ("cpu", device):
        ranker = model.to(each).ranker()
        scores.append(ranker.top(ranker.encode(np.arange(3), histories), histories, 2, 1.0).scores)
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-5)


def the_default_model_follows_the_cpu(device):
    """Its fit on the device finds the markets' trends, and its lists there are those that a CPU makes of that fit."""
    model, whole = fitted(TwoStageSettings(minutes=0.01), device)
    histories, found = whole.train.take(np.arange(200)), []
    for each in (device, "cpu"):
        ranker = Ranker(model.to(each))
        found.append(ranker.top(ranker.encode(np.full(200, -1), histories), histories, 3, 0.0).scores)
        assert share_of_hot(model, whole) > 0.7
    assert np.isclose(*found, atol=1e-3).mean() > 0.99


def a_ranker_learns_as_on_a_cpu(device):
    rng, names = np.random.default_rng(0), ["trend", "als"]
    x, rows, ones = rng.normal(size=(20_000, len(prior_of(names, False)))), np.arange(20_000) // 40, np.ones(20_000)
    hits = rng.random(len(x)) < 1 / (1 + np.exp(3 - x[:, 4] - x[:, 5] * x[:, 6]))
    examples = Examples(
        rows,
        torch.tensor(x).half(),
        hits * ones,
        ones.astype(int),
        ones,
        ones[:500],
        np.bincount(rows, hits).astype(int),
    )
    trained = (Rankers(torch.device(each), 0).trained(examples, names, "discoveries", True) for each in ("cpu", device))
    cpu, gpu = (scores_of(calibrated(ranker, examples), examples) for ranker in trained)
    assert np.corrcoef(cpu, gpu)[0, 1] > 0.99
    assert abs(cpu.mean() - gpu.mean()) < 0.05


def a_bestsellers_gradient_is_whole(device):
    rows = torch.zeros(2, 4, dtype=torch.bfloat16, device=device, requires_grad=True)
    lookup(rows, torch.zeros(4096, dtype=torch.int64, device=device)).sum().backward()
    assert rows.grad[0].tolist() == [4096] * 4


def repeats_itself_when_asked(device, method):
    trainers = [toys.trainer(toys.model(method=method).to(device), deterministic=True) for _ in range(2)]
    for trainer in trainers:
        trainer.run_epoch()
    first, second = (trainer.best_weights for trainer in trainers)
    assert all(torch.equal(first[name], second[name]) for name in first)


def a_step_never_waits(device, method, updates):
    trainer = toys.trainer(toys.model(method=method).to(device), updates=updates)
    trainer.run_epoch()
    before = trainer.model.head.tables.items.weight.clone()
    watch = torch.cuda.set_sync_debug_mode if device == "cuda" else str
    watch("error")
    try:
        for batch in trainer.stream.epoch(2, trainer.device):
            trainer.backward(batch)
            trainer.optimiser.step()
    finally:
        watch("default")
    assert not torch.equal(before, trainer.model.head.tables.items.weight)


def a_group_of_one_changes_nothing(device):
    """The collectives and DDP run through NCCL, whose ranks meet in a file and listen on loopback only."""
    model = toys.model(dropout=0).to(device)
    trainer = toys.trainer(model, precision="float32")
    batch = next(trainer.stream.epoch(1, trainer.device))
    trainer.backward(batch)
    alone = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    trainer.optimiser.zero_grad()
    with tempfile.TemporaryDirectory() as folder, _loopback():
        backend = "nccl" if device == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, f"file://{folder}/store", rank=0, world_size=1)
        try:
            torch.distributed.all_gather([positions := torch.zeros((), device=device)], batch.live.sum())
            in_parallel(model, [])(batch, positions).backward()
        finally:
            torch.distributed.destroy_process_group()
    torch.testing.assert_close(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]), alone)


def _loopback():
    return patch.dict(os.environ, NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")


OF_THE_DEFAULT = ("scipy", "implicit", "sparse_dot_topn", "numba")
"""Without these, the default model cannot be fitted, and only its ranker is checked."""
_MAIN = ("none", "dcr", "iid")
_LEARNERS = [name for name in METHODS if ModelSettings(method=name).learns and not METHODS[name].needs_skipped]
CHECKS = [
    *(partial(follows_the_cpu, backbone=backbone, method="dcr") for backbone in BACKBONES),
    *(partial(follows_the_cpu, backbone="sasrec", method=method) for method in _LEARNERS),
    *(partial(follows_the_cpu, backbone="mf", method=method, updates="rows") for method in _MAIN),
    *(partial(check, method=method) for check in (lists_equal_the_cpus, repeats_itself_when_asked) for method in _MAIN),
    *(partial(a_step_never_waits, method=method, updates=each) for method in _MAIN for each in ("dense", "rows")),
    partial(a_ranker_learns_as_on_a_cpu),
    *[partial(the_default_model_follows_the_cpu)] * all(map(find_spec, OF_THE_DEFAULT)),
    partial(a_bestsellers_gradient_is_whole),
    partial(a_group_of_one_changes_nothing),
]


def name_of(check):
    return "-".join([check.func.__name__, *check.keywords.values()])
