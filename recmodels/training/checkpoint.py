"""A trainer's whole state in a folder, with nothing pickled. The folder may lie in an object store."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from tailwise.recmodels.compute import group
from tailwise.recmodels.training.progress import Epoch
from tailwise.recmodels.training.trainer import Trainer

_PARTS = ("optimiser", "latest", "best")


class DamagedCheckpointError(ValueError):
    """A file is missing or cut short, or does not fit the trainer."""


def checkpoint_files(trainer: Trainer) -> Iterator[tuple[str, bytes]]:
    """Give the name and content of each file that this worker writes, in their order.

    The first worker writes all that it has, and the others their parts of a shared-out user table.
    """
    states, own = (
        (trainer.optimiser.state(), trainer.model.state_dict(), trainer.best_weights),
        trainer.model.own_parameters,
    )
    for name, state in zip(_PARTS, states, strict=True):
        if group.rank() == 0:
            yield f"{name}.safetensors", save(state)
        elif own:
            yield f"{name}-{group.rank()}.safetensors", save({key: state[key] for key in state if key.startswith(own)})
    if group.rank() == 0:
        yield "curve.json", json.dumps([asdict(epoch) for epoch in trainer.curve]).encode()


def load_checkpoint(trainer: Trainer, folder: Path) -> None:
    """A damaged one leaves the trainer as it was. Workers with parts of their own all take it, or none does."""
    own, fault = trainer.model.own_parameters, None
    try:
        curve = [Epoch(**epoch) for epoch in json.loads((folder / "curve.json").read_text())]
        moments, latest, best = (_state(folder, name, bool(own)) for name in _PARTS)
        if _shapes(moments) != _shapes(trainer.optimiser.state()):
            fault = "its optimiser has other tensors than this training's"
    except (FileNotFoundError, ValueError, SafetensorError) as error:
        fault = str(error)
    if (own and group.summed(torch.tensor(float(fault is not None), device=trainer.device))) or fault is not None:
        raise DamagedCheckpointError(f"{folder}: {fault or 'the part of another worker is damaged'}")
    for name, tensor in trainer.optimiser.state().items():
        tensor.copy_(moments[name])
    trainer.model.load_state_dict(latest)
    trainer.best_weights, trainer.curve = best, curve


def _state(folder: Path, name: str, in_parts: bool) -> dict[str, Tensor]:
    state = load((folder / f"{name}.safetensors").read_bytes())
    if in_parts and group.rank():
        state |= load((folder / f"{name}-{group.rank()}.safetensors").read_bytes())
    return state


def _shapes(state: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in state.items()}
