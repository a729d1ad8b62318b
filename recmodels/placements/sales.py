"""What any log tells of its items, whatever the model: what sells, what is new, and what shares a basket."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load, save

from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, paired
from tailwise.recmodels.placements.baskets import LARGEST
from tailwise.recmodels.policy.policy import SALES
from tailwise.recmodels.ranking.chance import Chance
from tailwise.recmodels.retrieval.trend import moved_on

HALF_LIVES = (0.35, 0.08, 0.02, 0.005)
"""Of the trends, as shares of the log's events."""
UNSOLD = float(np.log(0.05))
"""The trend of an item that has not sold. One that sells as the mean item does has about 0."""
PRIOR = (0.0, 0.2, 0.0, 0.3, 0.6, 0.4, 0.0, 0.2, 0.0, -0.4, 0.0, 0.0, 0.3, 0.0, 0.4, 0.15, 0.1, 0.0)
"""For each of a pair's features, the linear weight that stands until baskets say otherwise."""
_BY_CHANCE, _BY_COSINE, _SELLING, _OWN = 60, 40, 50, 50
"""How many candidates come from each."""


@dataclass(frozen=True)
class Sales:
    """Counts for each item, and the ranker that completes baskets from them. ``fitting.sales`` makes it."""

    item_ids: pa.Array
    trends: Floats
    """(items, ``HALF_LIVES``), as logarithms."""
    is_new: Bools
    """Whether the item first sold in the log's newest tenth."""
    baskets: Floats
    """The weight of the baskets that hold the item. Three baskets of a usual weight count 1."""
    links: Ragged
    """The items that share most with each, with the weight of the shared baskets as their worth. Both in 32 bits."""
    ranker: Chance

    @cached_property
    def selling(self) -> Floats:
        return np.asarray(self.trends[:, 1:3].mean(1))

    def of(self, item_ids: pa.Array) -> "Sales":
        """Give the same for these items, in their order. One that is not here has not sold."""
        if item_ids.equals(self.item_ids):
            return replace(self, item_ids=item_ids)
        rows = indices_in(item_ids, self.item_ids)
        links = self.links.take(np.maximum(rows, 0))
        links = links.keep(rows[links.rows] >= 0).renumbered(indices_in(self.item_ids, item_ids))
        trends = np.where(rows[:, None] >= 0, self.trends[rows], UNSOLD)
        return Sales(
            item_ids, trends, self.is_new[rows] & (rows >= 0), self.baskets[rows] * (rows >= 0), links, self.ranker
        )

    def candidates(
        self, baskets: Ragged, own: Ragged, hidden: Ragged, closed: Bools, n: int
    ) -> tuple[Ragged, torch.Tensor]:
        """Name what might join each basket, at least ``n`` open items, and describe each pair to the ranker.

        ``own`` are the earlier events of the basket's user, if they are known.
        """
        baskets, hidden = baskets.tail(LARGEST).distinct(), hidden.joined(baskets)
        links, sizes = self.links.take(baskets.values), np.maximum(baskets.lengths, 1)
        sellers = self._order[~closed[self._order]][: max(n, _SELLING) + hidden.lengths.max(initial=0)]
        selling = Ragged.tiled(sellers, len(baskets)).without(hidden)
        selling = selling.keep(selling.places < max(n, _SELLING))
        met = paired(baskets.rows[links.rows], links.values), own.pairs, selling.pairs
        keys, at = np.unique(np.concatenate(met), return_inverse=True)
        linked, had, sells = np.split(at, np.cumsum([len(each) for each in met[:2]]))
        pairs, weights = Ragged.of_pairs(keys, len(baskets)), lately(own)
        rows, items = pairs.rows, pairs.values

        def mean(values: Floats) -> Floats:
            return np.asarray(np.bincount(linked, values, len(keys)) / sizes[rows])

        def most(values: Floats) -> Floats:
            np.maximum.at(found := np.zeros(len(keys)), linked, values)
            return found

        shared = np.asarray(links.worth, float)
        of_giver, of_item = self.baskets[baskets.values[links.rows]] + 1, self.baskets[links.values] + 1
        shares = shared / of_giver, shared / np.sqrt(of_giver * of_item), shared / of_item
        means, habit = [mean(each) for each in shares], np.asarray(np.bincount(had, weights, len(keys)), float)
        free = ~closed[items] & ~np.isin(keys, hidden.pairs)
        named = np.bincount(sells, minlength=len(keys)) > 0
        for scores, count in ((means[0], max(n, _BY_CHANCE)), (means[1], _BY_COSINE), (habit, _OWN)):
            some = free & (scores > 0)
            named[some] |= pairs.keep(some).best(scores[some], count)
        active = np.bincount(own.rows, weights, len(own))[rows]
        usual = np.bincount(baskets.rows, np.log1p(self.baskets[baskets.values]), len(sizes)) / sizes
        logs = [
            *(each + 0.002 for each in means),
            *(most(each) + 0.005 for each in shares),
            *(mean(each**2) + 1e-5 for each in shares[:2]),
            *(mean(np.ones(len(linked))) + 1, most(shared) + 0.1, sizes[rows], usual[rows] + 1),
            *(habit / (active + 20) + 3e-4, active + 1),
        ]
        features = np.column_stack([*(np.log(each[named]) for each in logs), self.trends[items[named]]])
        return pairs.keep(named), torch.tensor(features, dtype=torch.float32)

    def to_bytes(self, dataset_id: str) -> bytes:
        offsets = self.links.offsets
        columns = {"item_id": self.item_ids, "is_new": self.is_new, "baskets": self.baskets}
        columns |= {f"trend_{number}": values for number, values in enumerate(self.trends.T)}
        columns["links"] = pa.LargeListArray.from_arrays(offsets, self.links.values.astype(np.int32))
        columns["shared"] = pa.LargeListArray.from_arrays(offsets, np.asarray(self.links.worth, np.float32))
        about = {"dataset_id": dataset_id, "ranker": save(self.ranker.state_dict()).hex()}
        pq.write_table(pa.table(columns, metadata=about), sink := pa.BufferOutputStream())
        return bytes(sink.getvalue().to_pybytes())

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-self.selling, kind="stable")


