"""A trainer's whole state in a folder, with nothing pickled. The folder may lie in an object store."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from tailwise.recmodels.training.progress import Epoch
from tailwise.recmodels.training.trainer import Trainer

_PARTS = ("optimiser", "latest", "best")


class DamagedCheckpointError(ValueError):
    """A file is missing or cut short, or does not fit the trainer."""


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    states = trainer.optimiser.state(), trainer.model.state_dict(), trainer.best_weights
    for name, state in zip(_PARTS, states, strict=True):
        (folder / f"{name}.safetensors").write_bytes(save(state))
    (folder / "curve.json").write_text(json.dumps([asdict(epoch) for epoch in trainer.curve]))


def load_checkpoint(trainer: Trainer, folder: Path) -> None:
    """A damaged one leaves the trainer as it was."""
    try:
        curve = [Epoch(**epoch) for epoch in json.loads((folder / "curve.json").read_text())]
        moments, latest, best = (load((folder / f"{name}.safetensors").read_bytes()) for name in _PARTS)
    except (FileNotFoundError, ValueError, SafetensorError) as error:
        raise DamagedCheckpointError(f"{folder}: {error}") from error
    if _shapes(moments) != _shapes(trainer.optimiser.state()):
        raise DamagedCheckpointError(f"{folder}: its optimiser has other tensors than this training's")
    for name, tensor in trainer.optimiser.state().items():
        tensor.copy_(moments[name])
    trainer.model.load_state_dict(latest)
    trainer.best_weights, trainer.curve = best, curve


def _shapes(state: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in state.items()}
