"""Fitting a blend's few weights to the panel.

They maximise the log of the chance that one draw from the softmax of a user's scores is among their targets. That
looks at the top of the list, as NDCG does, but is smooth, so that a few users pin it down far better.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.ranking.linear import Linear
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.search.panel import Outcome, Panel
from tailwise.recmodels.sources.base import ALL, Excluded, Source
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.repeats import REPEAT_SIGNALS, Repeats, repeat_signals
from tailwise.recmodels.sources.scores import Summed
from tailwise.recmodels.sources.trend import ItemSignal

_HARDEST, _DRAWN = 200, 100
"""The softmax's sum runs over a user's targets, their highest other items, and a few drawn to stand for the rest."""
_MOST_TARGETS = 100
_PRIOR_USERS = 3.0
"""The pull of the weights towards where they start is worth about this many users."""
_START = {"popularity": 0.0, "trend": 0.5, "seen": 2.0, "frequency": 0.5, "freshness": 0.2}
_OUT = -1e4
"""Added to a place in the pool that is unused."""


@dataclass(frozen=True)
class Fit:
    """A blend's models and fitted weights, and how its lists do."""

    members: dict[str, Source]
    weights: dict[str, float]
    outcome: Outcome
    likelihood: Floats
    """Each user's term of the objective."""


@dataclass(frozen=True)
class Blending:
    """Fits the weights with which some models' scores and a few plain signals are added up."""

    panel: Panel
    item_signals: dict[str, Tensor]
    """``popularity``, and for a log with times ``trend``."""
    repeats: bool
    """Whether seen items may be listed, with signals of their own."""

    def fit(self, members: dict[str, Source], start: Fit | None = None) -> Fit:
        """The pool of hard items comes from the weights so far, so a fit with no ``start`` takes two rounds."""
        names = [*members, *self.item_signals, *(REPEAT_SIGNALS if self.repeats else ())]
        prior = {name: _START.get(name, 1 / len(members)) for name in names}
        weights = prior | {name: value for name, value in (start.weights if start else {}).items() if name in _START}
        for _ in range(1 if start else 2):
            weights, likelihood = self._solve(members, weights, prior)
        weights = {name: round(value, 3) for name, value in weights.items()}
        (outcome,) = self.panel.outcomes(self.ranker(members, weights), not self.repeats)
        return Fit(members, weights, outcome, likelihood)

    def ranker(self, members: dict[str, Source], weights: dict[str, float], costs: Tensor | None = None) -> Ranker:
        """Make the blend with these weights. Its knob takes off the ``costs``."""
        others = [(weights[name], source) for name, source in members.items()]
        return Ranker(Linear(self._signals(weights), 0.0, others=others, costs=costs))

    def _signals(self, weights: dict[str, float]) -> Source:
        """The part of a blend that comes from no model."""
        by_item = torch.stack([weights[name] * values for name, values in self.item_signals.items()]).sum(0)
        repeats = [(1.0, Repeats(self.panel.items, weights))] if self.repeats else []
        return Linear(ItemSignal(by_item).to(self.panel.device), 0.0, others=repeats)

    def _solve(
        self, members: dict[str, Source], weights: dict[str, float], prior: dict[str, float]
    ) -> tuple[dict[str, float], Floats]:
        pools = [self._pool(number, members, weights) for number in range(len(self.panel.blocks))]
        found, centre = (torch.tensor(list(each.values()), device=self.panel.device) for each in (weights, prior))
        users = torch.tensor(self.panel.weights, device=found.device).float()
        optimiser = torch.optim.LBFGS([found.requires_grad_()], tolerance_change=1e-5, line_search_fn="strong_wolfe")

        def likelihood() -> Tensor:
            terms = []
            for signals, offsets, targets in pools:
                scores = torch.tensordot(found, signals, 1) + offsets
                term = scores[:, :targets].logsumexp(1) - scores.logsumexp(1)
                terms.append(term * (offsets[:, 0] == 0))  # a user whose targets are all cold says nothing
            return torch.cat(terms)

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = _PRIOR_USERS * users.square().sum() * (found - centre).square().sum() / 2 - users @ likelihood()
            value.backward()
            return value

        optimiser.step(loss)
        return dict(zip(weights, found.tolist(), strict=True)), likelihood().detach().double().cpu().numpy()

    def _pool(self, number: int, members: dict[str, Source], weights: dict[str, float]) -> tuple[Tensor, Tensor, int]:
        """A block's (signals, users, pool) values, the (users, pool) offsets, and how many columns are for targets."""
        panel, cases = self.panel, self.panel.blocks[number]
        users, targets = torch.as_tensor(cases.users, device=panel.device), cases.targets.keep(cases.warm)
        terms = [(weights[name], source.scores(users, cases.histories)) for name, source in members.items()]
        total = Summed([(1.0, self._signals(weights).scores(users, cases.histories)), *terms]).of(ALL)
        if not self.repeats:
            targets = targets.without(cases.histories)
            Excluded(cases.histories).masked(total, slice(0, panel.items))
        own, at = torch.full_like(total, -torch.inf), (targets.rows, targets.values)
        own[at], total[at] = total[at], -torch.inf
        own_scores, own = largest(own, int(np.clip(targets.lengths.max(), 1, _MOST_TARGETS)))
        hard_scores, hard = largest(total, _HARDEST)
        generator = torch.Generator().manual_seed(number)
        drawn = torch.randint(panel.items, (len(total), _DRAWN), generator=generator).to(panel.device)
        drawn_scores = total.scatter_(1, hard, -torch.inf).gather(1, drawn)

        items = torch.cat((own, hard, drawn), 1)
        offsets = torch.where(torch.cat((own_scores, hard_scores, drawn_scores), 1).isfinite(), 0, _OUT)
        offsets[:, -_DRAWN:] += np.log(panel.items / _DRAWN)
        signals = [scores.pairs(items) for _, scores in terms]
        signals += [values[items] for values in self.item_signals.values()]
        if self.repeats:
            history = History.of(cases.histories, panel.device)
            by_event = repeat_signals(history, panel.items).values()
            signals += [history.spread(values, panel.items).gather(1, items) for values in by_event]
        return torch.stack(signals), offsets, own.shape[1]
