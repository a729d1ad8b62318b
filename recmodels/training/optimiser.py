"""Adam, in which a large table pays only for the rows that a step touches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adam import adam

from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.layers import Table, by_rows
from tailwise.recmodels.debiasing.heads.base import Learner
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.settings.training import TrainSettings

LARGE_TABLE = 50_000
"""Rows from which ``updates: auto`` stops updating a table whole."""
_LARGER_ON_A_GPU = 5
"""There a pass over a table costs little beside the start of the twenty kernels that update rows."""
_EPS = 1e-8
_SLOWEST_FADE = 0.99
"""Without a gradient, dense Adam's steps fade by β₁/√β₂ each. Odd betas could make their sum endless."""


def updated_by_rows(rows: int, device: torch.device, settings: TrainSettings) -> bool:
    """Whether a step updates only the touched rows of a table that has so many."""
    large = rows >= LARGE_TABLE * (_LARGER_ON_A_GPU if device.type == "cuda" else 1)
    return settings.updates == "rows" or (settings.updates == "auto" and large)


class Adam:
    """Dense parameters go through torch's fused kernel. A row that a step leaves out is not read or written."""

    def __init__(self, model: RankingModel, settings: TrainSettings, compiled: bool = False) -> None:
        assert isinstance(model.head, Learner)
        self.learning_rate, self._settings = settings.learning_rate, settings
        self._parameters = dict(model.named_parameters())
        tables = {f"{name}.weight": table for name, table in model.named_modules() if isinstance(table, Table)}
        self._compiled = compiled
        self._lazy: list[str] = []
        self._whole: list[str] = []
        for name, table in tables.items() if model.head.tables.by_rows else ():
            if name in model.own_parameters or updated_by_rows(len(table.weight), table.weight.device, settings):
                self._lazy.append(name)
            elif compiled and group.size() == 1 and model.regulariser is None:  # which spares the dense gradient
                self._whole.append(name)
        self.by_rows = [*self._lazy, *self._whole]
        """The parameters whose gradients this class exchanges between workers, and DDP must not."""
        for name, table in tables.items():
            table.sparse = name in self.by_rows
        self._own = model.own_parameters
        undecayed = set(model.head.undecayed())
        self._decays = {n: 0.0 if p in undecayed else settings.weight_decay for n, p in self._parameters.items()}
        self._by_decay: dict[float, list[str]] = {}
        for name, decay in self._decays.items():
            if name not in self.by_rows:
                self._by_decay.setdefault(decay, []).append(name)
        self._first = {n: torch.zeros_like(p) for n, p in self._parameters.items() if n not in self._lazy}
        self._second = {n: torch.zeros_like(p) for n, p in self._parameters.items()}
        self._steps = torch.zeros((), device=model.counts.device)
        self._touched = {name: self._steps.new_zeros(len(self._parameters[name])) for name in self._lazy}
        """The step at which each row was last updated."""

    @property
    def has_dense(self) -> bool:
        return bool(self._by_decay)

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, not copies."""
        moments = {"first": self._first, "second": self._second, "touched": self._touched}
        return {f"{name}/{kind}": value for kind in moments for name, value in moments[kind].items()} | {
            "steps": self._steps
        }

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def exchange_rows(self) -> None:
        """Make each sparse gradient the workers' mean. NCCL cannot reduce a sparse tensor."""
        for name in self._lazy:
            table = self._parameters[name]
            rows, values = self._row_gradient(name)
            if name in self._own:  # no other worker has these rows
                values = values / group.size()
            elif group.size() > 1:
                rows, values = _summed_by_row(rows, values)
                sizes = torch.cat(group.gathered(rows.new_tensor([len(rows)]))).tolist()
                rows, values = _concatenated(rows, sizes), _concatenated(values / len(sizes), sizes)
            distinct = not table.is_cuda
            rows, values = _summed_by_row(rows, values) if distinct else (rows, values)
            table.grad = by_rows(table, rows, values, distinct)

    @torch.no_grad()
    def step(self) -> None:
        stores: tuple[Mapping[str, Tensor], ...] = (self._parameters, self._first, self._second)
        for decay, names in self._by_decay.items():
            gradients = [self._gradient(name) for name in names]
            self._update(gradients, decay, *([store[name] for name in names] for store in stores))
        self._steps += 1
        for name in self._lazy:
            self._update_rows(name)
        for name in self._whole:
            self._update_whole(name)

    def _gradient(self, name: str) -> Tensor:
        if (gradient := self._parameters[name].grad) is None:
            raise ValueError(f"the loss does not depend on {name}; use it in every step, or make it a buffer")
        return gradient

    def _row_gradient(self, name: str) -> tuple[Tensor, Tensor]:
        gradient = self._gradient(name)
        return gradient._indices()[0], gradient._values()

    def _update_whole(self, name: str) -> None:
        from tailwise.recmodels.kernels.adam import update_all

        table, rate = self._parameters[name], self.learning_rate / (1 - self._settings.betas[0] ** float(self._steps))
        gradient = self._row_gradient(name)
        update_all(
            self._constants(rate, self._decays[name]), *_arrays(table, self._first[name], self._second[name], *gradient)
        )

    def _constants(self, rate: float, decay: float) -> Any:
        betas = self._settings.betas
        return np.array([rate, *betas, 1 / (1 - betas[1] ** float(self._steps)), decay, _EPS], np.float32)

    def _update_rows(self, name: str) -> None:
        """Move each touched row at once as far as dense Adam's momentum would carry it over the steps to come.

        The second moment and the weight decay catch up on the steps that left the row out. Lazy Adam does neither,
        and so moves a rare item about a tenth as far as a frequent one's settings suggest.
        """
        table, second, (beta1, beta2) = self._parameters[name], self._second[name], self._settings.betas
        rows, gradient = self._row_gradient(name)
        rows, gradient = repeated_sums(rows, gradient) if table.is_cuda else (rows, gradient)
        gaps, decay = self._steps - self._touched[name][rows], self._settings.weight_decay
        self._touched[name][rows] = self._steps
        rate = self.learning_rate * (1 - beta1) / (1 - min(beta1 / max(beta2, 1e-12) ** 0.5, _SLOWEST_FADE))
        if self._compiled:
            from tailwise.recmodels.kernels.adam import update_rows

            update_rows(self._constants(rate, decay), *_arrays(table, second, rows, gradient, gaps))
            return
        weights, gaps = table.index_select(0, rows), gaps[:, None]
        if decay:
            gradient = gradient.addcmul(weights, gaps, value=decay)
        moments = second.index_select(0, rows).mul_(beta2**gaps).addcmul_(gradient, gradient, value=1 - beta2)
        second.index_put_((rows,), moments)
        scales = moments.div_(1 - beta2**self._steps).sqrt_().add_(_EPS)
        table.index_put_((rows,), weights.addcdiv_(gradient, scales, value=-rate))

    def _update(self, gradients: list[Tensor], decay: float, *state: list[Tensor]) -> None:
        (weights, first, second), (beta1, beta2) = state, self._settings.betas
        steps = list(self._steps.repeat(len(weights)))  # copies, as torch counts each up
        adam(
            *(weights, gradients, first, second, [], steps),
            fused=True,
            lr=self.learning_rate,
            beta1=beta1,
            beta2=beta2,
            weight_decay=decay,
            eps=_EPS,
            amsgrad=False,
            maximize=False,
        )


def _arrays(*tensors: Tensor) -> Any:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _summed_by_row(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    if bool((rows.diff() > 0).all()):  # as a batch's items come
        return rows, values.contiguous()
    distinct, places = rows.unique(return_inverse=True)
    return distinct, values.new_zeros(len(distinct), values.shape[1]).index_add_(0, places, values)


def repeated_sums(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Give each entry the sum of its row's. The host would have to wait for a GPU to learn how many rows there are."""
    rows, order = rows.sort(stable=True)
    firsts = torch.searchsorted(rows, rows)
    return rows, torch.zeros_like(values).index_add_(0, firsts, values[order])[firsts]


def _concatenated(tensor: Tensor, sizes: list[int]) -> Tensor:
    """Join all workers' tensors, which have these numbers of rows."""
    padded = F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, max(sizes) - len(tensor)))
    return torch.cat([piece[:size] for piece, size in zip(group.gathered(padded), sizes, strict=True)])
