"""A trainer's whole state in a folder, with nothing pickled."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from tailwise.recmodels.training.progress import Epoch
from tailwise.recmodels.training.trainer import Trainer


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    moments = trainer.optimiser.state_dict()["state"]
    flat = {f"{index}/{name}": value for index, state in moments.items() for name, value in state.items()}
    save_file(flat, folder / "optimiser.safetensors")
    save_file(trainer.model.state_dict(), folder / "latest.safetensors")
    save_file(trainer.best_weights, folder / "best.safetensors")
    (folder / "curve.json").write_text(json.dumps([asdict(epoch) for epoch in trainer.curve]))


def load_checkpoint(trainer: Trainer, folder: Path) -> None:
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in _tensors(folder / "optimiser.safetensors").items():
        index, name = key.split("/")
        moments[int(index)][name] = value
    trainer.optimiser.load_state_dict(trainer.optimiser.state_dict() | {"state": moments})
    trainer.model.load_state_dict(_tensors(folder / "latest.safetensors"))
    trainer.best_weights = _tensors(folder / "best.safetensors")
    trainer.curve = [Epoch(**epoch) for epoch in json.loads((folder / "curve.json").read_text())]


def _tensors(file: Path) -> dict[str, Tensor]:
    """Copies: safetensors maps the file, and old checkpoints are deleted."""
    return {name: value.clone() for name, value in load_file(file).items()}
