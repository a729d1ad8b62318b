"""Choosing each job's kind of ranker, and the sources that add something, on the labels of one cut."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.fitting.account import Contribution
from tailwise.recmodels.fitting.examples import Examples
from tailwise.recmodels.fitting.rankers import linear_ranker, network_ranker, scores_of
from tailwise.recmodels.ranking.chance import Chance
from tailwise.recmodels.ranking.two_stage import prior_of

_DEEP = 50
"""Choices go by NDCG at this length, which is far less noisy than at 10."""
_FEWEST_HITS = 1000
"""With fewer, no network is tried."""
_NOTHING = 0.005
"""A source is dropped if its gain, and one standard error of that, are less than this share of the accuracy."""


@dataclass(frozen=True)
class Rankers:
    """Trains the rankers of one fit."""

    device: torch.device
    seed: int

    def trained(self, examples: Examples, names: Collection[str], job: str, deep: bool) -> Chance:
        linear = linear_ranker(examples, prior_of(names, job == "repeats"), self.device)
        return network_ranker(examples, linear, self.seed) if deep else linear

    def network_wins(self, examples: Examples, judged: Examples, names: Collection[str], job: str) -> bool:
        """Tell whether a network should rank. It starts from the linear weights, so it has the benefit of the doubt."""
        if np.count_nonzero(examples.hits) < _FEWEST_HITS or not judged.hits.any():
            return False
        linear = self.trained(examples, names, job, False)
        plain, deep = (_figures(each, judged)[1] for each in (linear, network_ranker(examples, linear, self.seed)))
        return not plain.exceeds(deep, errors=0.5)

    def contributions(
        self, examples: Examples, judged: Examples, names: list[str], optional: list[str], deep: bool
    ) -> list[Contribution]:
        """Leave out each optional source in turn, train the ranker of discoveries again, and see what that loses."""
        if not judged.hits.any() or not examples.hits.any():
            return [Contribution(source=name, kept=True, gain=None, note="too few labels to tell") for name in optional]

        def figures(some: list[str]) -> tuple[Estimate, Estimate]:
            own, judges = (each.of_sources(some, names, "discoveries") for each in (examples, judged))
            return _figures(self.trained(own, some, "discoveries", deep), judges)

        held, best, found = names, figures(names), []
        for name in optional:
            fewer = [each for each in held if each != name]
            without = figures(fewer)
            gain = best[1] - without[1]
            kept = gain.value + gain.error >= _NOTHING * best[1].value
            found.append(Contribution(source=name, kept=kept, gain=best[0].change_from(without[0]), note=""))
            held, best = (held, best) if kept else (fewer, without)
        return found


def _figures(ranker: Chance, judged: Examples) -> tuple[Estimate, Estimate]:
    scores = scores_of(ranker, judged)
    return judged.ndcg(scores, 10), judged.ndcg(scores, _DEEP)
