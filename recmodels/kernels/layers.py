"""The layers of a transformer block on contiguous (events, width) arrays, each with its gradient.

A result goes into the last arguments. A ``mask`` is a run of dropout draws, at least as long as what it masks.
"""

import numpy as np

from tailwise.recmodels.kernels.compiling import Array, kernel
from tailwise.recmodels.kernels.products import product

_EPS = np.float32(1e-8)
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def add(total: Array, x: Array) -> None:
    totals, flat = total.ravel(), x.ravel()
    for at in range(len(flat)):
        totals[at] += flat[at]


@kernel
def drop(x: Array, mask: Array) -> None:
    flat = x.ravel()
    for at in range(len(flat)):
        flat[at] *= mask[at]


@kernel
def dropped(x: Array, mask: Array, out: Array) -> None:
    flat, outs = x.ravel(), out.ravel()
    for at in range(len(flat)):
        outs[at] = flat[at] * mask[at]


@kernel
def relu(x: Array) -> None:
    flat = x.ravel()
    for at in range(len(flat)):
        flat[at] = _ZERO if flat[at] < 0 else flat[at]


@kernel
def relu_back(out: Array, d: Array) -> None:
    outs, flat = out.ravel(), d.ravel()
    for at in range(len(flat)):
        flat[at] = flat[at] if outs[at] > 0 else _ZERO


@kernel
def linear(x: Array, transposed: Array, bias: Array, out: Array) -> None:
    for row in range(len(out)):
        for column in range(len(bias)):
            out[row, column] = bias[column]
    product(x, transposed, out, True)


@kernel
def linear_back(x: Array, d_out: Array, d_matrix: Array, d_bias: Array) -> None:
    """Add to the gradients of the weights. That of ``x`` is a plain product."""
    product(d_out.T, x, d_matrix, True)
    for row in range(len(d_out)):
        for column in range(len(d_bias)):
            d_bias[column] += d_out[row, column]


@kernel
def _moments(x: Array, row: int) -> tuple[np.float32, np.float32]:
    """Give a row's mean, and one over its standard deviation."""
    total, squares, width = _ZERO, _ZERO, x.shape[1]
    for column in range(width):
        total += x[row, column]
    mean = total / np.float32(width)
    for column in range(width):
        squares += (x[row, column] - mean) * (x[row, column] - mean)
    return mean, _ONE / np.sqrt(squares / np.float32(width) + _EPS)


@kernel
def norm(x: Array, affine: Array, out: Array) -> None:
    """Normalise each row. ``affine`` starts with the gain and the bias."""
    for row in range(len(x)):
        mean, scale = _moments(x, row)
        for column in range(x.shape[1]):
            out[row, column] = (x[row, column] - mean) * scale * affine[0, column] + affine[1, column]


@kernel
def norm_back(x: Array, gain: Array, d: Array, d_affine: Array) -> None:
    """Turn ``d`` into the gradient of ``x``, and add to ``d_affine``."""
    width, d_gain, d_bias = x.shape[1], d_affine[0], d_affine[1]
    for row in range(len(x)):
        mean, scale = _moments(x, row)
        shift, tilt = _ZERO, _ZERO
        for column in range(width):
            given, standard = d[row, column], (x[row, column] - mean) * scale
            d_gain[column] += given * standard
            d_bias[column] += given
            shift += given * gain[column]
            tilt += given * gain[column] * standard
        shift, tilt = shift / np.float32(width), tilt * scale / np.float32(width)
        for column in range(width):
            d[row, column] = (d[row, column] * gain[column] - shift - (x[row, column] - mean) * tilt) * scale
