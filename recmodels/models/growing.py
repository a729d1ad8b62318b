"""A trained model with more items, and no retraining."""

import numpy as np
import torch

from tailwise.recmodels.backbones.featured import Featured
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.debiasing.heads.base import Learner
from tailwise.recmodels.models.model import RankingModel


def can_grow(model: RankingModel) -> bool:
    """Whether the model has a score of its own for an item that it was not trained on."""
    settings = model.settings
    encodes = settings.item_encoder == "features" and settings.parts.learns
    return not settings.blend.in_use and (encodes or settings.backbone == "given")


@torch.no_grad()
def grown(model: RankingModel, new: Features) -> RankingModel:
    """Add items. Each has its features' vector, and otherwise counts as a usual item, so no penalty favours it."""
    size, counts = len(model.counts), model.popularity.count
    usual = np.argsort(counts, kind="stable")[size // 2]
    popularity = model.popularity.take(np.append(np.arange(size), np.full(len(new), usual)))
    with torch.random.fork_rng([]):
        larger = RankingModel(model.settings, model.users, popularity).to(model.counts.device)
    shapes, state = {name: value.shape for name, value in larger.state_dict().items()}, model.state_dict()
    for name, value in state.items():
        for dim in (dim for dim in range(value.ndim) if shapes[name][dim] == value.shape[dim] + len(new)):
            if name.startswith("head.") and not isinstance(model.head, Learner):
                continue
            own, rest = value.split([size, value.shape[dim] - size], dim)
            mean = own.float().mean(dim, keepdim=True).to(value.dtype) * (".tables." not in name)
            state[name] = torch.cat((own, mean.repeat_interleave(len(new), dim), rest), dim)
    larger.load_state_dict(state)
    if isinstance(larger.head, Learner) and isinstance(tables := larger.head.tables, Featured):
        assert tables.item_features is not None
        tables.item_features.vectors[size:] = tables.item_features.encode_all(new)
    return larger.eval()
