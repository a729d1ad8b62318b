"""An index of the items that one model may list, at one value of its knob."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from tailwise.recmodels.data.ragged import Bools, Ragged, paired
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.ranking.index.cells import Cells, cells_of
from tailwise.recmodels.ranking.index.surrogate import Scores, Surrogate, factorised
from tailwise.recmodels.ranking.ranker import Ranker

_LIKELY = 200
"""The sample's top so many stand for the items that lists come from."""


@dataclass(frozen=True)
class Index:
    items: Tensor
    surrogate: Surrogate
    cells: Cells

    @classmethod
    def of(cls, ranker: Ranker, knob: float, sample: Encoded, barred: Bools | None) -> "Index":
        """Build it from the scores of a sample of some hundred users."""
        items, generator = torch.arange(len(ranker.items.gates)), torch.Generator().manual_seed(0)
        items = items if barred is None else items[torch.tensor(~barred)]
        nothing = Ragged(np.arange(0), np.zeros(len(sample.gates) + 1, dtype=np.int64))
        listed = torch.tensor(ranker.without(barred).top(sample, nothing, _LIKELY, knob).items.values)
        times = torch.searchsorted(items, listed).bincount(minlength=len(items))
        weights = times.sqrt() / times.sqrt().sum() + 1 / len(items)  # half for what lists hold, and half for all
        draws = torch.empty(len(items)).exponential_(generator=generator) / weights
        likely, scores = draws.argsort(), partial(ranker.shared_scores, sample, knob=ranker.head_knob(knob))
        surrogate, vectors = factorised(scores, items, likely)
        return cls(items, surrogate, cells_of(vectors, likely))

    def to_bytes(self) -> bytes:
        return save(
            {"items": self.items} | {k: v.contiguous() for k, v in (vars(self.surrogate) | vars(self.cells)).items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Index":
        found = load(content)
        surrogate, cells = ([found[field.name] for field in fields(part)] for part in (Surrogate, Cells))
        return cls(found["items"], Surrogate(*surrogate), Cells(*cells))


@dataclass(frozen=True)
class Search:
    """An index, and in how many of its cells each user looks. This is a ranker's ``Finder``."""

    index: Index
    probes: int

    def __call__(self, scores: Scores, hidden: Ragged, k: int) -> Tensor:
        index, n = self.index, k * (2 + self.probes // 64)  # more to rescore too, in case the surrogate is at fault
        users = index.surrogate.users(scores)
        places = index.cells.search(users, self.probes, n + hidden.lengths)
        items = index.items.numpy()[places.values]
        open_ = (places.values >= 0) & ~np.isin(paired(places.rows, items), hidden.pairs)
        kept = Ragged(items, places.offsets).keep(open_)
        kept, candidates = kept.keep(kept.places < n), np.full((len(users), n), -1)
        candidates[kept.rows, kept.places] = kept.values
        return torch.from_numpy(candidates)
