"""Training a ranker. In a group of workers each takes its share of the users, and all end with the same weights.

The loss is that of one draw from the softmax of a user's candidates being a hit, which looks at the top of a list and
weighs users alike, as NDCG does. A hit counts by its worth. A last step turns the scores into the log-odds of a hit.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.compute import group
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of
from tailwise.recmodels.fitting.examples import Examples
from tailwise.recmodels.ranking.chance import Chance
from tailwise.recmodels.ranking.two_stage import OF_USERS

_PRIOR_USERS = 5.0
"""The pull of the linear weights towards their prior is worth about this many users."""
_POINTWISE = 0.1
"""The weight of a logistic loss beside the softmax's. It lets scores be compared across users and jobs."""
_BATCH_USERS, _RATE, _DECAY = 128, 3e-3, 0.3
_STEPS, _MOST_EPOCHS = 600, 8
_HEAVY = 0.5
"""A user with n hits weighs n to this power, which is about what they add to NDCG."""


@dataclass(frozen=True)
class _Batch:
    x: Tensor
    rows: Tensor
    gains: Tensor
    stands_for: Tensor
    rivals: Tensor
    """For how many candidates each counts in its user's softmax."""
    weights: Tensor
    """Each user's."""

    @classmethod
    def of(cls, examples: Examples, users: Ints, ranker: Chance) -> "_Batch":
        """Take this worker's share of some users."""
        users, device = users[group.rank() :: group.size()], ranker.mean.device
        lengths = np.bincount(examples.rows, minlength=len(examples.weights))
        own = Ragged(np.arange(len(examples.rows)), offsets_of(lengths)).take(users)
        x = ranker.standardised(examples.features[own.values].to(device).float())
        gains, stands_for = examples.gains[own.values], examples.stands_for[own.values]
        floats = gains.clip(0), stands_for, np.where(gains < 0, examples.refusal, stands_for), examples.weights[users]
        return cls(x, torch.as_tensor(own.rows, device=device), *(x.new_tensor(each) for each in floats))

    def loss(self, scores: Tensor) -> Tensor:
        hits = self._by_user(self.gains)
        total = self._by_user(scores.clamp(-30, 30).exp() * self.rivals) + 1e-20
        listwise = hits * total.log() - self._by_user(scores * self.gains)
        loss: Tensor = (listwise + _POINTWISE * self.logistic(scores)) @ (
            self.weights / hits.clamp(min=1) ** (1 - _HEAVY)
        )
        return loss

    def logistic(self, scores: Tensor) -> Tensor:
        """Give each user's logistic loss."""
        hits = self.gains.sign()
        return self._by_user(F.binary_cross_entropy_with_logits(scores, hits, self.stands_for, reduction="none"))

    def _by_user(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.weights)).index_add(0, self.rows, values)


def linear_ranker(examples: Examples, prior: Floats, device: torch.device) -> Chance:
    """Fit linear weights, which with few labels or none stay near their ``prior``."""
    with torch.random.fork_rng([]):
        ranker = Chance(len(prior)).to(device)
    if len(examples.rows) > 1:
        sample = examples.features[:: len(examples.rows) // 200_000 + 1].float()
        for buffer, values in zip(ranker.buffers(), (*sample.aminmax(dim=0), sample.mean(0)), strict=False):
            buffer.copy_(values)
        ranker.scale.copy_(1 / sample.std(0).clamp(min=0.05))
    centre = ranker.scale.new_tensor(prior) / ranker.scale
    rate = (examples.hits.sum() + 1) / (examples.stands_for.sum() + 100)
    with torch.no_grad():
        ranker.linear.weight.copy_(centre)
        ranker.linear.bias.fill_(np.log(rate))
    if examples.hits.any():
        batch, weight = _Batch.of(examples, np.arange(len(examples.weights)), ranker), ranker.linear.weight

        def loss() -> Tensor:
            pull = _PRIOR_USERS / group.size() * (weight - centre).square().sum()
            return (batch.loss(ranker.of_standardised(batch.x)) + pull) / float(examples.weights.sum())

        _minimise(ranker.parameters(), loss)
    return ranker


def network_ranker(examples: Examples, linear: Chance, seed: int) -> Chance:
    """Train a network on top of a linear ranker, from which it starts."""
    torch.manual_seed(seed)
    ranker, rng = Chance(len(linear.mean), deep=True).to(linear.mean.device), np.random.default_rng(seed)
    assert ranker.network is not None
    ranker.linear = copy.deepcopy(linear.linear)
    for ours, theirs in zip(ranker.buffers(), linear.buffers(), strict=True):
        ours.copy_(theirs)
    nn.init.zeros_(ranker.network.get_parameter("4.weight"))
    users = rng.permutation(len(examples.weights))
    batches = [_Batch.of(examples, some, ranker) for some in np.array_split(users, -(-len(users) // _BATCH_USERS))]
    epochs = min(-(-_STEPS // len(batches)), _MOST_EPOCHS)
    optimiser = torch.optim.AdamW(ranker.network.parameters(), _RATE, weight_decay=_DECAY)
    optimiser.add_param_group({"params": ranker.linear.parameters(), "weight_decay": 0})
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, epochs * len(batches))
    for number in np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)]):
        batch = batches[number]
        _backward(ranker.parameters(), batch.loss(ranker.of_standardised(batch.x)) / _BATCH_USERS)
        optimiser.step()
        schedule.step()
    return ranker


def calibrated(ranker: Chance, examples: Examples) -> Chance:
    """Scale a ranker's scores, and shift them by user, into the log-odds of a hit. No user's order changes."""
    if not examples.hits.any():
        return ranker
    batch = _Batch.of(examples, np.arange(len(examples.weights)), ranker)
    with torch.no_grad():
        scores = ranker.of_standardised(batch.x)
    found = scores.new_zeros(2 + OF_USERS, requires_grad=True)

    def loss() -> Tensor:
        logits = scores * found[0].exp() + found[1] + batch.x[:, :OF_USERS] @ found[2:]
        total: Tensor = batch.logistic(logits) @ batch.weights + found.square().sum() / group.size()
        return total / float(examples.weights.sum())

    _minimise([found], loss)
    with torch.no_grad():
        last = [] if ranker.network is None else [ranker.network.get_parameter("4.weight")]
        for weights in (*ranker.linear.parameters(), *last):
            weights.mul_(found[0].exp())
        ranker.linear.bias.add_(found[1])
        ranker.linear.weight[0, :OF_USERS] += found[2:]
    return ranker


@torch.no_grad()
def scores_of(ranker: Chance, examples: Examples) -> Floats:
    pieces = [ranker(some.to(ranker.mean)) for some in examples.features.split(1 << 14)]
    return np.asarray(torch.cat(pieces).cpu(), dtype=float)


def _minimise(weights: Iterable[Tensor], loss: Callable[[], Tensor]) -> None:
    own = list(weights)
    optimiser = torch.optim.LBFGS(own, max_iter=40, tolerance_change=1e-5, line_search_fn="strong_wolfe")
    optimiser.step(lambda: _backward(own, loss()))


def _backward(weights: Iterable[Tensor], loss: Tensor) -> Tensor:
    """Leave the sum of all workers' gradients in the weights, and give the sum of their losses."""
    own = list(weights)
    for each, gradient in zip(own, torch.autograd.grad(loss, own), strict=True):
        each.grad = group.summed(gradient.contiguous())
    return group.summed(loss.detach().clone())
