"""All that a GPU has to show, in one command: ``python -m benchmarks.gpu [DEVICE [USERS]]``.

It needs only torch, NumPy and PyArrow. It runs the GPU tests, trains three models against the CPU's metrics, and times
training and top lists. The exit code is 1 if a check failed.
"""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.ours import epochs, random_shard, trainer_of
from benchmarks.workloads import seconds, spread
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tests.recmodels.gpu_checks import CHECKS, OF_THE_DEFAULT, name_of

_WIDTH, _HEADS, _WINDOW, _BATCH, _ITEMS, _MEAN_LENGTH = 256, 4, 200, 1024, 50_000, 40


def padded(histories: Ragged, device: str) -> Callable[[], float]:
    """Give an epoch of a plain SASRec, with bfloat16, fused attention and fused Adam.

    The padded histories wait on the device, and its negatives may be a user's own items.
    """
    rows = np.zeros((len(histories), _WINDOW + 1), dtype=np.int64)
    rows[histories.rows, histories.places] = histories.values + 1
    sequences = torch.tensor(rows, device=device)
    items, positions = nn.Embedding(_ITEMS + 1, _WIDTH, 0), nn.Embedding(_WINDOW, _WIDTH)
    block = nn.TransformerEncoderLayer(_WIDTH, _HEADS, _WIDTH, 0.2, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(block, 2, nn.LayerNorm(_WIDTH), enable_nested_tensor=False)
    optimiser = torch.optim.Adam(nn.ModuleList([items, positions, encoder]).to(device).parameters(), fused=True)
    future = nn.Transformer.generate_square_subsequent_mask(_WINDOW, torch.device(device))

    def epoch() -> float:
        for batch in sequences[torch.randperm(len(sequences))].split(_BATCH):
            targets = batch[:, 1:]
            with torch.autocast(device, torch.bfloat16):
                states = encoder(F.dropout(items(batch[:, :-1]) + positions.weight, 0.2), future, is_causal=True)
                plus, minus = ((states * items(i)).sum(-1) for i in (targets, torch.randint_like(targets, _ITEMS) + 1))
                loss = ((F.softplus(-plus) + F.softplus(minus)) * (targets > 0)).sum() / (targets > 0).sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return float(loss.item())  # which waits for the device

    return epoch


def like_the_cpu(device: str, method: str) -> None:
    """Train on users who each keep to one of twenty tastes, until the figure levels off.

    A GPU draws other dropout masks. Those move the figure by a few percent then, but DCR's over twofold on the way.
    """
    shard, items = random_shard(4000, 100, 12), 2000
    histories = Ragged(20 * shard.items.values + shard.items.rows % 20, shard.items.offsets)
    last = histories.places == histories.lengths[histories.rows] - 1
    shards, found = [Shard(shard.users, histories, last * Part.VALIDATION.value)], []
    for each in ("cpu", device):
        train = TrainSettings(learning_rate=0.005, device=each, compiled=False, select=Selection(weighting="none"))
        trainer = trainer_of(
            shards, items, ModelSettings(method=method, width=32, max_len=20, dcr=DCRSettings(gamma=0.05)), train
        )
        found.append([trainer.run_epoch().validation for _ in range(32 if method == "dcr" else 8)][-1])
    print(f"{method}: NDCG@10 {found[0]:.4f} on the CPU, {found[1]:.4f} on {device}")
    assert found[0] > 0.05
    assert abs(found[1] / found[0] - 1) < 0.1


def top_lists(device: str, users: int) -> None:
    """Time exact top tens of matrix factorisation, less the seen items. The cost does not depend on the weights."""
    shard, items = random_shard(users, 10 * users, 20), 10 * users
    model = ModelSettings(backbone="mf", method="none", width=64)
    ranker = trainer_of([shard], items, model, TrainSettings(device=device)).model.ranker()

    def work() -> None:
        for rows in user_blocks(shard.users, shard.items, items, ranker.room):
            seen = shard.items.take(rows)
            ranker.top(ranker.encode(rows, seen), seen, 10, 0.0)

    print(f"top lists: {spread([users * items / seconds(work) / 1e9 for _ in range(4)][1:])} billion scores a second")


def main(device: str = "cuda", users: str = "100000") -> int:
    if device == "cuda" and not torch.cuda.is_available():
        print("Skipped: there is no GPU")
        return 0
    print(torch.cuda.get_device_name() if device == "cuda" else device, "with torch", torch.__version__)
    checks, failed = [*CHECKS, *(partial(like_the_cpu, method=method) for method in ("none", "dcr", "iid"))], []
    for check in checks:
        try:
            check(device)
        except Exception:
            traceback.print_exc()
            failed.append(name_of(check))
    if missing := [name for name in OF_THE_DEFAULT if not find_spec(name)]:
        print(f"The default model was not fitted, as that needs {', '.join(missing)}")
    print(f"{len(checks) - len(failed)} of {len(checks)} checks passed", *failed, sep="\nfailed: ", flush=True)
    training(device, int(users))
    top_lists(device, int(users))
    return int(bool(failed))


def training(device: str, users: int) -> None:
    shard = random_shard(users, _ITEMS, _MEAN_LENGTH)
    histories = shard.items.tail(_WINDOW + 1)
    model = ModelSettings(method="none", width=_WIDTH, heads=_HEADS, max_len=_WINDOW, windows="last")
    train = TrainSettings(batch_size=_BATCH, device="cuda" if device == "cuda" else "cpu", precision="bfloat16")
    sides = {"tailwise": epochs(trainer_of([shard], _ITEMS, model, train)), "padded": padded(histories, device)}
    events = len(histories.values) - len(histories)
    rates = {name: [events / seconds(epoch) / 1000 for _ in range(4)][1:] for name, epoch in sides.items()}
    for name, found in rates.items():
        print(f"{name}: {spread(found)} thousand events a second")
    print(f"ratio: {spread([ours / theirs for ours in rates['tailwise'] for theirs in rates['padded']])}")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
