"""SASRec's encoder with one head, forward and backward, from item vectors to states.

A thread takes a chunk of a few whole histories through all layers while it is in the cache, and nothing is padded.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.layers import dropout_draws
from tailwise.recmodels.data.ragged import Ints, offsets_of
from tailwise.recmodels.kernels.attention import attend, attend_back, spare_size
from tailwise.recmodels.kernels.compiling import Array, in_parallel, kernel, threaded
from tailwise.recmodels.kernels.layers import (
    add,
    drop,
    dropped,
    linear,
    linear_back,
    norm,
    norm_back,
    relu,
    relu_back,
)
from tailwise.recmodels.kernels.products import LANES, product

_CHUNK = 192
"""About how many events a chunk has."""
_MASK_STARTS = 1 << 16

QUERY, VALUE, FEED_IN, FEED_OUT = range(4)
"""A block's matrices, and its first vectors, which are their biases. Its keys are its inputs as they are."""
ATTENTION_NORM, FEED_NORM, VECTORS = 4, 6, 8
"""Its other vectors: each norm has a gain and then a bias. The final norm's follow those of all blocks."""
INPUT, NORMED, QUERIES, VALUES, ATTENDED, FED, HIDDEN, KEPT = range(8)
"""What a block keeps for the gradient."""


class Pass(NamedTuple):
    """What the two directions share."""

    offsets: Ints
    """Where each history starts among the events."""
    chunks: Ints
    """Where each chunk starts among the histories."""
    parts: Ints
    """Where each thread starts among the chunks."""
    matrices: Array
    transposed: Array
    vectors: Array
    draws: Array
    masks: Ints
    """(histories, 3 blocks + 1) where each dropout mask starts among the draws. A chunk uses its first history's."""
    kept: Array
    """(blocks × KEPT + 1, events, width), of which the last is what the final norm is given."""
    squares: Ints
    """Where each history's attention weights start."""
    attention: Array


def encoded(x: Tensor, offsets: Ints, matrices: Tensor, vectors: Tensor, dropout: float) -> Tensor:
    """Turn the (events, width) inputs of ragged histories, before their dropout, into the state after each event."""
    states: Tensor = _Encoder.apply(x, matrices, vectors, offsets, dropout)
    return states


