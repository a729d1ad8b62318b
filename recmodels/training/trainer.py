"""The training loop. It runs alone, or under DDP in a process group that the caller has set up."""

import inspect
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.batcher import examples_of
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.examples import Replay
from tailwise.recmodels.batching.stream import BatchStream
from tailwise.recmodels.compute import devices, group
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.debiasing.heads.base import Learner
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.optimiser import Adam
from tailwise.recmodels.training.pairs import is_pairwise, pairwise_backward
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished, learning_rate
from tailwise.recmodels.training.validation import Validation

_CHECK_EVERY = 100
"""Steps between looks at the losses. A look makes the host wait for a GPU."""
_COMPILED_FROM = 200_000


def seeded_model(settings: ModelSettings, users: int, popularity: Popularity, seed: int) -> RankingModel:
    torch.manual_seed(seed)
    return RankingModel(settings, users, popularity)


def _compiles(model: RankingModel, settings: TrainSettings) -> bool:
    wanted = model.popularity.count.sum() >= _COMPILED_FROM if settings.compiled is None else settings.compiled
    return bool(wanted) and model.counts.is_cpu and settings.precision != "bfloat16"


def in_parallel(model: RankingModel, by_rows: list[str]) -> nn.Module:
    """Wrap a model in DDP, which leaves alone what needs no gradient at that time. All workers start out equal."""
    tables = [model.get_parameter(name).requires_grad_(False) for name in by_rows]
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    unsynced: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False, "init_sync": False}
    wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True, **unsynced)
    for table in tables:
        table.requires_grad_()
    return wrapped


class Trainer:
    """Every random draw follows from the seed, the epoch and the rank, so a checkpoint needs no generator state."""

    def __init__(
        self,
        model: RankingModel,
        shards: Shards,
        validation: HeldOut,
        settings: TrainSettings,
        seed: int,
        recent_from: int | None = None,
    ) -> None:
        """Of the examples from before ``recent_from``, an epoch takes only the share ``settings.replay``."""
        self.model, self.settings = model, settings
        self.curve: list[Epoch] = []
        self.rates: list[float] = []
        """A learning rate for each epoch, in place of those that the curve would give."""
        self.best_weights: dict[str, Tensor] = {}
        self.compiled = _compiles(model, settings)
        for module in model.modules():
            if isinstance(module, Encoder):
                module.compiled = self.compiled
        self.optimiser = Adam(model, settings, self.compiled)
        self._pairwise = self.compiled and is_pairwise(model)
        self.validation = Validation(validation.sampled(settings.validation_share), settings.select, settings.guard)
        self.device = model.counts.device
        devices.need_no_compiler(self.device)
        self._shards, self._seed = shards, seed
        self._terms: dict[str, Tensor] = {}
        model.head.observe(shards)

        self._forward: nn.Module = model
        if group.size() > 1 and self.optimiser.has_dense:
            self._forward = in_parallel(model, self.optimiser.by_rows)

        sizes = np.zeros(len(shards), dtype=np.int64)
        kind = examples_of(model.settings)
        replay = None if recent_from is None or settings.replay is None else Replay(kind, recent_from, settings.replay)
        sizes[group.rank() :: group.size()] = [
            replay.chosen(shard.train, np.random.default_rng(0)).sum() if replay else len(kind.of(shard.train))
            for shard in group.own(shards)
        ]
        sizes = group.summed(torch.as_tensor(sizes, device=self.device)).cpu().numpy()
        counts, place = model.popularity.count, (group.rank(), group.size(), bool(model.own_parameters))
        self.stream = BatchStream(shards, sizes, model.settings, counts, settings, seed, *place, replay)

    @property
    def finished(self) -> bool:
        return finished(self.curve, self.settings)

    def run_epoch(self) -> Epoch:
        """Train for one epoch and validate. Every worker gets the same figures."""
        started = time.perf_counter()
        number = len(self.curve) + 1
        torch.manual_seed(int(np.random.SeedSequence([self._seed, number, group.rank()]).generate_state(1)[0]))
        self.optimiser.learning_rate = (
            self.rates[number - 1] if self.rates else learning_rate(self.curve, self.settings)
        )
        self._terms.clear()
        loss = self.train(self.stream.epoch(number, self.device))
        epoch = self.validation.epoch(self.model, self._shards, number, loss, started, self.curve)
        sums = {name: group.summed(both).tolist() for name, both in self._terms.items()}
        epoch = replace(epoch, terms={name: total / max(count, 1) for name, (total, count) in sums.items()})
        self.curve.append(epoch)
        if best_epoch(self.curve) is epoch:
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        return epoch

    def train(self, batches: Iterable[Batch]) -> float:
        """A step on each batch, of which all workers must have equally many. Returns the mean loss."""
        self.model.train()
        losses: list[float] = []
        unseen: list[Tensor] = []

        def look() -> None:
            for loss in group.summed(torch.stack(unseen)).tolist() if unseen else ():
                losses.append(loss / group.size())
                if not np.isfinite(loss):
                    raise NotFiniteError(f"the loss is not finite at step {len(losses)} of epoch {len(self.curve) + 1}")
            unseen.clear()

        on_gpu = self.device.type == "cuda"
        with devices.deterministic(on_gpu and self.settings.deterministic), self.threads():
            for batch in devices.prefetched(batches, self.device) if on_gpu else batches:
                unseen.append(self.backward(batch))
                self.optimiser.step()
                if len(unseen) == _CHECK_EVERY:
                    look()
        look()
        return float(np.mean(losses)) if losses else 0.0

    def threads(self) -> AbstractContextManager[None]:
        """Keep compiled kernels to torch's number of threads."""
        if not self.compiled:
            return nullcontext()
        from tailwise.recmodels.kernels.compiling import on_torch_threads

        return on_torch_threads()

    def backward(self, batch: Batch) -> Tensor:
        """Leave in the model the gradient of all workers' batches joined, and return this worker's loss."""
        self.optimiser.zero_grad()
        positions = group.summed(batch.live.sum()).clamp(min=1) / group.size()
        assert isinstance(self.model.head, Learner)
        if self._pairwise:
            loss = pairwise_backward(self.model.head.tables, batch, positions)
        else:
            with devices.autocast(self.device, self.settings.precision), devices.attention_kernels(self.device):
                loss = self._forward(batch, positions)
            loss.backward()
        self.optimiser.exchange_rows()
        for name, term in self.model.head.terms.items():
            both = torch.stack(((term.float() * batch.live).sum(), batch.live.sum()))
            self._terms[name] = self._terms.get(name, 0) + both
        return loss.detach()
