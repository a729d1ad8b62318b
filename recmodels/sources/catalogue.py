"""The items that a recommender can list, and the one mapping between their ids and their numbers."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ids import Id, as_spelt_in, id_texts
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.sources.base import ITEM_BLOCK, Scores
from tailwise.recmodels.sources.content import Content
from tailwise.recmodels.sources.scores import WithNewItems


class Catalogue:
    """Every item that can be listed. The ``known`` ones, which the model has learned, come before the new ones."""

    def __init__(self, own: pa.Array, counts: Floats, further: pa.Array | None, described: Attributes) -> None:
        """Take the model's items with their training events, any ``further`` ones it scores, and the attributes."""
        own, self.known = pa.concat_arrays([own, *filter(None, [further])]), len(counts)
        self.ids = pa.concat_arrays([own, described.ids.filter(indices_in(described.ids, own) < 0)])
        self.attributes = described.of(self.ids)
        self.counts = np.append(counts, np.zeros(len(self.ids) - self.known))

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self, ids: Iterable[Id] | Id | pa.Array | pa.ChunkedArray) -> Ints:
        """Give each id's number, or -1 for one that is not here."""
        if isinstance(ids, pa.Array | pa.ChunkedArray) and ids.type == pa.string():
            return indices_in(ids, self.ids)
        return np.array(
            [self._numbers.get(as_spelt_in(self._numbers, text), -1) for text in id_texts(ids)], dtype=np.int64
        )

    def excluded(self, allow: Iterable[Id] | None, block: Iterable[Id] | None) -> Bools | None:
        """Mark the items that are not allowed or are blocked. None if there are none."""
        marks = np.full(len(self) + 1, allow is not None)  # the last is that of unknown ids
        for ids, value in ((allow, False), (block, True)):
            marks[self.numbers(() if ids is None else ids)] = value
        return marks[:-1] if marks[:-1].any() else None

    @cached_property
    def features(self) -> Features:
        return Features.of(self.attributes)

    @cached_property
    def content(self) -> Content | None:
        """Matches items by their features. None if no item that the model knows has any."""
        found = None if self.features.empty else Content(self.features, self.counts, self.known)
        return found if found is not None and len(found.anchors) else None

    def with_new_items(self, scores: Scores, histories: Ragged) -> Scores:
        """Add to a model's scores those of the items that it lacks, which borrow from the known items like them."""
        if scores.size == len(self):
            return scores
        if self.content is None:
            sample = scores.of(scores.tensor(np.arange(0, scores.size, 1 + scores.size // ITEM_BLOCK)))
            return WithNewItems(scores, sample.mean(1, keepdim=True).expand(-1, len(self) - scores.size))
        anchors = scores.of(scores.tensor(self.content.anchors))
        return WithNewItems(scores, anchors.new_tensor(self.content.new_scores(histories, anchors.cpu().numpy())))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {item: number for number, item in enumerate(self.ids.to_pylist())}
