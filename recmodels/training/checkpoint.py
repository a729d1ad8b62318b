"""A trainer's whole state in a folder, with nothing pickled. The folder may lie in an object store."""

import json
from collections.abc import Iterator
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


def checkpoint_files(trainer: Trainer) -> Iterator[tuple[str, bytes]]:
    """Give each file's name and content, in the order in which to write them."""
    states = trainer.optimiser.state(), trainer.model.state_dict(), trainer.best_weights
    for name, state in zip(_PARTS, states, strict=True):
        yield f"{name}.safetensors", save(state)
    yield "curve.json", json.dumps([asdict(epoch) for epoch in trainer.curve]).encode()


def save_checkpoint(trainer: Trainer, folder: Path) -> None:
    for name, content in checkpoint_files(trainer):
        (folder / name).write_bytes(content)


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
