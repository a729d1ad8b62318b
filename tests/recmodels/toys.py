"""Small datasets and models, made in memory."""

import numpy as np
import torch

from tailwise.recmodels.data.batches import Batcher
from tailwise.recmodels.data.dataset import Part, Popularity, Shard
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.cases import Protocol
from tailwise.recmodels.settings import EvaluateSettings, ModelSettings, TrainSettings
from tailwise.recmodels.training.trainer import Trainer, seeded_model

CPU = torch.device("cpu")
USERS, ITEMS = 120, 60


def popularity(counts):
    n = np.array(counts, dtype=float)
    ips = n.max() / np.maximum(n, 1)
    capped = np.minimum(ips, np.median(ips))
    return Popularity(n, ips**-0.5, np.maximum((1 - n / n.max()) ** 0.5, 0.1), ips, capped, capped / capped.max())


def shard(histories, parts=None, users=None):
    """Without ``parts``, leave-one-out."""
    parts = parts or [[0] * (len(h) - 2) + [1, 2] if len(h) > 2 else [0] * len(h) for h in histories]
    users = np.arange(len(histories)) if users is None else np.array(users)
    return Shard(users, Ragged.from_lists(histories), Ragged.from_lists(parts).values)


def tastes(cuts=(10, 70)):
    """Uneven shards in which each user takes items of one taste out of four, the low-numbered ones more often."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(3, ITEMS // 4 + 3)
    histories = [
        (rng.choice(ITEMS // 4, rng.integers(4, 13), replace=False, p=chances / chances.sum()) * 4 + u % 4).tolist()
        for u in range(USERS)
    ]
    return [shard([histories[u] for u in users], users=users) for users in np.split(np.arange(USERS), cuts)]


def protocol(part=Part.VALIDATION, items=ITEMS, exclude_seen=True, **settings):
    return Protocol(part, EvaluateSettings(**settings), exclude_seen, np.arange(items, 0, -1.0))


def model(seed=0, **settings):
    counts = np.bincount(tastes(())[0].train.values, minlength=ITEMS)
    return seeded_model(ModelSettings(**{"width": 16, "max_len": 8} | settings), USERS, popularity(counts), seed)


def trainer(model, seed=0, shards=None, **settings):
    defaults = {"learning_rate": 0.01, "batch_size": 32 if model.settings.sequential else 128}
    return Trainer(model, shards or tastes(), protocol(), TrainSettings(**defaults | settings), seed)


def batcher(model, shard, negatives=2):
    return Batcher(shard.users, shard.train, len(model.popularity.count), model.examples, negatives)


def fixed_scores(scores):
    """A head that gives every user these item scores."""
    settings = ModelSettings(backbone="mf", method="none", width=1)
    head = seeded_model(settings, 1000, popularity(np.ones(len(scores))), 0).head
    with torch.no_grad():
        head.user_table.fill_(1)
        head.item_table.copy_(torch.tensor(scores)[:, None])
    return head


def lists(ragged):
    return [row.tolist() for row in np.split(ragged.values, ragged.offsets[1:-1])]
