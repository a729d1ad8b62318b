"""These need only torch, NumPy and PyArrow beside pytest, and are skipped without a GPU."""

import pytest
import torch

from tailwise.recmodels.registry import BACKBONES, METHODS
from tailwise.recmodels.settings import ModelSettings
from tests.recmodels import toys

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODELS = [(backbone, "dcr") for backbone in BACKBONES]
MODELS += [("sasrec", method) for method in METHODS if ModelSettings(method=method).learns]


@pytest.mark.parametrize(("backbone", "method"), MODELS)
def test_a_gpu_follows_the_cpu(backbone, method):
    models = (toys.model(backbone=backbone, method=method, dropout=0).to(device) for device in ("cpu", "cuda"))
    cpu, gpu = (toys.trainer(model).run_epoch() for model in models)
    assert gpu.loss == pytest.approx(cpu.loss, rel=0.03)


@pytest.mark.parametrize("method", ["none", "dcr", "iid"])
def test_a_step_never_waits_for_the_gpu(method):
    trainer = toys.trainer(toys.model(method=method).cuda())
    trainer.run_epoch()
    before = trainer.model.head.tables.items.weight.clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in trainer.stream.epoch(2, trainer.device):
            trainer.backward(batch)
            trainer.optimiser.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(before, trainer.model.head.tables.items.weight)
