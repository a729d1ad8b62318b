"""What one part of the users holds while slots are allocated under floors and caps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import USER_BLOCK
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.policy.candidates import Candidates, Pins
from tailwise.recmodels.sources.base import Excluded, Finder, Scores, best_of
from tailwise.recmodels.sources.scores import Scaled

_SHORT_HISTORY, _USUAL_HISTORY = 8, 32
_SPARE_USERS = 3
"""An item's floor draws this many times as many users as a part needs for it, and this many more."""
WIDE, NARROW = 16, 2
_ON_THE_HOST = 1 << 25
"""The most scores that floors look at in one go. A GPU's block has far more than the host has memory for."""
_MET = 8
"""Beside an index, an item with a floor meets this many times as many users as it draws, or else one block of them."""


@dataclass(frozen=True)
class Pricing:
    """Values a candidate by its score times its user's stake, less its item's price."""

    prices: Floats
    stakes: Floats
    width: int = WIDE
    """Prices push the usual candidates out, so under any the sources name so many times as many."""

    def take(self, rows: Ints) -> "Pricing":
        return replace(self, stakes=self.stakes[rows])

    def values(self, candidates: Candidates) -> Floats:
        return candidates.scores * self.stakes[candidates.items.rows] - self.prices[candidates.items.values]

    def best(self, scores: Scores, excluded: Excluded, n: int, finder: Finder | None) -> tuple[Lists, Floats]:
        """Give each user's ``n`` best items by value, and their scores."""
        if not scores.shortlists:
            prices, stakes = (torch.tensor(each, device=scores.device).float() for each in (self.prices, self.stakes))
            best = _Priced(Scaled(scores, factors=stakes), prices).best(excluded, n, finder)
            return best, scores.at(best.items)
        items = scores.shortlist(excluded, n * self.width if self.prices.any() else n)
        found = Candidates(items, scores.at(items))
        best = best_of(Ragged(np.arange(len(items.values)), items.offsets), self.values(found), n)
        return Lists(items.gather(best.items.values, best.items.offsets), best.scores), found.scores[best.items.values]


class _Priced(Scaled):
    def smooth(self, items: Tensor) -> Tensor:
        """An index holds the prices itself."""
        return self._inner.smooth(items)


def stakes_of(histories: Ragged) -> Floats:
    """Give what a unit of each user's score is worth. A slot that an active user loses costs more hits."""
    return np.sqrt(np.maximum(histories.lengths, _SHORT_HISTORY) / _USUAL_HISTORY)


class LikeliestUsers:
    """Finds for each item with a floor the users whose last slot it misses least. ``floors`` are this part's shares.

    Unless every score is worked out anyway, the items are dealt to the blocks of users, from another start in each
    ``draw``. So the work grows with the items, and not with users × items.
    """

    def __init__(self, floors: Floats, stakes: Floats, k: int, dealt: bool, draw: int) -> None:
        self._wanted = int(np.ceil(_SPARE_USERS * (floors.max(initial=0) + 1)))
        self._stakes, self._k, self._turn = stakes, k, draw
        hands = max(1, len(stakes) // max(_MET * self._wanted, USER_BLOCK)) if dealt else 1
        self._items = [np.flatnonzero(floors)[hand::hands] for hand in range(hands)]
        empty = (torch.zeros(0, len(own)) for own in self._items)
        self._best = [[none, none, none.long()] for none in empty]
        """For each hand of items, the margins, scores and rows of their likeliest users so far."""

    def see(self, rows: Ints, scores: Scores, excluded: Excluded, best: Lists) -> None:
        """Take a block of users, with their ``best`` items by value."""
        last = np.zeros(len(rows), dtype=np.float32)
        last[best.items.lengths >= self._k] = best.scores[best.items.places == self._k - 1]
        at_once = int(np.clip(_ON_THE_HOST // max(len(self._items[0]), 1), 1, USER_BLOCK))
        for some in torch.arange(len(rows)).split(at_once if len(self._items) == 1 else USER_BLOCK):
            hand, self._turn, users = self._turn % len(self._items), self._turn + 1, rows[some.numpy()]
            if not len(items := self._items[hand]):
                continue
            own = scores.of(scores.tensor(items), some.to(scores.device)).cpu()
            own = excluded.take(some).among(items).masked(own, slice(0, len(items)))
            margins = own.new_tensor(self._stakes[users, None]) * own - own.new_tensor(last)[some, None]
            new = margins, own, torch.tensor(users)[:, None].expand_as(own)
            joined = [torch.cat(pair) for pair in zip(self._best[hand], new, strict=True)]
            places = joined[0].topk(min(self._wanted, len(joined[0])), dim=0).indices
            self._best[hand] = [each.gather(0, places) for each in joined]

    def candidates(self) -> Candidates:
        found = []
        for items, (_, scores, owners) in zip(self._items, self._best, strict=True):
            real = scores.isfinite().numpy()
            found.append((owners.numpy()[real], items[real.nonzero()[1]], scores.double().numpy()[real]))
        return Candidates.of(len(self._stakes), *map(np.concatenate, zip(*found, strict=True)))


@dataclass(frozen=True)
class Pool:
    """A part's candidates, from all the draws so far."""

    drawn: Candidates
    offered: Candidates
    """The same after the policy's steps. Lists are chosen from these."""
    stakes: Floats

    def values(self, prices: Floats) -> Floats:
        return Pricing(prices, self.stakes).values(self.offered)

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"stakes": self.stakes}
        for name, own in (("drawn", self.drawn), ("offered", self.offered)):
            arrays |= {
                name: own.items.values.astype(np.int32),
                f"{name}_at": own.items.offsets,
                f"{name}_scores": own.scores,
            }
        if pins := self.offered.pins:
            arrays |= {"pins": pins.slots.values, "pins_at": pins.slots.offsets, "open": pins.open_to_chance}
            arrays["pins_scores"] = np.append(pins.probabilities, pins.otherwise)
        return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Pool":
        found = load(content)

        def pair(name: str) -> tuple[Ragged, Floats]:
            return Ragged(found[name].astype(np.int64), found[f"{name}_at"]), found[f"{name}_scores"]

        pins = None
        if "pins" in found:
            slots, probabilities = pair("pins")
            pins = Pins(slots, probabilities[:-1], float(probabilities[-1]), found["open"])
        return cls(Candidates(*pair("drawn")), Candidates(*pair("offered"), pins), found["stakes"])
