"""The linear ranker: a weighted sum of sources' scores. A blend is one, and so is a model under a penalty."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.sources.base import ALL, Scores, Source
from tailwise.recmodels.sources.scores import Matrix, Scaled, Summed


class Linear(Source):
    """Adds weighted ``others`` to the weighted scores of a finished model, whose own knob is fixed.

    The sum is a source in its turn. Its knob takes off the ``costs``, if it is given any.
    """

    def __init__(
        self,
        own: Source,
        knob: float,
        weight: float = 1.0,
        others: Sequence[tuple[float, Source]] = (),
        costs: Tensor | None = None,
    ) -> None:
        super().__init__(own.size)
        self.own, self.others = own, nn.ModuleList(source for _, source in others)
        self._knob, self._weight, self._weights = knob, weight, [weight for weight, _ in others]
        self.costs = torch.zeros_like(own.costs) if costs is None else costs.to(own.costs)
        self.searched_at_once = min(source.searched_at_once for source in (own, *(each for _, each in others)))

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        finished = at_knob(self.own.scores(users, histories, lazy), self._knob, self.own.costs)
        if not self._weights:
            return finished
        others = [source.scores(users, histories, lazy) for source in cast(Iterable[Source], self.others)]
        total = Summed([(self._weight, finished), *zip(self._weights, others, strict=True)])
        return total if lazy or total.shortlists else Matrix(total.of(ALL))

    def selling_now(self) -> Tensor | None:
        found = (source.selling_now() for source in (self.own, *cast(Iterable[Source], self.others)))
        return next((each for each in found if each is not None), None)

    def last_time(self) -> float:
        return self.own.last_time()


def at_knob(scores: Scores, knob: float, costs: Tensor) -> Scores:
    """Take the knob times each item's cost off a source's scores, and apply its users' gates."""
    return Scaled(scores, knob * costs if knob else None, scores.gates) if knob or scores.gates is not None else scores
