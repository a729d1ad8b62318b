"""A stored model as an ONNX graph that scores some items for one user."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from tailwise.recmodels.backbones.bert4rec import BERT4Rec
from tailwise.recmodels.backbones.gru4rec import GRU4Rec
from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.ranking.linear import at_knob
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.recommender import Recommender

INPUTS = ("history", "user", "items")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything imports onnxruntime, which reads it then

TOLERANCE = 1e-4
"""Of a difference from PyTorch's score, as a share of the largest score or of what debiasing takes off it."""


class _OneUser(nn.Module):
    """A tower whose history is a tensor. Its window is padded on the right, which no encoder reads."""

    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower

    def latest(self, items: Tensor, users: Tensor | None, known: Tensor, history: Tensor) -> Tensor:
        encoder, size = self.tower.encoder, self.tower.max_len
        if encoder is None:
            assert users is not None
            return torch.where(known[:, None], users, items[history].mean(0, keepdim=True))
        masked = isinstance(encoder, BERT4Rec)
        if masked:  # any item will do in the hidden slot
            history = torch.cat((history, history[:1]))
        whole, places = torch.ones_like(history).sum(0, keepdim=True), torch.arange(size)
        length = whole.clamp(max=size)
        window = history[torch.minimum(whole - length + places, whole - 1)]
        last, ages = length - 1, (length - 1 - places).clamp(min=0)
        layout = Layout([(1, size)], window, places, ages, places.minimum(last), last, masked=last if masked else None)
        x = items[window]
        states = _stepped(encoder, x) if isinstance(encoder, GRU4Rec) else encoder(x, layout)
        return self.tower.merged(states[layout.last], users)


def _stepped(encoder: GRU4Rec, x: Tensor) -> Tensor:
    """Run a GRU by the operator that ONNX has for it."""
    weights = [weight for cell in encoder.cells for weight in (cell.weight_ih, cell.weight_hh)]
    start = x.new_zeros(len(encoder.cells), 1, x.shape[1])
    states = torch.ops.aten.gru.input(x[:, None], start, weights, False, len(encoder.cells), 0.0, False, False, False)
    out: Tensor = encoder.out(states[0][:, 0])
    return out


class _Scorer(nn.Module):
    def __init__(self, ranker: Ranker, knob: float) -> None:
        super().__init__()
        self.source, self.knob = copy.deepcopy(ranker.source), knob if ranker.prices(knob) is None else 0.0
        for name, module in list(self.source.named_modules()):
            if isinstance(module, Tower):
                self.source.set_submodule(name, _OneUser(module))

    def forward(self, history: Any, user: Tensor, items: Tensor) -> Tensor:
        return at_knob(self.source.scores(user, history), self.knob, self.source.costs).pairs(items[None])[0]


def write_onnx(recommender: Recommender, file: Path) -> None:
    """Inputs are int64: ``history`` (n ≥ 1, oldest first), ``user`` (1; -1 if unknown) and ``items`` (m)."""
    example = torch.zeros(3, dtype=torch.int64), torch.zeros(1, dtype=torch.int64), torch.zeros(5, dtype=torch.int64)
    shapes = {0: torch.export.Dim("n")}, None, {0: torch.export.Dim("m")}
    with torch.no_grad():
        program = torch.onnx.export(
            _Scorer(recommender.ranker, recommender.stored.knob).eval(),
            example,
            input_names=INPUTS,
            output_names=["scores"],
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(file)


def largest_difference(recommender: Recommender, file: Path) -> float:
    """Between onnxruntime's scores and the recommender's, for short and long histories of known and new users."""
    import onnxruntime

    session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
    model, rng, worst = recommender.stored.model, np.random.default_rng(0), 0.0
    size, window = len(model.counts), model.settings.max_len
    taken_off = float((recommender.stored.knob * recommender.ranker.costs).abs().max())
    for length in (1, 2, max(1, window - 1), window, 2 * window + 1):
        for user in (np.array([-1]), rng.integers(model.users, size=1)):
            history, items = rng.integers(size, size=length), rng.permutation(size)[:2000]
            query = Query(user, Ragged.from_lists([list(history)]), Attributes(pa.array([""])))
            wanted = recommender.retriever.scores(query, Ragged.from_lists([list(items)]))
            (found,) = session.run(None, dict(zip(INPUTS, (history, user, items), strict=True)))
            worst = float(np.max([worst, np.abs(found - wanted).max() / max(np.abs(wanted).max(), taken_off, 1e-12)]))
    return worst
