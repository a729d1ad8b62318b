"""Times RecTools, RecBole and implicit: ``python -m benchmarks.peers DATA ROUNDS OUT``, in their own environment."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.workloads import BPR, LOGS, SASREC, THREADS, TOP, seconds


def rectools_dataset(users: Any, items: Any) -> Any:
    from rectools.dataset import Dataset

    moments = pd.to_datetime(np.arange(len(users)), unit="s")
    return Dataset.construct(pd.DataFrame({"user_id": users, "item_id": items, "weight": 1, "datetime": moments}))


def rectools_sasrec(name: str, epochs: int, mark: Callable[..., None], **settings: Any) -> Any:
    """Make the model, which calls ``mark`` at the start and at the end of each epoch."""
    from pytorch_lightning import Trainer
    from pytorch_lightning.callbacks import LambdaCallback
    from rectools.models import SASRecModel

    def quiet_trainer() -> Trainer:
        return Trainer(
            max_epochs=epochs,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            callbacks=[LambdaCallback(on_train_epoch_start=mark, on_train_epoch_end=mark)],
        )

    return SASRecModel(
        n_factors=SASREC["width"],
        n_blocks=SASREC["blocks"],
        n_heads=1,
        batch_size=SASREC["batch"],
        session_max_len=LOGS[name].max_len,
        dropout_rate=LOGS[name].dropout,
        get_trainer_func=quiet_trainer,
        **settings,
    )


def rectools(data: Path, name: str, rounds: int) -> dict[str, list[float]]:
    users, items = LOGS[name].read(data)
    dataset, marks = rectools_dataset(users, items), []
    model = rectools_sasrec(name, rounds, lambda *_: marks.append(time.perf_counter()), loss="BCE", n_negatives=1)
    model.fit(dataset)
    found = {f"rectools/sasrec/{name}": np.diff(marks)[::2].tolist()}
    if name == "games":
        top = partial(
            model.recommend, np.unique(users), dataset, TOP, filter_viewed=True, on_unsupported_targets="ignore"
        )
        found["rectools/top/games"] = [seconds(top) for _ in range(rounds)]
    return found


def recbole(data: Path, rounds: int) -> dict[str, list[float]]:
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.general_recommender import BPR as Model
    from recbole.trainer import Trainer

    rows = np.column_stack(LOGS["ml-1m"].read(data))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # RecBole writes logs where it stands
        Path("log").mkdir()
        np.savetxt("log/log.inter", rows, "%d", "\t", header="user_id:token\titem_id:token", comments="")
        settings = {
            "data_path": folder,
            "embedding_size": BPR["width"],
            "train_batch_size": BPR["batch"],
            "use_gpu": False,
            "eval_args": {"split": {"RS": [1, 0, 0]}},
        }
        config = Config("BPR", "log", config_dict=settings)
        batches = data_preparation(config, create_dataset(config))[0]
        trainer = Trainer(config, Model(config, batches.dataset))
        return {"recbole/bpr/ml-1m": [seconds(partial(trainer._train_epoch, batches, n)) for n in range(rounds)]}


def implicit(data: Path, rounds: int) -> dict[str, list[float]]:
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from scipy.sparse import csr_matrix

    users, items = LOGS["ml-1m"].read(data)
    matrix = csr_matrix((np.ones(len(users), dtype=np.float32), (users, items)))
    epochs: list[float] = []
    model = BayesianPersonalizedRanking(BPR["width"], iterations=rounds, num_threads=THREADS)
    model.fit(matrix, show_progress=False, callback=lambda epoch, elapsed, *_: epochs.append(elapsed))
    return {"implicit/bpr/ml-1m": epochs}


if __name__ == "__main__":
    data, rounds, out = Path(sys.argv[1]).resolve(), int(sys.argv[2]), Path(sys.argv[3]).resolve()
    del sys.argv[1:]  # RecBole reads them as its own
    torch.set_num_threads(THREADS)
    found = recbole(data, rounds) | implicit(data, rounds)
    for name in LOGS:
        found |= rectools(data, name, rounds)
    out.write_text(json.dumps(found))
