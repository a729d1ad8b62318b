"""The largest values of long rows."""

import math

import torch
from torch import Tensor


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Give ``scores.topk(k)``, or all of a shorter row, several times faster.

    Columns are dealt into groups. The k largest values lie in the k groups with the largest maxima, and a maximum
    costs far less per value than a selection.
    """
    rows, n = scores.shape
    size = math.isqrt(n // k)
    if size < 4:
        return scores.topk(min(k, n))
    groups = n // size
    best = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(k, sorted=False).indices
    members = (best[:, None] + groups * torch.arange(size, device=scores.device)[:, None]).flatten(1)
    columns = torch.cat((members, torch.arange(size * groups, n, device=scores.device).expand(rows, -1)), dim=1)
    values, chosen = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, chosen)
