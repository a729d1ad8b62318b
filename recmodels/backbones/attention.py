"""Causal attention over a bucketed layout."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.layers import Dropout


def causal_attention(q: Tensor, k: Tensor, v: Tensor, layout: Layout, heads: int, dropout: Dropout) -> Tensor:
    """Each slot attends to itself and the earlier slots of its history. All tensors are (slots, width)."""
    fused = q.is_cuda or not dropout.rate  # torch's fused CPU kernel has no dropout
    longest = layout.buckets[0][1]
    future = q.new_full((longest, longest), -torch.inf).triu_(1)
    outputs = []
    for bucket in zip(*(layout.split(x.unflatten(1, (heads, -1))) for x in (q, k, v)), strict=True):
        queries, keys, values = (x.transpose(1, 2) for x in bucket)  # (histories, heads, length, width / heads)
        if fused:
            out = F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout.rate, is_causal=True)
        else:
            length, width = queries.shape[2:]
            logits = torch.baddbmm(
                future[:length, :length], queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=width**-0.5
            )
            out = (dropout(logits.softmax(-1)) @ values.flatten(0, 1)).view(queries.shape)
        outputs.append(out.transpose(1, 2).reshape(-1, q.shape[1]))
    return torch.cat(outputs)
