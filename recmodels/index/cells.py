"""An inverted file for inner products, searched for thousands of users at once.

Items lie in cells of like vectors. A user is sent to the cells whose best item may score highest, and each cell then
meets all of its users in one matrix product. Only the maxima of small groups of items are kept from that.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.ragged import Ints, Ragged

CELL = 256
"""Items in the average cell."""
GROUPS = 32
"""A cell's items are dealt into this many groups."""
_GROUP = 12
"""The most items in a group. A cell with more is cut up."""
_ROUNDS, _POINTS_A_CELL = 6, 40
_LEAD = 2.5
"""A cell's best item is taken to lead its mean by so many standard deviations."""
_GATHERED = 32
"""Users whose groups' vectors are gathered at once."""


@dataclass(frozen=True)
class Cells:
    """Items' vectors, grouped into cells of like ones."""

    vectors: Tensor
    """Cell by cell, each filled up to a multiple of ``GROUPS`` with zeros."""
    places: Tensor
    """Of each of those among the vectors that were given, or -1 for a filler."""
    starts: Tensor
    centres: Tensor
    variances: Tensor

    def __len__(self) -> int:
        return len(self.centres)

    def with_column(self, values: Tensor) -> "Cells":
        """Give the same cells with one more column in every vector. ``values`` are in the order of the given ones."""
        cells = [self.places[start:stop] for start, stop in pairwise(self.starts.tolist())]
        vectors = self.vectors.new_empty(len(values), self.vectors.shape[1])
        vectors[self.places[self.places >= 0]] = self.vectors[self.places >= 0]
        return _laid_out(torch.cat((vectors, values[:, None]), 1), [cell[cell >= 0] for cell in cells])

    def search(self, users: Tensor, probes: int, wanted: Ints) -> Ragged:
        """Give the places of at least ``wanted`` of each user's best items in so many cells, best first, or -1."""
        probed = torch.cat([self._route(some, probes) for some in users.split(256)])
        cells, order = probed.flatten().sort()
        asking, ends = order // probed.shape[1], cells.bincount(minlength=len(self)).cumsum(0).tolist()
        maxima, closed = users.new_empty(len(order), GROUPS), torch.where(self.places < 0, -torch.inf, 0)
        for (first, last), (start, stop) in zip(pairwise([0, *ends]), pairwise(self.starts.tolist()), strict=True):
            if first < last:
                own = users.index_select(0, asking[first:last])
                scores = torch.addmm(closed[start:stop], own, self.vectors[start:stop].T)
                maxima.index_copy_(0, order[first:last], scores.view(last - first, -1, GROUPS).amax(1))
        found, by_user = [], maxima.view(len(users), -1)
        for some in (slice(start, start + _GATHERED) for start in range(0, len(users), _GATHERED)):
            best = self._best(users[some], probed[some], by_user[some], int(wanted[some].max())).numpy()
            found.append(Ragged(best.ravel(), np.arange(len(best) + 1) * best.shape[1]))
        return Ragged.concat(found)

    def _best(self, users: Tensor, probed: Tensor, maxima: Tensor, n: int) -> Tensor:
        """The n best items lie in the n groups with the largest maxima."""
        groups = largest(maxima, n)[1]
        cells = probed.gather(1, groups // GROUPS)
        rows = (self.starts[cells] + groups % GROUPS)[..., None] + GROUPS * torch.arange(_GROUP)
        rows = torch.where(rows < self.starts[cells + 1, None], rows, 0).flatten(1)
        places = self.places[rows]
        scores = lookup(self.vectors, rows).bmm(users[..., None])[..., 0].masked_fill_(places < 0, -torch.inf)
        return places.gather(1, largest(scores, n)[1])

    def _route(self, users: Tensor, probes: int) -> Tensor:
        hopes = (users.square() @ self.variances.T).sqrt_().addmm_(users, self.centres.T, beta=_LEAD)
        return hopes.topk(min(probes, len(self)), sorted=False).indices


def cells_of(vectors: Tensor, likely: Tensor) -> Cells:
    """Cluster by k-means on the first of the ``likely`` places, so that cells are finest where lists come from."""
    count = max(1, len(vectors) // CELL)
    points = vectors[likely[: _POINTS_A_CELL * count]]
    centres = points[:count].clone()
    for _ in range(_ROUNDS):
        nearest = _nearest(points, centres)
        sizes = nearest.bincount(minlength=count)[:, None]
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add_(0, nearest, points) / sizes, centres)
    nearest = _nearest(vectors, centres)
    order = (vectors - centres[nearest]).square().sum(1).argsort()  # the pieces of a cell are shells around its centre
    order = order[nearest[order].argsort(stable=True)]
    pieces = [piece for cell in order.split(nearest.bincount().tolist()) for piece in cell.split(GROUPS * _GROUP)]
    return _laid_out(vectors, [piece for piece in pieces if len(piece)])


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    halves = centres.square().sum(1) / -2
    nearest = torch.empty(len(points), dtype=torch.int64)  # small results kept between large blocks would pin the heap
    for some, own in zip(points.split(512), nearest.split(512), strict=True):
        own.copy_(largest(torch.addmm(halves, some, centres.T), 1)[1][:, 0])
    return nearest


def _laid_out(vectors: Tensor, cells: list[Tensor]) -> Cells:
    no_item = torch.tensor([-1])
    filled = [no_item, *(F.pad(cell, (0, -len(cell) % GROUPS), value=-1) for cell in cells)]
    places = torch.cat(filled)
    variances, centres = map(
        torch.stack, zip(*(torch.var_mean(vectors[cell], 0, correction=0) for cell in cells), strict=True)
    )
    starts = torch.tensor([len(each) for each in filled]).cumsum(0)
    return Cells(vectors[places].mul_(places[:, None] >= 0), places, starts, centres, variances)