class SalesOnDemand:
    """Gives the sales of a catalogue's items. They are counted or renumbered only if a placement needs them."""

    def __init__(self, sales: Sales | Callable[[], Sales] | None, item_ids: pa.Array) -> None:
        self._sales, self._item_ids = sales, item_ids

    def __call__(self) -> Sales:
        if self._sales is None:
            raise ValueError("this model has no counts of sales for that placement; they come with a run's lists")
        if callable(self._sales):
            self._sales = self._sales()
        if self._sales.item_ids is not self._item_ids:
            self._sales = self._sales.of(self._item_ids)
        return self._sales

    def sold(self, items: Ints, weights: Floats, events: float) -> None:
        """Move the trends on by some newer events, of a log that had so many ``events``."""
        if self._sales is not None:
            half_lives = [max(share * events, 1) for share in HALF_LIVES]
            self._sales = replace(self(), trends=moved_on(self().trends, half_lives, items, weights))


def lately(events: Ragged) -> Floats:
    """Weigh a user's events, of which one that lies a third of their history back counts half."""
    return np.asarray(0.5 ** (3 * events.ages / np.maximum(events.lengths, 30)[events.rows]))


def load_sales(folder: Path) -> Sales | None:
    """Read the sales that lie beside the model in this folder, if any do."""
    if not (file := folder / SALES).exists():
        return None
    rows = pq.read_table(pa.BufferReader(file.read_bytes()))
    links, shared = rows["links"].combine_chunks(), rows["shared"].combine_chunks()
    with torch.random.fork_rng([]):
        ranker = Chance(len(PRIOR))
        ranker.load_state_dict(load(bytes.fromhex(rows.schema.metadata[b"ranker"].decode())))
    return Sales(
        rows["item_id"].combine_chunks(),
        np.column_stack([rows[f"trend_{number}"].to_numpy() for number in range(len(HALF_LIVES))]),
        rows["is_new"].to_numpy(),
        rows["baskets"].to_numpy(),
        Ragged(np.asarray(links.values), np.asarray(links.offsets), worth=np.asarray(shared.values)),
        ranker,
    )


def counted_from(folder: Path) -> str | None:
    """Name the dataset from which the sales in a model's folder were counted, if it has any."""
    if not (file := folder / SALES).exists():
        return None
    with file.open("rb") as opened:
        return str(pq.read_schema(opened).metadata[b"dataset_id"].decode())
