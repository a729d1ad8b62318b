"""PID's term (Xv et al. 2022, Algorithm 1): no direction of the free columns may follow popularity."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.settings.model import ModelSettings

_RIDGE = 1e-4


class PID:
    def __init__(self, settings: ModelSettings) -> None:
        self.alpha = settings.pid.alpha

    def __call__(self, items: Tensor, counts: Tensor, recommendation_loss: Tensor) -> Tensor:
        return self.alpha * explained(items[:, :-1], counts) + (1 - self.alpha) * recommendation_loss


def explained(columns: Tensor, counts: Tensor) -> Tensor:
    """R² of the counts from the columns: the square of the largest S(V′w, p). The gradient holds w fixed.

    The paper's S is signed, which would make overshooting to -1 pay.
    """
    centred, target = columns - columns.mean(0), F.normalize(counts - counts.mean(), dim=0)
    with torch.no_grad():
        gram = centred.T @ centred
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-20)
        w = torch.linalg.solve_ex(gram, target @ centred).result
    return (F.normalize(centred @ w, dim=0) @ target).square()
