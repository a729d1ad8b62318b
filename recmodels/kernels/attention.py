"""Causal attention within one history, and its gradient. Arrays are (events, width)."""

import numpy as np

from tailwise.recmodels.kernels.compiling import Array, kernel
from tailwise.recmodels.kernels.layers import dropped
from tailwise.recmodels.kernels.products import LANES, product

_STRIP = 24
"""Queries are taken in strips of this many, each against only the keys up to its end."""
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def attend(q: Array, k: Array, v: Array, mask: Array, kept: Array, spare: Array, out: Array) -> None:
    """Add to ``out`` what each event takes from itself and the earlier ones. ``kept`` gets the strips' weights."""
    keys, at = _transposed(k, spare), 0
    for start in range(0, len(q), _STRIP):
        stop = min(start + _STRIP, len(q))
        weights, masked = _strip(kept[at:], start, stop), _strip(spare[keys.size :], start, stop)
        product(q[start:stop], keys, weights, False)
        _softmax(weights, start)
        dropped(weights, mask[at:], masked)
        product(masked[:, :stop], v, out[start:stop], True)
        at += weights.size


@kernel
def attend_back(
    q: Array, k: Array, v: Array, mask: Array, kept: Array, spare: Array, d: Array, d_q: Array, d_k: Array, d_v: Array
) -> None:
    """Set ``d_q``, and add to ``d_k`` and ``d_v``."""
    values, at = _transposed(v, spare), 0
    for start in range(0, len(q), _STRIP):
        stop = min(start + _STRIP, len(q))
        weights, masked = _strip(kept[at:], start, stop), _strip(spare[values.size :], start, stop)
        d_logits = _strip(spare[values.size + weights.size :], start, stop)
        dropped(weights, mask[at:], masked)
        product(d[start:stop], values, d_logits, False)
        for row in range(len(weights)):
            shift = _ZERO
            for column in range(weights.shape[1]):
                shift += d_logits[row, column] * masked[row, column]
            for column in range(weights.shape[1]):
                d_logits[row, column] = d_logits[row, column] * masked[row, column] - weights[row, column] * shift
        product(d_logits[:, :stop], k, d_q[start:stop], False)
        product(d_logits[:, :stop].T, q[start:stop], d_k, True)
        product(masked[:, :stop].T, d[start:stop], d_v, True)
        at += weights.size


@kernel
def spare_size(length: int, width: int) -> int:
    """Say how many numbers of ``spare`` a history needs."""
    return (length + LANES) * (width + 2 * _STRIP)


@kernel
def _in_lanes(columns: int) -> int:
    return -(-columns // LANES) * LANES


@kernel
def _strip(room: Array, start: int, stop: int) -> Array:
    return room[: (stop - start) * _in_lanes(stop)].reshape(stop - start, _in_lanes(stop))


@kernel
def _transposed(x: Array, room: Array) -> Array:
    out = room[: x.shape[1] * _in_lanes(len(x))].reshape(x.shape[1], _in_lanes(len(x)))
    for column in range(len(out)):
        for row in range(out.shape[1]):
            out[column, row] = x[row, column] if row < len(x) else _ZERO
    return out


@kernel
def _softmax(logits: Array, start: int) -> None:
    """Turn the logits of the queries from ``start`` on into weights, which are 0 for later keys."""
    for row in range(len(logits)):
        top = logits[row, 0]
        for column in range(start + row + 1):
            top = max(top, logits[row, column])
        for column in range(logits.shape[1]):
            logits[row, column] = min(logits[row, column] - top, _ZERO)
    flat = logits.ravel()
    for at in range(len(flat)):
        flat[at] = exp(flat[at])
    for row in range(len(logits)):
        total = _ZERO
        for column in range(start + row + 1, logits.shape[1]):
            logits[row, column] = 0
        for column in range(logits.shape[1]):
            total += logits[row, column]
        for column in range(logits.shape[1]):
            logits[row, column] *= _ONE / total


@kernel
def exp(x: np.float32) -> np.float32:
    """Give eˣ for x ≤ 0, to five digits and at least e⁻⁴⁰. Unlike libm's, a loop over it is vectorised."""
    t = (np.float32(-40) if x < -40 else x) * np.float32(1 / 32)
    power = _ONE + t * np.float32(1 / 9)
    for order in range(8, 0, -1):
        power = _ONE + t * power * (_ONE / np.float32(order))
    for _ in range(5):
        power *= power
    return power
