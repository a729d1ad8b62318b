"""Matrix factorisation's BPR loss and its gradient in one pass, where autograd takes longer than the arithmetic."""

import numpy as np

from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.kernels.compiling import Array, in_parallel, threaded


@threaded
def bpr(
    users: Array, items: Array, triples: Ints, counts: Array, d_users: Array, d_items: Array, losses: Array
) -> None:
    """Give the loss of each (user, positive, negative) times its count, and the gradients of the rows that it reads.

    ``d_items`` has those of all positives, and then those of all negatives.
    """
    size, width = len(counts), users.shape[1]
    for at in in_parallel(size):
        user, positive, negative, margin = triples[0, at], triples[1, at], triples[2, at], np.float32(0)
        for column in range(width):
            margin += users[user, column] * (items[negative, column] - items[positive, column])
        small = np.exp(-abs(margin))
        losses[at] = counts[at] * (max(margin, np.float32(0)) + np.log1p(small))
        slope = counts[at] * (np.float32(1) if margin > 0 else small) / (np.float32(1) + small)
        for column in range(width):
            d_users[at, column] = slope * (items[negative, column] - items[positive, column])
        for column in range(width):
            d_items[at, column] = -slope * users[user, column]
        for column in range(width):
            d_items[size + at, column] = slope * users[user, column]
