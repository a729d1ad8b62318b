"""Small datasets and models, made in memory."""

import math

import numpy as np
import pyarrow as pa
import torch

from tailwise.recmodels.batching.batcher import Batcher
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.data.attributes import TEXTS, Attributes, Column
from tailwise.recmodels.data.dataset import Part, Popularity, Shard
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.evaluation import EvaluateSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.checkpoint import checkpoint_files
from tailwise.recmodels.training.progress import Epoch
from tailwise.recmodels.training.trainer import Trainer, seeded_model

CPU = torch.device("cpu")
USERS, ITEMS = 120, 60
EPOCH = Epoch(1, None, None, 0, [], 0)
"""One whose knob is yet to be chosen."""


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


def protocol(part=Part.VALIDATION, items=ITEMS, exclude_seen=True, cold=0, **settings):
    counts = np.arange(items, 0, -1.0)
    return HeldOut(part, EvaluateSettings(**settings), exclude_seen, counts, counts[: items - cold])


def model(seed=0, **settings):
    counts = np.bincount(tastes(())[0].train.values, minlength=ITEMS)
    return seeded_model(ModelSettings(**{"width": 16, "max_len": 8} | settings), USERS, popularity(counts), seed)


def trainer(model, seed=0, shards=None, **settings):
    defaults = {"learning_rate": 0.01, "batch_size": 32 if model.settings.sequential else 128}
    return Trainer(model, shards or tastes(), protocol(), TrainSettings(**defaults | settings), seed)


def batch(histories, items, examples=None, **settings):
    """Of these training histories: all their examples, unless some are named."""
    source = shard(histories, [[0] * len(history) for history in histories])
    batcher = Batcher([source], ModelSettings(**settings), np.arange(1.0, items + 1), 1)
    return batcher.batch(batcher.examples if examples is None else examples, np.random.default_rng(0), CPU)


def pair(items=2, **fields):
    """User 0, with item 0 as the positive and item 1 as the negative."""
    return Batch(torch.arange(items), torch.tensor([0]), torch.tensor([[0, 1]]), torch.ones(1), **fields)


@torch.no_grad()
def factorised(users, items, counts, **settings):
    """Matrix factorisation with these vectors."""
    settings = ModelSettings(**{"backbone": "mf", "width": len(items[0])} | settings)
    built = seeded_model(settings, len(users), popularity(counts), 0)
    built.head.tables.users.weight.copy_(torch.tensor(users))
    built.head.tables.items.weight.copy_(torch.tensor(items))
    return built


def scores(model, knob=0.0, history=(0,)):
    """User 0's final score of every item."""
    ranker = model.ranker()
    user = ranker.encode(np.array([0]), Ragged.from_lists([history]))
    return ranker.all_scores(user, knob)[0].tolist()


def softplus(x):
    return math.log(1 + math.exp(x))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def fixed_scores(scores):
    """A head that gives every user these item scores."""
    return factorised([[1.0]] * 1000, [[score] for score in scores], np.ones(len(scores)), method="none").head


def lists(ragged):
    return [row.tolist() for row in np.split(ragged.values, ragged.offsets[1:-1])]


def save_checkpoint(trainer, folder):
    for name, content in checkpoint_files(trainer):
        (folder / name).write_bytes(content)


def recommender(model, knob=0.0, fallback="most_popular", **policy):
    """Of a model in memory, whose items are i0, i1 and so on, and whose users are u0, u1 and so on."""
    item_ids, users = pa.array([f"i{item}" for item in range(len(model.counts))]), np.arange(model.users)
    stored = Stored(
        model.eval(), knob, item_ids, users=pa.table({"user_id": user_ids(len(users)), "user_index": users})
    )
    return Recommender(stored, fallback=fallback, policy=Policy(**policy))


def user_ids(count):
    return pa.array([f"u{user}" for user in range(count)])


def attributes(ids, **columns):
    """Each column is a category, with a value or a list of them for each id."""
    cells = {name: [own if isinstance(own, list) else [str(own)] for own in values] for name, values in columns.items()}
    return Attributes(pa.array(ids), {name: Column("category", pa.array(own, TEXTS)) for name, own in cells.items()})
