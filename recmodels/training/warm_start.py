"""Starting a model from an earlier one, whose users and items were partly others."""

import pyarrow as pa
import torch

from tailwise.recmodels.debiasing.heads.base import Learner
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import Stored

_PER_ITEM = ("tables.items.weight", "treatment.weight", "item_bias")


@torch.no_grad()
def carry_over(earlier: Stored, trained_users: pa.Table, model: RankingModel, item_ids: pa.ChunkedArray) -> None:
    """Copy every weight that has a counterpart. New users and items keep their fresh rows.

    Items are matched by id. A user has the same row in all models of a lake.
    """
    sources = torch.tensor(earlier.indices_of(item_ids))
    users = torch.tensor(trained_users["user_index"].to_numpy())
    users, before = users[users < model.users], dict(earlier.model.named_parameters())
    assert isinstance(model.head, Learner)
    tables = model.head.tables
    users = users if tables.owned is None else users[torch.isin(users, tables.owned)]
    for name, weight in model.named_parameters():
        if name.endswith(_PER_ITEM):
            weight[sources >= 0] = before[name][sources[sources >= 0]]
        elif name.endswith("tables.users.weight"):
            weight[tables.user_rows(users)] = before[name][users]
        else:
            weight.copy_(before[name])
