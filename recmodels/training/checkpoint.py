"""A trainer's whole state in a folder, with nothing pickled."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file, save_file

from tailwise.recmodels.training.progress import Epoch
from tailwise.recmodels.training.trainer import Trainer


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    save_file(trainer.optimiser.state(), folder / "optimiser.safetensors")
    save_file(trainer.model.state_dict(), folder / "latest.safetensors")
    save_file(trainer.best_weights, folder / "best.safetensors")
    (folder / "curve.json").write_text(json.dumps([asdict(epoch) for epoch in trainer.curve]))


def load_checkpoint(trainer: Trainer, folder: Path) -> None:
    """Everything is copied: safetensors maps its files, and old checkpoints are deleted."""
    saved = load_file(folder / "optimiser.safetensors")
    for name, tensor in trainer.optimiser.state().items():
        tensor.copy_(saved[name])
    trainer.model.load_state_dict(load_file(folder / "latest.safetensors"))
    trainer.best_weights = {name: value.clone() for name, value in load_file(folder / "best.safetensors").items()}
    trainer.curve = [Epoch(**epoch) for epoch in json.loads((folder / "curve.json").read_text())]
