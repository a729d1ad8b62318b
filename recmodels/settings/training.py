"""Settings of training."""

from dataclasses import dataclass
from typing import Literal

from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.sections import Section, bounded


@dataclass(frozen=True)
class TrainSettings(Section):
    """How a model is trained, on what, and which epoch is kept."""

    epochs: int = bounded(100, ge=1)
    """The most passes over the training events."""
    patience: int = bounded(20, ge=1)
    """Stop after this many epochs without a gain on validation."""
    batch_size: int = bounded(128, ge=1)
    """Examples per step over all workers: users for a sequential backbone, events for the others."""
    learning_rate: float = bounded(0.001, gt=0)
    """Adam's step size."""
    decay_patience: int | None = bounded(None, ge=1)
    """Divide the learning rate by ten each time this many epochs pass without a gain."""
    betas: tuple[float, float] = (0.9, 0.98)
    """Adam's decay rates."""
    weight_decay: float = bounded(0.0, ge=0)
    """L2 penalty, added to the gradient."""
    shuffle_shards: int = bounded(8, ge=1)
    """How many shards a worker holds in memory and shuffles together."""
    workers: int = bounded(1, ge=1)
    """Training processes."""
    device: Literal["cpu", "cuda"] = "cpu"
    """``cuda`` gives each worker one GPU and uses NCCL; ``cpu`` uses gloo."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of a step's matrix products; weights and ranking stay float32. ``auto`` is bfloat16 on a GPU with it."""
    updates: Literal["auto", "dense", "rows"] = "auto"
    """``rows`` updates and exchanges only the table rows that a step touches. ``auto``: for large tables."""
    validation_share: float = bounded(1.0, gt=0, le=1)
    """After each epoch, validate on a fixed sample of this share of the evaluated users."""
    warm_start: bool | str | None = None
    """Go on from the last like model, or from the run with this id. The default model does so on a large log."""
    refit: bool | None = None
    """Train again on all events, and serve that. By default it is part of the run; if true, a run of its own."""
    live_hours: float | None = bounded(None, gt=0)
    """How long lists stay live. Under the time split, labels and targets come from so many hours after a cut."""
    catalogue: Literal["training", "all"] = "training"
    """The items that a model knows: those of its training events, or as in the papers those of the whole dataset."""
    select: Selection = Selection()
    guard: float | None = bounded(0.05, ge=0, le=1)
    """The share of the best undebiased plain accuracy that a weighted ``select`` may give up. None is no limit."""
    evidence: Literal["auto", "log", "random"] = "auto"
    """What chooses. ``auto`` is the like rate under random traffic where there is enough, and otherwise ``select``."""
    deterministic: bool = False
    """Have a GPU give the same weights each time, as a CPU does. It is slower."""
    compiled: bool | None = None
    """Take a CPU's steps with compiled kernels. Default: from 200,000 training events, which repay the compiling."""
    replay: float | None = bounded(None, ge=0, le=1)
    """After a warm start, an epoch takes the examples with new events and this share of the others. Default: all."""

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be at least 0 and below 1")
        if self.replay is not None and not self.warm_start:
            raise ValueError("replay is for a training that goes on from an earlier model: set warm_start too")
