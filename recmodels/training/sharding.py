"""A user table shared out among the workers. Each trains on shards of its own, so no user's row ever travels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.backbones.tables import Tables
from tailwise.recmodels.compute import group
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.debiasing.heads.base import Learner
from tailwise.recmodels.models.model import USER_TABLE, RankingModel
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.optimiser import updated_by_rows
from tailwise.recmodels.training.trainer import seeded_model

_BLOCK = 1 << 16


def shares_users(model: ModelSettings, train: TrainSettings, users: int, shards: int) -> bool:
    """Whether this group should share out the model's user table."""
    return model.rows_alone and 1 < group.size() <= shards and updated_by_rows(users, torch.device(train.device), train)


def model_with_own_users(
    settings: ModelSettings, users: int, popularity: Popularity, seed: int, shards: Shards
) -> RankingModel:
    """Make a model whose user table has rows only for this worker's shards. Its other weights are every worker's."""
    model = seeded_model(settings, 1, popularity, seed)
    owned = np.sort(np.concatenate([shard.users for shard in group.own(shards)]))
    own_seed = int(np.random.SeedSequence([seed, 0, group.rank()]).generate_state(1)[0])
    _tables(model).hold_only(torch.from_numpy(owned if len(owned) else np.array([users])), users, own_seed)
    model.users = users
    return model


def whole_user_table(model: RankingModel) -> Iterator[Tensor]:
    """Give all users' rows, a block at a time. Every worker must go through them. A user in no shard gets zeros."""
    owned, own = _tables(model).owned, model.get_parameter(USER_TABLE).detach()
    assert owned is not None
    for start in range(0, model.users, _BLOCK):
        block = own.new_zeros(min(_BLOCK, model.users - start), own.shape[1])
        first, last = torch.searchsorted(owned, owned.new_tensor([start, start + len(block)])).tolist()
        block[owned[first:last] - start] = own[first:last]
        yield group.summed(block).cpu()


def _tables(model: RankingModel) -> Tables:
    assert isinstance(model.head, Learner)
    return model.head.tables
