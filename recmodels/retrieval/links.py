"""Each item's strongest links to other items, from sums over all users.

The users' cells are sorted onto disk by ranges of items. A worker then takes one range at a time and keeps only its
best links, so that memory grows with neither the events nor the pairs.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch

from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.shelf import Shelf
from tailwise.recmodels.retrieval.past import Block, Past

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Links = Iterator[tuple[slice, "csr_matrix"]]
"""This worker's ranges of items, each with its (range, items) links. A row's strongest comes first."""

_CELLS, _ITEMS = 24_000_000, 250_000
"""About the most that a range has."""


def best_products(past: Past, factors: Callable[[Block], tuple["csr_matrix", "csr_matrix"]], n: int) -> Links:
    """Give the ``n`` greatest of each row of AᵀB, where each block gives its users' rows of A and of B."""
    from scipy.sparse import vstack
    from sparse_dot_topn import zip_sp_matmul_topn

    ranges, left, right = _ranges(past, 1), Shelf["csr_matrix"](past.shared), Shelf["csr_matrix"](past.shared)
    for block in past.blocks():
        for shelf, matrix in zip((left, right), factors(block), strict=True):
            for number, items in enumerate(ranges):
                shelf.put(matrix[:, items], number)
    for own, pieces in _dealt(past, left, ranges):
        rows, best = vstack(pieces, "csr").T.tocsr() if own else None, list["csr_matrix"]()
        pieces.clear()
        for number in range(len(ranges)):
            columns = vstack([piece for each in past.everyones(list(right.read(number))) for piece in each], "csr")
            if own:
                best.append(best_of_product(rows, columns, n))
                best = [zip_sp_matmul_topn(n, best)] if number else best
        if own:
            yield own, best[0]


def best_shares(past: Past, pairs: Callable[[Block], "csr_matrix"], terms: int, shrinkage: float, n: int) -> Links:
    """Add up the blocks' (items, items) weights, and give the ``n`` greatest of each row as shares of its total.

    An event adds up to so many ``terms``. The ``shrinkage`` is added to each total.
    """
    from scipy.sparse import diags, hstack, vstack

    ranges, shelf = _ranges(past, terms), Shelf["csr_matrix"](past.shared)
    for block in past.blocks():
        matrix = pairs(block)
        for number, items in enumerate(ranges):
            shelf.put(matrix[items], number)
    for own, pieces in _dealt(past, shelf, ranges):
        if own:
            totals = sum(np.asarray(piece.sum(1)).ravel() for piece in pieces)
            shares = hstack([diags(1 / (totals + shrinkage), dtype=np.float32)] * len(pieces), "csr")
            yield own, best_of_product(shares, vstack(pieces, "csr"), n)


def best_of_product(left: "csr_matrix", right: "csr_matrix", n: int) -> "csr_matrix":
    """Give the ``n`` greatest of each row of a product, the greatest first."""
    from sparse_dot_topn import sp_matmul_topn

    return sp_matmul_topn(left, right, n, threshold=0.0, sort=True, n_threads=torch.get_num_threads())


def _ranges(past: Past, terms: int) -> list[slice]:
    """Cut the catalogue into ranges of like work, and into at least one for each worker that shares it."""
    work = np.cumsum(np.maximum(terms * past.counts / _CELLS, 1 / _ITEMS))
    count = max(int(np.ceil(work[-1])), group.size()) if past.shared else 1
    edges = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(1, count) / count), past.size])
    return [slice(*ends) for ends in pairwise(edges.tolist())]


def _dealt(
    past: Past, shelf: Shelf["csr_matrix"], ranges: list[slice]
) -> Iterator[tuple[slice | None, list["csr_matrix"]]]:
    """In each round, give this worker a range with all workers' pieces of it. In the last it may get none."""
    workers, rank = (group.size(), group.rank()) if past.shared else (1, 0)
    for first in range(0, len(ranges), workers):
        own, pieces = None, []
        for worker, items in enumerate(ranges[first : first + workers]):
            held = list(shelf.read(first + worker))
            got = group.sent(held, worker) if past.shared else [held]
            if worker == rank:
                own, pieces = items, [piece for each in got for piece in each]
        yield own, pieces
