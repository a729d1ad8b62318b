"""Causal attention over a bucketed layout."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout

_STRIP = 64
"""Queries are taken in strips of about this many, each against only the keys up to its end."""


def causal_attention(q: Tensor, k: Tensor, v: Tensor, layout: Layout, heads: int, dropout: Dropout) -> Tensor:
    """Let each slot attend to itself and the earlier slots of its history. All tensors are (slots, width)."""
    if q.is_cuda or not dropout.rate:  # torch's fused CPU kernel has no dropout
        outputs = [
            F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout.rate, is_causal=True)
            for queries, keys, values in zip(*(layout.split_heads(x, heads) for x in (q, k, v)), strict=True)
        ]
        return layout.join_heads(outputs)
    by_head = (x.unflatten(1, (heads, -1)).transpose(0, 1).flatten(0, 1).contiguous() for x in (q, k, v))
    with torch.autocast("cpu", enabled=False):
        out: Tensor = _Attention.apply(*by_head, layout.buckets * heads, dropout)
    return out.view(heads, len(q), -1).transpose(0, 1).flatten(1)


class _Attention(torch.autograd.Function):
    """With its gradient written out: autograd would keep and copy far more than the two tensors of weights."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, buckets: list[tuple[int, int]], dropout: Dropout) -> Tensor:
        out, scale, longest = torch.empty_like(q), q.shape[1] ** -0.5, buckets[0][1]
        future = q.new_full((longest, longest), -torch.inf).triu_(1)
        ctx.buckets, ctx.weights = buckets, []
        for (queries, outs), (keys, values) in _strips(buckets, (q, out), (k, v)):
            stop = keys.shape[1]
            mask = future[stop - queries.shape[1] : stop, :stop]
            weights = torch.baddbmm(mask, queries, keys.mT, alpha=scale).softmax(-1)
            dropped = dropout(weights)
            outs.copy_(dropped.bmm(values))
            ctx.weights.append((weights, dropped))
        ctx.save_for_backward(q, k, v, out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (q, k, v, out), d_out = ctx.saved_tensors, gradients[0].contiguous()
        d_q, d_k, d_v = torch.empty_like(q), torch.zeros_like(k), torch.zeros_like(v)
        shift = (d_out * out).sum(1, keepdim=True)  # equals Σ weight · d_weight, which softmax's gradient needs
        strips = _strips(ctx.buckets, (q, d_q, d_out, shift), (k, v, d_k, d_v))
        for (weights, dropped), (own, earlier) in zip(ctx.weights, strips, strict=True):
            (queries, d_queries, d_outs, shifts), (keys, values, d_keys, d_values) = own, earlier
            d_logits = d_outs.bmm(values.mT).mul_(dropped).addcmul_(weights, shifts, value=-1)
            d_queries.copy_(d_logits.bmm(keys))
            d_keys += d_logits.mT.bmm(queries)
            d_values += dropped.mT.bmm(d_outs)
        scale = q.shape[1] ** -0.5
        return d_q.mul_(scale), d_k.mul_(scale), d_v, None, None


def _strips(
    buckets: list[tuple[int, int]], own: Sequence[Tensor], earlier: Sequence[Tensor]
) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Give for each strip of each bucket views of ``own`` at the strip and of ``earlier`` up to its end."""
    first = 0
    for rows, length in buckets:
        strips = max(1, round(length / _STRIP))
        for start, stop in pairwise(length * index // strips for index in range(strips + 1)):
            yield (
                [_view(x, first, rows, length, start, stop) for x in own],
                [_view(x, first, rows, length, 0, stop) for x in earlier],
            )
        first += rows * length


def _view(x: Tensor, first: int, rows: int, length: int, start: int, stop: int) -> Tensor:
    """Give ``x[first:][: rows * length].view(rows, length, -1)[:, start:stop]`` of a contiguous ``x``, in one call."""
    width = x.shape[1]
    offset = int(x.storage_offset()) + (first + start) * width
    return x.as_strided((rows, stop - start, width), (length * width, width, 1), offset)
