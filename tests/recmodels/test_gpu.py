"""The checks of a GPU, which are skipped without one, and of the code for GPUs that a CPU can run."""

import pytest
import torch

from tailwise.recmodels.compute.devices import prefetched
from tailwise.recmodels.training.optimiser import repeated_sums
from tests.recmodels import gpu_checks, toys


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("check", gpu_checks.CHECKS, ids=gpu_checks.name_of)
def test_on_a_gpu(check):
    check("cuda")


def test_a_gradient_in_bfloat16_is_summed_in_float32():
    gpu_checks.a_bestsellers_gradient_is_whole("cpu")


def test_every_entry_of_a_row_gets_its_whole_gradient():
    rows, sums = repeated_sums(torch.tensor([5, 2, 5, 9, 5]), torch.tensor([[1.0], [2], [4], [8], [16]]))
    assert (rows.tolist(), sums[:, 0].tolist()) == ([2, 5, 5, 5, 9], [2, 21, 21, 21, 8])


def test_prefetching_keeps_the_order_and_passes_on_a_failure():
    assert list(prefetched(range(5), toys.CPU)) == list(range(5))
    with pytest.raises(ZeroDivisionError):
        list(prefetched((1 / n for n in (1, 0)), toys.CPU))
