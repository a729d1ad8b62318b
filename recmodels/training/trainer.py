"""The training loop. It runs alone, or under DDP in a process group that the caller has set up."""

import time

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.stream import Stream
from tailwise.recmodels.evaluation.cases import Protocol
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.model import Model
from tailwise.recmodels.settings import ModelSettings, TrainSettings
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished, learning_rate
from tailwise.recmodels.training.validation import validation_sums

_CHECK_EVERY = 100
"""Steps between looks at the losses. A look makes the host wait for a GPU."""


def seeded_model(settings: ModelSettings, users: int, popularity: Popularity, seed: int) -> Model:
    torch.manual_seed(seed)
    return Model(settings, users, popularity)


class Trainer:
    """Every random draw follows from the seed, the epoch and the rank, so a checkpoint needs no generator state."""

    def __init__(self, model: Model, shards: Shards, validation: Protocol, settings: TrainSettings, seed: int) -> None:
        self.model, self.settings = model, settings
        self.curve: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        self.optimiser = torch.optim.Adam(
            model.parameters(), settings.learning_rate, settings.betas, weight_decay=settings.weight_decay, fused=True
        )
        self._shards, self._validation, self._seed = shards, validation, seed
        self._device = model.head.item_table.device
        grouped = distributed.is_initialized()
        self._rank, self._workers = (distributed.get_rank(), distributed.get_world_size()) if grouped else (0, 1)
        self._own_shards = range(self._rank, len(shards), self._workers)
        self._forward: nn.Module = model
        if self._workers > 1:
            self._forward = DistributedDataParallel(model, gradient_as_bucket_view=True)

        sizes = torch.zeros(len(shards), dtype=torch.int64, device=self._device)
        for index in self._own_shards:
            sizes[index] = len(model.examples.of(shards[index].train))
        items = len(model.popularity.count)
        self.stream = Stream(
            shards, self._summed(sizes).cpu().numpy(), model.examples, items, settings, seed, self._rank, self._workers
        )

    @property
    def finished(self) -> bool:
        return finished(self.curve, self.settings)

    def run_epoch(self) -> Epoch:
        """Train for one epoch and validate. Every worker gets the same figures."""
        started = time.perf_counter()
        number = len(self.curve) + 1
        loss = self._train(number)
        by_knob = self._validate()
        knob = self.model.head.knobs[int(np.argmax(by_knob)) if by_knob else 0]
        epoch = Epoch(number, loss, max(by_knob, default=None), knob, by_knob, time.perf_counter() - started)
        self.curve.append(epoch)
        if best_epoch(self.curve) is epoch:
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        return epoch

    def backward(self, batch: Batch) -> Tensor:
        """Leave in the model the gradient of all workers' batches joined, and return this worker's loss."""
        self.optimiser.zero_grad()
        positions = self._summed(batch.live.sum()).clamp(min=1) / self._workers
        loss: Tensor = self._forward(batch, positions)
        loss.backward()
        return loss.detach()

    def _train(self, number: int) -> float:
        torch.manual_seed(int(np.random.SeedSequence([self._seed, number, self._rank]).generate_state(1)[0]))
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.curve, self.settings)
        self.model.train()
        losses = torch.zeros(self.stream.steps, device=self._device)
        checked = 0
        for step, batch in enumerate(self.stream.epoch(number, self._device), start=1):
            losses[step - 1] = self.backward(batch)
            self.optimiser.step()
            if step % _CHECK_EVERY == 0 or step == len(losses):
                broken = (~self._summed(losses[checked:step]).isfinite()).nonzero()
                if len(broken):
                    raise NotFiniteError(
                        f"the loss is not finite at step {checked + int(broken[0]) + 1} of epoch {number}"
                    )
                checked = step
        return float(losses.mean()) / self._workers

    def _validate(self) -> list[float]:
        shards = (self._shards[index] for index in self._own_shards)
        try:
            own = validation_sums(self.model.head, shards, self._validation, self.settings.select)
        except NotFiniteError:  # the other workers are waiting for this one's sums, and must stop with it
            own = np.full(len(self.model.head.knobs) + 1, np.nan)
        *sums, weight = self._summed(torch.as_tensor(own, device=self._device)).tolist()
        if np.isnan(weight):
            raise NotFiniteError(
                f"the model is not finite after step {self.stream.steps} of epoch {len(self.curve) + 1}"
            )
        return [total / weight for total in sums] if weight else []

    def _summed(self, tensor: Tensor) -> Tensor:
        """Add a tensor over all workers, in place."""
        if self._workers > 1:
            distributed.all_reduce(tensor)
        return tensor
