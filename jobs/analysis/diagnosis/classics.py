"""The three other models that the paper diagnoses. Each takes a 0/1 (users, items) matrix and gives item vectors."""

from collections.abc import Callable

import numpy as np
import torch
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from torch.nn import functional as F

from tailwise.recmodels.data.ragged import Floats

_RIDGE = 0.01


def wmf(taken: csr_matrix, width: int, seed: int) -> Floats:
    """Weighted matrix factorisation (Pan et al. 2008), in which a missing cell weighs a tenth of a taken one."""
    model = AlternatingLeastSquares(width, regularization=10 * _RIDGE, alpha=10, random_state=seed)
    model.fit(taken, show_progress=False)
    return np.asarray(model.item_factors, dtype=np.float64)


def eals(taken: csr_matrix, width: int, seed: int) -> Floats:
    """Element-wise ALS, in which popular items weigh more as missing cells."""
    return eals_tables(taken, width, seed)[1]


def eals_tables(taken: csr_matrix, width: int, seed: int, sweeps: int = 30) -> tuple[Floats, Floats]:
    """He et al. 2016, Eq. 12 and 13, with their code's defaults: a missing cell weighs 10·n^0.75 / Σ n^0.75."""
    rng = np.random.default_rng(seed)
    p, q = (np.asfortranarray(rng.normal(0, 0.01, (rows, width))) for rows in taken.shape)
    users, items = taken.nonzero()
    missing = np.bincount(items, minlength=len(q)) ** 0.75
    missing *= 10 / missing.sum()
    extra = 1 - missing[items]  # what a taken cell weighs beyond a missing one
    scores = sum(p[users, f] * q[items, f] for f in range(width))
    sides = (p, users, np.ones(len(p))), (q, items, missing)
    for _ in range(sweeps):
        for (own, rows, weight), (other, columns, other_weight) in (sides, sides[::-1]):
            gram = other.T @ (other * other_weight[:, None])
            for f in range(width):
                partner = other[columns, f]
                scores -= own[rows, f] * partner
                top = np.bincount(rows, (1 - extra * scores) * partner, len(own))
                top = top - weight * (own @ gram[f] - own[:, f] * gram[f, f])
                own[:, f] = top / (np.bincount(rows, extra * partner**2, len(own)) + weight * gram[f, f] + _RIDGE)
                scores += own[rows, f] * partner
    return p, q


def itemae(taken: csr_matrix, width: int, seed: int, steps: int = 200) -> Floats:
    """Item-based AutoRec (Sedhain et al. 2015). An item's vector is the code from which its users are rebuilt.

    The squared error covers the zeros too, or all ones would fit. It is expanded so that no dense matrix is made.
    """
    torch.manual_seed(seed)
    by_item, users = taken.T.tocsr(), taken.shape[0]
    members, starts = (torch.tensor(array, dtype=torch.int64) for array in (by_item.indices, by_item.indptr[:-1]))
    encoder, decoder = ((0.01 * torch.randn(users, columns)).requires_grad_() for columns in (width, width + 1))
    bias = torch.zeros(width, requires_grad=True)
    optimiser = torch.optim.Adam([encoder, decoder, bias], lr=0.005)
    for _ in range(steps):
        codes = (F.embedding_bag(members, encoder, starts, mode="sum") + bias).sigmoid()
        with_one = F.pad(codes, (0, 1), value=1)
        squares = ((with_one.T @ with_one) * (decoder.T @ decoder)).sum()
        error = squares - 2 * (with_one * F.embedding_bag(members, decoder, starts, mode="sum")).sum()
        optimiser.zero_grad()
        (error + encoder.square().sum() + decoder.square().sum()).backward()
        optimiser.step()
    return codes.detach().double().numpy()


CLASSICS: dict[str, Callable[[csr_matrix, int, int], Floats]] = {"wmf": wmf, "eals": eals, "itemae": itemae}
