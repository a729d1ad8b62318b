"""The bestseller list, beside which every result stands."""

import torch

from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.subjects import Listed
from tailwise.recmodels.sources.base import Excluded
from tailwise.recmodels.sources.scores import Shared


def bestsellers(counts: Floats) -> Listed:
    """List the most popular items for each user, less their hidden ones."""
    values = torch.tensor(counts)
    order = values.argsort(descending=True, stable=True).numpy()
    return Listed(lambda block, k: Shared(len(block.rows), values, order).best(Excluded(block.hidden), k).items)
