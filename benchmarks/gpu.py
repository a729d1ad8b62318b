"""Events per second of our SASRec and of a plain padded one: ``python -m benchmarks.gpu [DEVICE [USERS]]``.

This needs only torch, NumPy and PyArrow. Both sides use bfloat16, fused attention and fused Adam.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.ours import epochs, random_shard, trainer_of
from benchmarks.workloads import seconds, spread
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings import ModelSettings, TrainSettings

_WIDTH, _HEADS, _WINDOW, _BATCH, _ITEMS, _MEAN_LENGTH = 256, 4, 200, 1024, 50_000, 40


def padded(histories: Ragged, device: str) -> Callable[[], float]:
    """An epoch of it. The padded histories wait on the device, and its negatives may be a user's own items."""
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


def main(device: str = "cuda", users: str = "100000") -> None:
    if device == "cuda" and not torch.cuda.is_available():
        print("Skipped: there is no GPU")
        return
    shard = random_shard(int(users), _ITEMS, _MEAN_LENGTH)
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
    main(*sys.argv[1:])
