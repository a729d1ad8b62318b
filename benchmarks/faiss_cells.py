"""Faiss in the place of the index's cells, as a rival in ``benchmarks.retrieval``. It needs ``pip install faiss-cpu``.

Both sides search the same vectors, and are widened by the same rule until each popularity group has its recall.
"""

import numpy as np
from torch import Tensor

from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of
from tailwise.recmodels.index.cells import CELL

KINDS = {"ivf": "IVF{cells},Flat", "fastscan": "IVF{cells},PQ{halves}x4fs,RFlat", "hnsw": "HNSW32"}
_REFINED = 4
"""Times as many items as are wanted, which a quantised search scores exactly."""


class FaissCells:
    """Takes ``probes`` as so many cells, or in a graph as eight times so many candidates."""

    def __init__(self, kind: str, vectors: Tensor, likely: Tensor) -> None:
        import faiss

        faiss.omp_set_num_threads(1)
        self._kind, self._cells, points = kind, len(vectors) // CELL, self._even(vectors)
        words = KINDS[kind].format(cells=self._cells, halves=points.shape[1] // 2)
        self._index, self._space = faiss.index_factory(points.shape[1], words, 0), faiss.ParameterSpace()  # 0: by dot
        self._index.train(points[likely[: 40 * self._cells].numpy()])
        self._index.add(points)

    def __len__(self) -> int:
        return 4 * self._cells  # so that a search may take them all

    def search(self, users: Tensor, probes: int, wanted: Ints) -> Ragged:
        refined = f",k_factor_rf={_REFINED}" * (self._kind == "fastscan")
        width = f"efSearch={8 * probes}" if self._kind == "hnsw" else f"nprobe={probes}{refined}"
        self._space.set_index_parameters(self._index, width)
        starts, points = range(0, len(users), 512), self._even(users)
        found = (self._index.search(points[at : at + 512], int(wanted[at : at + 512].max()))[1] for at in starts)
        return Ragged.concat([Ragged(own.ravel(), offsets_of(np.full(len(own), own.shape[1]))) for own in found])

    @staticmethod
    def _even(vectors: Tensor) -> np.ndarray:
        return np.pad(vectors.numpy(), ((0, 0), (0, vectors.shape[1] % 2)))
