"""Adam's two updates of a table, from the gradients of some of its rows. ``training.optimiser`` explains them."""

import numpy as np

from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.kernels.compiling import Array, in_parallel, kernel, threaded

_BLOCK = 64
"""Rows whose gradients are summed at once, in the cache."""


@threaded
def update_all(constants: Array, table: Array, first: Array, second: Array, rows: Ints, gradient: Array) -> None:
    """Take dense Adam's step, with no dense gradient. ``rows`` may repeat."""
    blocks, width = -(-len(table) // _BLOCK), table.shape[1]
    heads, following = np.full(blocks, -1), np.empty(len(rows), np.int64)
    for entry in range(len(rows)):
        following[entry], heads[rows[entry] // _BLOCK] = heads[rows[entry] // _BLOCK], entry
    for block in in_parallel(blocks):
        start, entry = block * _BLOCK, heads[block]
        stop, sums = start + _BLOCK, np.zeros((_BLOCK, width), np.float32)
        while entry >= 0:
            own = sums[rows[entry] - start]
            for column in range(width):
                own[column] += gradient[entry, column]
            entry = following[entry]
        _step(table[start:stop].ravel(), first[start:stop].ravel(), second[start:stop].ravel(), sums.ravel(), constants)


@kernel
def _step(weights: Array, first: Array, second: Array, gradient: Array, constants: Array) -> None:
    rate, beta1, beta2, unbias, decay, eps = constants
    for at in range(len(weights)):
        own = gradient[at] + decay * weights[at]
        first[at] = own + beta1 * (first[at] - own)
        second[at] = own * own + beta2 * (second[at] - own * own)
        weights[at] -= rate * first[at] / (np.sqrt(second[at] * unbias) + eps)


@threaded
def update_rows(constants: Array, table: Array, second: Array, rows: Ints, gradient: Array, gaps: Array) -> None:
    """Move only these distinct rows, each of which was last moved ``gaps`` steps ago."""
    rate, _, beta2, unbias, decay, eps = constants
    for entry in in_parallel(len(rows)):
        row, faded, missed = rows[entry], beta2 ** gaps[entry], decay * gaps[entry]
        for column in range(table.shape[1]):
            own = gradient[entry, column] + missed * table[row, column]
            second[row, column] = faded * second[row, column] + (np.float32(1) - beta2) * own * own
            table[row, column] -= rate * own / (np.sqrt(second[row, column] * unbias) + eps)