class _Encoder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor, vectors: Tensor, offsets: Ints, dropout: float) -> Tensor:
        lengths, blocks, threads = np.diff(offsets), len(matrices), torch.get_num_threads()
        chunks = np.append(np.flatnonzero(np.diff(offsets[:-1] // _CHUNK, prepend=-1)), len(lengths))
        work = offsets_of(lengths * (lengths + 5 * x.shape[1]))[chunks]
        squares, longest = offsets_of(lengths * (lengths + LANES)), int(lengths.max()) + LANES
        ctx.own = Pass(
            offsets,
            chunks,
            np.abs(work - np.linspace(0, work[-1], threads + 1)[:, None]).argmin(1),
            matrices.detach().numpy(),
            matrices.detach().mT.contiguous().numpy(),
            vectors.detach().numpy(),
            dropout_draws(dropout, _MASK_STARTS + max(longest**2, (_CHUNK + longest) * x.shape[1])).numpy(),
            torch.randint(_MASK_STARTS, (len(lengths), 3 * blocks + 1)).numpy(),
            np.empty((blocks * KEPT + 1, *x.shape), np.float32),
            squares,
            np.empty((blocks, squares[-1]), np.float32),
        )
        states = torch.empty_like(x)
        _forward(ctx.own, x.detach().numpy(), states.numpy())
        return states

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        own, d_x = ctx.own, gradients[0].clone(memory_format=torch.contiguous_format)
        sums = [np.zeros((len(own.parts) - 1, *each.shape), np.float32) for each in (own.matrices, own.vectors)]
        _backward(own, d_x.numpy(), *sums)
        return d_x, torch.from_numpy(sums[0].sum(0)), torch.from_numpy(sums[1].sum(0)), None, None


@threaded
def _forward(own: Pass, x: Array, states: Array) -> None:
    for part in in_parallel(len(own.parts) - 1):
        for chunk in range(own.parts[part], own.parts[part + 1]):
            _chunk(own, own.chunks[chunk], own.chunks[chunk + 1], x, states)


@threaded
def _backward(own: Pass, d_x: Array, d_matrices: Array, d_vectors: Array) -> None:
    for part in in_parallel(len(own.parts) - 1):
        for chunk in range(own.parts[part], own.parts[part + 1]):
            _chunk_back(own, own.chunks[chunk], own.chunks[chunk + 1], d_x, d_matrices[part], d_vectors[part])


@kernel
def _chunk(own: Pass, first: int, last: int, x: Array, states: Array) -> None:
    start, stop, masks = own.offsets[first], own.offsets[last], own.masks[first]
    blocks, kept = len(own.matrices), own.kept
    spare = np.empty(spare_size(stop - start, x.shape[1]), np.float32)
    dropped(x[start:stop], own.draws[masks[-1] :], kept[INPUT, start:stop])
    for block in range(blocks):
        matrices, vectors, at = own.transposed[block], own.vectors[block * VECTORS :], block * KEPT
        inputs, normed = kept[at + INPUT, start:stop], kept[at + NORMED, start:stop]
        attended, fed = kept[at + ATTENDED, start:stop], kept[at + FED, start:stop]
        hidden, out = kept[at + HIDDEN, start:stop], kept[at + KEPT + INPUT, start:stop]
        norm(inputs, vectors[ATTENTION_NORM:], normed)
        linear(normed, matrices[QUERY], vectors[QUERY], kept[at + QUERIES, start:stop])
        linear(inputs, matrices[VALUE], vectors[VALUE], kept[at + VALUES, start:stop])
        attended[:] = 0
        add(attended, normed)
        for history in range(first, last):
            a, b = own.offsets[history], own.offsets[history + 1]
            weights, mask = own.attention[block, own.squares[history] :], own.draws[own.masks[history, 3 * block] :]
            q, k, v = kept[at + QUERIES, a:b], kept[at + INPUT, a:b], kept[at + VALUES, a:b]
            attend(q, k, v, mask, weights, spare, kept[at + ATTENDED, a:b])
        norm(attended, vectors[FEED_NORM:], fed)
        linear(fed, matrices[FEED_IN], vectors[FEED_IN], hidden)
        relu(hidden)
        drop(hidden, own.draws[masks[3 * block + 1] :])
        linear(hidden, matrices[FEED_OUT], vectors[FEED_OUT], out)
        drop(out, own.draws[masks[3 * block + 2] :])
        add(out, fed)
    norm(kept[-1, start:stop], own.vectors[blocks * VECTORS :], states[start:stop])


@kernel
def _chunk_back(own: Pass, first: int, last: int, d_all: Array, d_matrices: Array, d_vectors: Array) -> None:
    """Turn a chunk's gradient of the states into that of its inputs, in place, and add to those of the weights."""
    start, stop, masks = own.offsets[first], own.offsets[last], own.masks[first]
    blocks, kept, d = len(own.matrices), own.kept, d_all[start:stop]
    spare = np.empty(spare_size(stop - start, d.shape[1]), np.float32)
    d_out, d_hidden, d_queries = np.empty_like(d), np.empty_like(d), np.empty_like(d)
    d_keys, d_values = np.empty_like(d), np.empty_like(d)
    norm_back(kept[-1, start:stop], own.vectors[blocks * VECTORS], d, d_vectors[blocks * VECTORS :])
    for block in range(blocks - 1, -1, -1):
        matrices, vectors, at = own.matrices[block], own.vectors[block * VECTORS :], block * KEPT
        d_own, d_biases = d_matrices[block], d_vectors[block * VECTORS :]
        inputs, hidden = kept[at + INPUT, start:stop], kept[at + HIDDEN, start:stop]
        dropped(d, own.draws[masks[3 * block + 2] :], d_out)
        linear_back(hidden, d_out, d_own[FEED_OUT], d_biases[FEED_OUT])
        product(d_out, matrices[FEED_OUT], d_hidden, False)
        drop(d_hidden, own.draws[masks[3 * block + 1] :])
        relu_back(hidden, d_hidden)
        linear_back(kept[at + FED, start:stop], d_hidden, d_own[FEED_IN], d_biases[FEED_IN])
        product(d_hidden, matrices[FEED_IN], d, True)
        norm_back(kept[at + ATTENDED, start:stop], vectors[FEED_NORM], d, d_biases[FEED_NORM:])
        d_keys[:] = d_values[:] = 0
        for history in range(first, last):
            a, b = own.offsets[history], own.offsets[history + 1]
            weights, mask = own.attention[block, own.squares[history] :], own.draws[own.masks[history, 3 * block] :]
            q, k, v = kept[at + QUERIES, a:b], kept[at + INPUT, a:b], kept[at + VALUES, a:b]
            a, b = a - start, b - start
            attend_back(q, k, v, mask, weights, spare, d[a:b], d_queries[a:b], d_keys[a:b], d_values[a:b])
        linear_back(kept[at + NORMED, start:stop], d_queries, d_own[QUERY], d_biases[QUERY])
        product(d_queries, matrices[QUERY], d, True)
        norm_back(inputs, vectors[ATTENTION_NORM], d, d_biases[ATTENTION_NORM:])
        linear_back(inputs, d_values, d_own[VALUE], d_biases[VALUE])
        product(d_values, matrices[VALUE], d, True)
        add(d, d_keys)
    drop(d, own.draws[masks[-1] :])
